"""Training arguments whose defaults suit a probe."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import TrainingArguments

from i2_hf.errors import SettingError
from i2_hf.probe.abstention import check_guarantee
from i2_hf.runtime import processes

_LOWER_IS_BETTER = re.compile(
    r"loss$|error|brier|risk|perplexity|(?<![a-z])([ema]ce|r?mse|mae|mad|nll|aurc|fpr|fnr)(?![a-z])", re.I
)


@dataclass
class InternalInspectorTrainingArguments(TrainingArguments):
    """`TrainingArguments` that need only an output folder.

    Args:
        max_risk: set a threshold so that at most this share of the shown answers is wrong.
        risk_probability: the probability with which that must hold.
        stack_folds: how many copies of the probe are trained, each without some sources or topics, to
            decide how much say the states get beside the token statistics. 0 leaves that to training.
        adapter_learning_rate: for a checker, which trains through its reader and uses no other rate.
            By default 3e-4 for a new one, and 1e-4 for one that is trained onward.
        adapter_epochs: for a checker, how often it goes through the rows.
    """

    max_risk: float | None = None
    risk_probability: float = 0.95
    adapter_learning_rate: float | None = None
    adapter_epochs: int = 1
    stack_folds: int = 4

    learning_rate: float = 1e-3
    weight_decay: float = 0.1
    num_train_epochs: float = 8
    per_device_train_batch_size: int = 32
    per_device_eval_batch_size: int = 64
    eval_strategy: Any = "epoch"
    logging_strategy: Any = "epoch"
    save_strategy: Any = None  # as often as it evaluates
    save_total_limit: int | None = 2
    load_best_model_at_end: bool = None  # type: ignore[assignment]
    # A proper score: it rewards ranking and calibration alike, and is less noisy than AUROC.
    metric_for_best_model: str | None = "brier"
    greater_is_better: bool | None = None
    label_names: list[str] | None = field(default_factory=lambda: ["labels"])
    remove_unused_columns: bool = False
    dataloader_pin_memory: bool = False
    ddp_find_unused_parameters: bool | None = False
    report_to: Any = "none"
    save_steps: float = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        check_guarantee(self.max_risk, self.risk_probability)
        if self.stack_folds < 2 and self.stack_folds != 0:
            raise SettingError(f"stack_folds is 0, or at least 2; got {self.stack_folds}.")
        by_steps = self.eval_strategy == "steps"
        self.save_strategy = self.save_strategy or ("steps" if by_steps else "epoch")
        eval_steps = self.eval_steps or self.logging_steps
        self.save_steps = self.save_steps or (eval_steps if by_steps else TrainingArguments.save_steps)
        # The best checkpoint can be loaded only if each evaluation saves one.
        saves_each = self.eval_strategy == self.save_strategy and (
            not by_steps or self.save_steps == eval_steps
        )
        wanted = self.load_best_model_at_end is None and self.eval_strategy != "no"
        self.keeps_best_in_memory = wanted and not saves_each and self.metric_for_best_model is not None
        if self.load_best_model_at_end is None:
            self.load_best_model_at_end = wanted and saves_each
        if self.eval_strategy == "no":
            self.metric_for_best_model = None
        if self.greater_is_better is None and self.metric_for_best_model:
            self.greater_is_better = not _LOWER_IS_BETTER.search(self.metric_for_best_model)
        # Without this, processes on a CPU would each train alone.
        if processes.count() > 1 and not torch.accelerator.is_available():
            self.use_cpu = True
        super().__post_init__()
