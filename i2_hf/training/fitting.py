"""Training as the command line does it: one progress bar, no logs, no checkpoints."""

import copy
import math
import tempfile
from collections.abc import Mapping
from typing import Any

from i2_hf import processes
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.progress import progress_bar
from i2_hf.training.dataset import StateDataset


def train_quietly(
    model: InternalInspectorForCausalLM, states: Mapping[str, StateDataset], **arguments: Any
) -> None:
    # These take seconds to import, which a command's checks of its input should not wait for.
    from transformers import TrainerCallback

    from i2_hf.training.arguments import InternalInspectorTrainingArguments as Arguments
    from i2_hf.training.trainer import InternalInspectorTrainer

    class KeepBest(TrainerCallback):
        """In memory, so that nodes need no folder in common."""

        best, weights = math.inf, None

        def on_evaluate(self, args: Any, *_: Any, metrics: dict[str, float], **__: Any) -> None:
            value = metrics[f"eval_{args.metric_for_best_model.removeprefix('eval_')}"]
            if (error := -value if args.greater_is_better else value) < self.best:
                self.best, self.weights = error, copy.deepcopy(model.probe.state_dict())

        def on_train_end(self, *_: Any, **__: Any) -> None:
            if self.weights:
                model.probe.load_state_dict(self.weights)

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
            callbacks=[KeepBest()],
        )
        run_quietly(trainer, "Training")


def run_quietly(trainer: Any, label: str) -> None:
    """`trainer` was made with `disable_tqdm`."""
    from transformers import PrinterCallback, TrainerCallback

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
