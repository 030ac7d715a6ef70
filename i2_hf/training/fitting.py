"""Training as the command line does it: one progress bar, no logs, no checkpoints left behind."""

import tempfile
from collections.abc import Mapping
from typing import Any

from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset


def train_quietly(
    model: InternalInspectorForCausalLM, states: Mapping[str, StateDataset], **arguments: Any
) -> None:
    # These take seconds to import, which a command's checks of its input should not wait for.
    from transformers import PrinterCallback, ProgressCallback

    from i2_hf.training.arguments import InternalInspectorTrainingArguments
    from i2_hf.training.trainer import InternalInspectorTrainer

    class Bar(ProgressCallback):
        def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
            super().on_train_begin(*args, **kwargs)
            if self.training_bar is not None:
                self.training_bar.set_description("Training")

        def on_log(self, *args: Any, **kwargs: Any) -> None: ...

        def on_prediction_step(self, *args: Any, **kwargs: Any) -> None: ...

    with tempfile.TemporaryDirectory() as checkpoints:
        trainer = InternalInspectorTrainer(
            model,
            InternalInspectorTrainingArguments(
                checkpoints, disable_tqdm=True, save_only_model=True, **arguments
            ),
            train_dataset=states["train"],
            eval_dataset=states["validation"],
            calibration_dataset=states["calibration"],
            test_dataset=states.get("test"),
            callbacks=[Bar()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
