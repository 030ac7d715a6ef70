"""Train a probe on cached states, where the language model never runs; or a checker through its reader."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.utils.data import Subset
from transformers import EvalPrediction, Trainer, TrainerCallback

from i2_hf.backends.identity import check_match
from i2_hf.claims.claim import ANSWER, SENTENCE
from i2_hf.collection.checked import checked_again
from i2_hf.collection.dataset import StateDataset, identities
from i2_hf.data.splits import deal
from i2_hf.errors import CalibrationWarning, DataError, SettingError
from i2_hf.features.trace import Features
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.modeling import InternalInspectorForCausalLM, read_sentences
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.configuration import feature_spec
from i2_hf.probe.losses import CombinedLoss, Loss
from i2_hf.probe.network import Probe
from i2_hf.probe.scorer import EMPTY_SCORE
from i2_hf.report.card import CARD, write_card
from i2_hf.runtime import processes
from i2_hf.storage.folder import SeenRows
from i2_hf.storage.layout import WEIGHTS
from i2_hf.storage.protection import check_folder
from i2_hf.training import calibration as fitting
from i2_hf.training.arguments import InternalInspectorTrainingArguments
from i2_hf.training.checker import train_checker
from i2_hf.training.held_out import Schedule, score_held_out
from i2_hf.training.recording import record_training
from i2_hf.training.results import cross_fitted_results, held_out_results
from i2_hf.training.stacking import Stacked, can_stack, stack
from i2_hf.training.targets import Targets, collate, predict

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

    Example:
        args = InternalInspectorTrainingArguments("my-probe")
        trainer = InternalInspectorTrainer(model, args, train_dataset=states["train"])
        trainer.train()
        trainer.save_model()
    """

    loss_is_scaled_for_ga = False
    eval_dataset: Any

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
            raise SettingError("Wrap the model first: InternalInspectorForCausalLM.from_base_model.")
        args = args or InternalInspectorTrainingArguments("probe")
        if not isinstance(args, InternalInspectorTrainingArguments):
            raise SettingError("Pass InternalInspectorTrainingArguments, whose defaults suit a probe.")
        # The Trainer replaces and deletes the checkpoints that it finds there.
        for checkpoint in check_folder(Path(str(args.output_dir))).glob("checkpoint-*"):
            check_folder(checkpoint)
        given = (train_dataset, eval_dataset, calibration_dataset, test_dataset)
        train, validation, calibration, test = (_readable(rows, model) for rows in given)
        if train is not None:
            if not calibration:
                train, calibration = _set_aside(train, "calibration", args.seed)
            if not validation and args.eval_strategy != "no":
                train, validation = _set_aside(train, "validation", args.seed)
            _check_apart([train, validation], [calibration], "calibrate it")
            _check_apart([train, validation, calibration], [test], "test it")
            calibration = _unseen(calibration, {*model.seen_rows.trained}, "calibration")
            test = test and _unseen(test, model.seen_rows.fitted, "test")
            train = train.without_empty_answers()
            if not Targets(train, model.config).has_both_labels:
                raise DataError(
                    f"The {len(train)} training answers that are not empty are all right or all "
                    "wrong, and a probe learns from both. Use more rows."
                )
        # Passing the tokenizer on would let the Trainer change the model's stop tokens.
        kwargs.pop("processing_class", None)
        kwargs = {"data_collator": collate, "compute_metrics": _metrics} | kwargs
        with _without_device_map(model):
            super().__init__(model, args, train_dataset=train, eval_dataset=validation, **kwargs)
        self._keep_best = _KeepBest()
        if args.keeps_best_in_memory:
            self.add_callback(self._keep_best)
        self.calibration_dataset, self.test_dataset = calibration, test
        self.loss: Loss = loss or CombinedLoss(model.config)
        self._inspector = model
        self._loss_parts: dict[str, list[Tensor]] = defaultdict(list)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Standardise, train, restore the best checkpoint, stack, and calibrate."""
        model, train, calibration = self._inspector, self.train_dataset, self.calibration_dataset
        if not isinstance(train, StateDataset) or calibration is None:
            raise SettingError("Training needs a train_dataset from `collect_states`.")
        if model.config.training is None and not model.checker:
            model.probe.fit_scalers(Targets(train, model.config).features)
        max_risk, probability = fitting.wanted_guarantee(
            model, self.args.max_risk, self.args.risk_probability
        )
        model.config.calibration = model.config.abstention = model.config.results = None

        stacked = None
        if model.checker:
            output = train_checker(model, train, self.eval_dataset, self.args)
            calibration = checked_again(model, calibration)
            self.eval_dataset = self.eval_dataset and checked_again(model, self.eval_dataset)
            self.test_dataset = self.test_dataset and checked_again(model, self.test_dataset)
        else:
            untrained = copy.deepcopy(model.probe)
            with _without_device_map(model):
                output = super().train(*args, **kwargs)
            stacked = self._stack(untrained, train)

        model.eval()
        trained = {*model.seen_rows.trained, *identities(train, self.eval_dataset)}
        model.seen_rows = SeenRows(sorted(trained), sorted(identities(calibration)))
        record_training(model, train, stacked and stacked.record)
        answers = train.where(lambda row: not row.made_up)
        # A checker's training rows have the states of its old weights.
        fitting.fit_familiarity(model, calibration if model.checker else answers)
        if not model.checker:
            fitting.fit_forecast(model, answers)
            fitting.fit_no_states(model, answers)
        # Picking one of a few checkpoints hardly flatters a probe, and the scaling needs the rows.
        held_out = calibration + self.eval_dataset if self.eval_dataset else calibration
        held_out = held_out.where(lambda row: not row.made_up)
        only_real = len(calibration.really_labelled()) == len(calibration)
        fitting.fit_calibration(model, held_out.really_labelled() if only_real else held_out)
        if stacked and (not only_real or len(answers.really_labelled()) == len(answers)):
            fitting.fit_to_held_out(model, stacked)
        if max_risk is not None and max_risk < 1:
            fitting.fit_threshold(model, calibration, max_risk, probability)
        test = self.test_dataset
        model.config.results = (
            held_out_results(model, test) if test else cross_fitted_results(model, calibration)
        )
        return output

    def _stack(self, untrained: Probe, rows: StateDataset) -> Stacked | None:
        """Support is another matter: the token statistics say nothing of it."""
        model, state = self._inspector, self.state
        if not self.args.stack_folds or not can_stack(model.config) or rows.provenance.support:
            return None
        restored = state.best_global_step if self.args.load_best_model_at_end else self._keep_best.step
        schedule = Schedule(self.args, self.loss, restored or state.global_step, state.max_steps)
        held_out = score_held_out(untrained, rows, Targets(rows, model.config), schedule)
        return held_out and stack(model.eval(), held_out, self.eval_dataset)

    def get_train_dataloader(self) -> Any:
        targets = Targets(self.train_dataset, self._inspector.config)
        fills_a_batch = len(targets) >= self.args.train_batch_size * self.args.world_size
        drop_last = self.args.dataloader_drop_last and fills_a_batch
        with (
            _replaced(self, "train_dataset", targets),
            _replaced(self.args, "dataloader_drop_last", drop_last),
        ):
            return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        rows = _readable(self.eval_dataset if eval_dataset is None else eval_dataset, self._inspector)
        with _replaced(self.args, "dataloader_drop_last", False):
            return super().get_eval_dataloader(
                None if rows is None else Targets(rows, self._inspector.config)
            )

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self.get_eval_dataloader(test_dataset)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        logits, embeddings = predict(model, inputs)
        batch = [logits, embeddings, inputs["labels"]]
        parts = self.loss(*(map(self._whole_batch, batch) if model.training else batch))
        if isinstance(parts, Mapping) and model.training:
            for name, part in parts.items():
                self._loss_parts[name].append(part.detach())
        loss = sum(parts.values()) if isinstance(parts, Mapping) else parts
        if not return_outputs:
            return loss
        ranks, inspector = logits.detach(), self._inspector
        if "owners" not in inputs:
            ranks = ranks.masked_fill(Features(inputs["states"], inputs["statistics"]).empty, EMPTY_SCORE)
        scaling = inspector.scorer.scaling(ANSWER if inspector.config.scores_whole_answers else SENTENCE)
        confidence = torch.tensor(apply_scaling(scaling, ranks.cpu().double().numpy())).float()
        return loss, {"scores": torch.stack([confidence.to(ranks.device), ranks.float()], dim=1)}

    def _whole_batch(self, local: Tensor) -> Tensor:
        """Every process's rows, so that the loss, and its contrastive pairs, are those of one process."""
        accelerator = self.accelerator
        if accelerator.num_processes == 1:
            return local
        parts = list(accelerator.gather(local.detach()).split(len(local)))
        # The value is `local`. The gradient is scaled up, since DDP takes the processes' mean.
        scaled = local.detach() + (local - local.detach()) * accelerator.num_processes
        parts[accelerator.process_index] = scaled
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

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Write the probe's own card, and keep what the user has added to it."""
        if self.is_world_process_zero():
            folder, tags = Path(str(self.args.output_dir)), kwargs.get("tags") or []
            folder.mkdir(parents=True, exist_ok=True)
            tags = [tags] if isinstance(tags, str) else tags
            write_card(folder, self._inspector.config, folder.resolve().name, [folder / CARD], tags)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Do nothing: a checkpoint is not calibrated. `save_model` pushes the finished probe."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        folder = Path(str(output_dir or self.args.output_dir))
        if self.is_in_train:  # A checkpoint needs only the weights.
            folder.mkdir(parents=True, exist_ok=True)
            save_file({k: v.contiguous() for k, v in self._inspector.state_dict().items()}, folder / WEIGHTS)
        else:
            self._inspector.save_pretrained(folder)


class _KeepBest(TrainerCallback):
    """For when no checkpoint is saved at each evaluation."""

    best, weights, step = np.inf, None, 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.best, self.weights, self.step = np.inf, None, 0

    def on_evaluate(
        self, args: Any, state: Any, *_: Any, model: Any, metrics: dict[str, float], **__: Any
    ) -> None:
        value = metrics.get(f"eval_{args.metric_for_best_model.removeprefix('eval_')}", np.nan)
        if (error := -value if args.greater_is_better else value) < self.best:
            self.best, self.weights = error, copy.deepcopy(model.probe.state_dict())
            self.step = state.global_step

    def on_train_end(self, *_: Any, model: Any, **__: Any) -> None:
        if self.weights:
            model.probe.load_state_dict(self.weights)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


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
    labels = np.asarray(prediction.label_ids, float)
    found, right, called = point_figures(scores, labels >= 0.5), labels >= 0.5, scores.confidence > 0.5
    return {name: found[name] for name in ("ece", "auroc", "accuracy")} | {
        "brier": float(np.mean((scores.confidence - labels) ** 2)),
        "f1": float(2 * (right & called).sum() / max(1, right.sum() + called.sum())),
    }


def _readable(rows: Any, model: InternalInspectorForCausalLM) -> StateDataset | None:
    if isinstance(rows, Subset) and isinstance(rows.dataset, StateDataset):
        rows = rows.dataset.select(rows.indices)
    if rows is None:
        return None
    if not isinstance(rows, StateDataset):
        raise SettingError(f"Expected a split from `collect_states(model, data)`, got {type(rows).__name__}.")
    check_match(rows.provenance.language_model, "the model behind these states", model.probed_model)
    if rows.needs_parts:
        read_sentences(model)
    return rows.reading(feature_spec(model.config))


def _set_aside(rows: StateDataset, name: str, seed: int) -> tuple[StateDataset, StateDataset]:
    # Salted, so that the order differs from the one that `collect_states` dealt in.
    groups = [f"{name} {row.group}" for row in rows.rows]
    dealt = deal(groups, {"rest": 1 - _SET_ASIDE, name: _SET_ASIDE}, seed)
    return rows.select(dealt["rest"]), rows.select(dealt[name]).where(lambda row: not row.made_up)


def _unseen(rows: StateDataset, seen: set[str], split: str) -> StateDataset:
    """A probe that is trained again still knows the rows of its earlier training."""
    kept = rows.where(lambda row: row.example.identity not in seen)
    if not kept:
        raise DataError(f"All the {split} rows fitted this probe before. Use others, or start a new probe.")
    if len(kept) < len(rows):
        message = f"Left out {len(rows) - len(kept):,} {split} rows that fitted this probe before."
        warnings.warn(message, CalibrationWarning, stacklevel=3)
    return kept


def _check_apart(fitted: list[Any], held_out: list[Any], purpose: str) -> None:
    if shared := identities(*fitted) & identities(*held_out):
        raise DataError(
            f"{len(shared):,} questions would both fit the probe and {purpose}, which flatters it. "
            "Pass the separate splits of one `collect_states` call."
        )
