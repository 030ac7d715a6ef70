"""Train a probe on cached states. The language model never runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.utils.data import Subset, default_collate
from transformers import EvalPrediction, Trainer

from i2_hf import processes
from i2_hf.capture.features import Features
from i2_hf.capture.identity import check_match
from i2_hf.configuration import feature_spec
from i2_hf.data.splits import deal
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.judging import judge
from i2_hf.probe.losses import CombinedLoss
from i2_hf.storage import WEIGHTS
from i2_hf.training import finishing
from i2_hf.training.arguments import InternalInspectorTrainingArguments
from i2_hf.training.dataset import StateDataset, identities

Loss = Callable[[Tensor, Tensor, Tensor], Tensor | Mapping[str, Tensor]]
_SET_ASIDE = 0.15


class InternalInspectorTrainer(Trainer):
    """A `Trainer` for the splits that `collect_states` returns.

    Args:
        eval_dataset: picks the best checkpoint, and helps to calibrate. Without it, part of
            `train_dataset` is set aside.
        calibration_dataset: calibrates the probe and certifies its threshold. Likewise.
        test_dataset: gives the results on the model card. Without it they are cross-fitted on the
            calibration rows.
        loss: a function of `(logits, embeddings, labels)` that returns the loss, or its parts by
            name. By default, contrastive plus cross-entropy.
    """

    loss_is_scaled_for_ga = False

    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        args: InternalInspectorTrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        calibration_dataset: Any = None,
        test_dataset: Any = None,
        loss: Loss | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model, InternalInspectorForCausalLM):
            raise ValueError("Wrap the model first: InternalInspectorForCausalLM.from_base_model.")
        args = args or InternalInspectorTrainingArguments("probe")
        if not isinstance(args, InternalInspectorTrainingArguments):
            raise ValueError("Pass InternalInspectorTrainingArguments, whose defaults suit a probe.")
        given = (train_dataset, eval_dataset, calibration_dataset, test_dataset)
        train, validation, calibration, test = (_readable(rows, model) for rows in given)
        if train is not None:
            if not calibration:
                train, calibration = _set_aside(train, "calibration", args.seed)
            if not validation and args.eval_strategy != "no":
                train, validation = _set_aside(train, "validation", args.seed)
            _check_apart([train, validation], [calibration], "calibrate it")
            _check_apart([train, validation, calibration], [test], "test it")
            train = train.without_empty_answers()
            if len(set(train.correct)) < 2:
                raise ValueError(
                    f"The {len(train)} training answers that are not empty are all right or all "
                    "wrong, and a probe learns from both. Use more rows."
                )
        # Passing the tokenizer on would let the Trainer change the model's stop tokens.
        kwargs.pop("processing_class", None)
        kwargs = {"data_collator": default_collate, "compute_metrics": _metrics} | kwargs
        with _without_device_map(model):
            super().__init__(model, args, train_dataset=train, eval_dataset=validation, **kwargs)
        self.calibration_dataset, self.test_dataset = calibration, test
        self.loss: Loss = loss or CombinedLoss(model.config)
        self._inspector = model
        self._loss_parts: dict[str, list[Tensor]] = defaultdict(list)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Standardise, train, restore the best checkpoint, then calibrate."""
        model, train, calibration = self._inspector, self.train_dataset, self.calibration_dataset
        if not isinstance(train, StateDataset) or calibration is None:
            raise ValueError("Training needs a train_dataset from `collect_states`.")
        if model.config.training is None:
            model.probe.fit_scalers(train.batches)
        model.config.calibration = model.config.abstention = model.config.results = None

        with _without_device_map(model):
            output = super().train(*args, **kwargs)

        model.eval()
        finishing.record_training(model, train, self.eval_dataset, calibration)
        finishing.fit_forecast(model, train)
        finishing.fit_familiarity(model, train)
        # Picking one of a few checkpoints hardly flatters a probe, and the scaling needs the rows.
        finishing.fit_calibration(
            model, calibration + self.eval_dataset if self.eval_dataset else calibration
        )
        if self.args.max_risk is not None:
            finishing.fit_threshold(model, calibration, self.args.max_risk, self.args.risk_probability)
        model.config.results = (
            finishing.held_out_results(model, self.test_dataset)
            if self.test_dataset
            else finishing.cross_fitted_results(model, calibration)
        )
        return output

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        features = Features(inputs["states"], inputs["statistics"])
        logits, embeddings = model(features=features)
        batch = (logits, embeddings, inputs["labels"])
        parts = self.loss(*(map(self._whole_batch, batch) if model.training else batch))
        if isinstance(parts, Mapping) and model.training:
            for name, part in parts.items():
                self._loss_parts[name].append(part.detach())
        loss = sum(parts.values()) if isinstance(parts, Mapping) else parts
        if not return_outputs:
            return loss
        judged = judge(self._inspector.probe, self._inspector.config, [features])
        scores = np.stack([judged.confidence, judged.logit], axis=1)
        return loss, {"scores": torch.tensor(scores, dtype=torch.float32, device=logits.device)}

    def _whole_batch(self, own: Tensor) -> Tensor:
        """Every process's rows, so that the loss, and its contrastive pairs, are those of one process."""
        accelerator = self.accelerator
        if accelerator.num_processes == 1:
            return own
        parts = list(accelerator.gather(own.detach()).split(len(own)))
        # The value is `own`. The gradient is scaled up, since DDP takes the processes' mean.
        parts[accelerator.process_index] = own.detach() + (own - own.detach()) * accelerator.num_processes
        # An epoch's last batch is filled up with rows that it has had already.
        state = accelerator.gradient_state
        filled_up = state.end_of_dataloader and state.sync_gradients and state.remainder > 0
        return torch.cat(parts)[: state.remainder if filled_up else None]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            for name, parts in self._loss_parts.items():
                logs[f"{name}_loss"] = float(torch.stack(parts).mean())
            self._loss_parts.clear()
        super().log(logs, start_time)

    def push_to_hub(self, commit_message: str | None = None, blocking: bool = True, **kwargs: Any) -> Any:
        """Save, then upload the probe, config, tokenizer and card, and nothing else of the folder."""
        args = self.args
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        saved = {"token": args.hub_token, "private": args.hub_private_repo, "revision": args.hub_revision}
        repo_id = args.hub_model_id or Path(str(args.output_dir)).resolve().name
        return self._inspector.push_to_hub(repo_id, commit_message=commit_message, **saved | kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Do nothing: a checkpoint is not calibrated. `save_model` pushes the finished probe."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        folder = Path(str(output_dir or self.args.output_dir))
        if self.is_in_train:  # A checkpoint needs only the weights.
            folder.mkdir(parents=True, exist_ok=True)
            save_file({k: v.contiguous() for k, v in self._inspector.state_dict().items()}, folder / WEIGHTS)
        else:
            self._inspector.save_pretrained(folder)


@contextmanager
def _without_device_map(model: InternalInspectorForCausalLM) -> Iterator[None]:
    """DDP refuses a model that is spread over devices, but only the language model is."""
    hidden = model.__dict__.pop("hf_device_map", None) if processes.count() > 1 else None
    try:
        yield
    finally:
        if hidden:
            model.hf_device_map = hidden


def _metrics(prediction: EvalPrediction) -> dict[str, float]:
    scores = Scores(*np.asarray(prediction.predictions, float).T)
    found = point_figures(scores, np.asarray(prediction.label_ids, bool))
    return {name: found[name] for name in ("ece", "auroc", "accuracy", "brier")}


def _readable(rows: Any, model: InternalInspectorForCausalLM) -> StateDataset | None:
    if isinstance(rows, Subset) and isinstance(rows.dataset, StateDataset):
        rows = rows.dataset.select(rows.indices)
    if rows is None:
        return None
    if not isinstance(rows, StateDataset):
        raise ValueError(f"Expected a split from `collect_states(model, data)`, got {type(rows).__name__}.")
    check_match(rows.provenance.language_model, "the model behind these states", model.language_model)
    return rows.reading(feature_spec(model.config))


def _set_aside(rows: StateDataset, name: str, seed: int) -> tuple[StateDataset, StateDataset]:
    # Salted, so that the order differs from the one that `collect_states` dealt in.
    groups = [f"{name} {row.group}" for row in rows.rows]
    dealt = deal(groups, {"rest": 1 - _SET_ASIDE, name: _SET_ASIDE}, seed)
    return rows.select(dealt["rest"]), rows.select(dealt[name])


def _check_apart(fitted: list[Any], held_out: list[Any], purpose: str) -> None:
    if shared := identities(*fitted) & identities(*held_out):
        raise ValueError(
            f"{len(shared):,} questions would both fit the probe and {purpose}, which flatters it. "
            "Pass the separate splits of one `collect_states` call."
        )
