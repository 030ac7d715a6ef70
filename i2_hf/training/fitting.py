"""Training as the command line does it: one progress bar, no logs, no checkpoints."""

import tempfile
from collections.abc import Mapping
from typing import Any

from transformers import PrinterCallback, TrainerCallback

from i2_hf.collection.dataset import StateDataset
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.runtime import processes
from i2_hf.runtime.progress import progress_bar
from i2_hf.training.arguments import InternalInspectorTrainingArguments as Arguments


def train_quietly(
    model: InternalInspectorForCausalLM, states: Mapping[str, StateDataset], **arguments: Any
) -> None:
    # The Trainer takes seconds to import, which a command's checks of its input should not wait for.
    from i2_hf.training.trainer import InternalInspectorTrainer

    # The processes share one batch, so that their number does not change the probe.
    share = max(1, Arguments.per_device_train_batch_size // processes.count())
    arguments = {"per_device_train_batch_size": share} | arguments
    with tempfile.TemporaryDirectory() as unused:
        trainer = InternalInspectorTrainer(
            model,
            Arguments(unused, disable_tqdm=True, save_strategy="no", **arguments),
            train_dataset=states["train"],
            eval_dataset=states["validation"],
            calibration_dataset=states["calibration"],
            test_dataset=states.get("test"),
        )
        run_quietly(trainer, "Training")


def run_quietly(trainer: Any, label: str) -> None:
    """`trainer` was made with `disable_tqdm`."""

    class Bar(TrainerCallback):
        def on_train_begin(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
            self.bar = progress_bar(label, state.max_steps)

        def on_step_end(self, *_: Any, **__: Any) -> None:
            self.bar.update()

        def on_train_end(self, *_: Any, **__: Any) -> None:
            self.bar.close()

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Bar())
    trainer.train()
