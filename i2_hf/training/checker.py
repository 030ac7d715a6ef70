"""Train a checker on a user's labelled answers, from scratch or onward."""

import copy
import hashlib
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator

import torch
from transformers.trainer_utils import TrainOutput

from i2_hf.checking.checker import Checker
from i2_hf.checking.queries import Check, find_checks
from i2_hf.checking.training import LabelledClaims, Schedule, fit_ridge, train
from i2_hf.claims.overlap import Vocabulary
from i2_hf.collection.checked import checked_again
from i2_hf.collection.dataset import StateDataset
from i2_hf.errors import CalibrationWarning
from i2_hf.features.trace import Features
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.arguments import InternalInspectorTrainingArguments
from i2_hf.training.results import outcomes_of, sentence_outcomes
from i2_hf.training.targets import Targets

_RIDGE_ANSWERS = 1_000
_CLAIMS_AT_ONCE = 16  # about one piece of evidence. Their activations stay in memory until the backward pass.


def train_checker(
    model: InternalInspectorForCausalLM,
    rows: StateDataset,
    validation: StateDataset | None,
    args: InternalInspectorTrainingArguments,
) -> TrainOutput:
    """If the new weights rank the `validation` rows worse, the old ones stay."""
    checker = model.checker
    assert checker
    rows = checked_again(model, rows)
    cache = rows.provenance.cache
    is_new = model.config.training is None
    if is_new:
        _start(model, rows.sample(_RIDGE_ANSWERS))
    if not model.config.checker["rank"] and is_new:
        return TrainOutput(0, 0.0, {})
    before = _auroc(model, validation)
    probe, adapter = copy.deepcopy((model.probe.state_dict(), checker.reader.adapter_state()))

    examples = list(_labelled_claims(model, checker, rows))
    order = random.Random(args.seed)
    examples = [one for _ in range(args.adapter_epochs) for one in order.sample(examples, len(examples))]
    schedule = Schedule(args.adapter_learning_rate or (Schedule.adapter_rate if is_new else 1e-4))
    name = hashlib.sha256(ascii((examples, schedule)).encode()).hexdigest()[:32]
    losses = train(checker, examples, schedule, cache.folder / "training" / f"{name}.safetensors")

    if (after := _auroc(model, validation)) < before:
        model.probe.load_state_dict(probe)
        checker.reader.load_adapter(adapter)
        warnings.warn(
            f"Training took the AUROC on the validation rows from {before:.3f} to {after:.3f}. So the "
            "checker keeps the weights that it started with, and is only calibrated.",
            CalibrationWarning,
            stacklevel=3,
        )
    return TrainOutput(len(losses), sum(losses) / max(1, len(losses)), {})


def _start(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Here every claim of a bad answer counts as bad, unless it has a label of its own."""
    targets = Targets(rows, model.config)
    features = list(targets.features())
    labels = [
        [t.label >= 0.5] * len(found.states) for t, found in zip(targets.targets, features, strict=True)
    ]
    fit_ridge(model.probe, Features.concat(features), torch.cat(list(map(torch.tensor, labels))))


def _auroc(model: InternalInspectorForCausalLM, rows: StateDataset | None) -> float:
    """Of the claims where they have labels, and else of the answers."""
    if not rows:
        return 0.0
    rows = checked_again(model, rows)
    scored = model.scorer.score(rows.pooled())
    seen = sentence_outcomes(scored, rows) or outcomes_of(model, scored, rows)
    return float(point_figures(Scores(seen.confidence, seen.logit), seen.correct)["auroc"])


def _labelled_claims(
    model: InternalInspectorForCausalLM, checker: Checker, rows: StateDataset
) -> Iterator[LabelledClaims]:
    """Of an answer that is only known to be bad, the claim that the checker doubts most is taken as bad."""
    by_evidence: dict[str, list[tuple[Check, bool]]] = defaultdict(list)
    for row, scores in zip(rows.rows, model.scorer.score(rows.pooled()).parts, strict=True):
        checks = find_checks(row.example, row.text)
        if row.label and row.label.sentences is not None:
            labelled = [
                (check, label >= 0.5) for check, label in zip(checks, row.label.sentences, strict=True)
            ]
        elif row.correct:
            labelled = [(check, True) for check in checks]
        else:
            labelled = [(checks[scores.logit.argmin()], False)]
        for check, supported in labelled:
            if not check.claim.error:
                by_evidence[_closest_window(checker, check)].append((check, supported))
    for evidence, found in by_evidence.items():
        for start in range(0, len(found), _CLAIMS_AT_ONCE):
            some = found[start : start + _CLAIMS_AT_ONCE]
            yield LabelledClaims(evidence, [check.query for check, _ in some], [label for _, label in some])


def _closest_window(checker: Checker, check: Check) -> str:
    def unshared(window: str) -> float:
        overlap = Vocabulary(window).overlap(check.query.claim)
        return overlap.absent_share + overlap.absent_pair_share

    return min(checker.reader.split(check.evidence), key=unshared)
