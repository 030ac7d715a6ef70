"""What is fitted after the gradient steps: the side readers, the scalings and the threshold."""

import warnings

import numpy as np
import torch

from i2_hf.backends.batching import concatenate
from i2_hf.collection.dataset import StateDataset
from i2_hf.errors import CalibrationWarning, DataError
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.abstention import certify, certify_sentences
from i2_hf.probe.calibration import apply_scaling, fit_scaling
from i2_hf.probe.record import Abstention, Calibration
from i2_hf.probe.scorer import EMPTY_SCORE, Confidences
from i2_hf.training.recording import record_calibration
from i2_hf.training.results import rival_scores

# These fits hold their rows in memory, and gain little from more.
_FORECAST_ROWS, _FAMILIARITY_ROWS, _NO_STATES_ROWS = 4_000, 1_500, 20_000
_PLAIN_SHARE = 0.9  # of answers without thinking, for a forecast. A stray marker in a sample is no thinking.


def fit_forecast(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    probe, rows = model.probe, rows.sample(_FORECAST_ROWS)
    inputs = concatenate(probe.forecast.inputs(probe.standardize(batch)) for batch in rows.batches())
    probe.forecast.fit(inputs, torch.tensor(rows.probabilities))


def fit_familiarity(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    # One row of a question: its twins would make held-out rows look more familiar than new ones.
    batches = rows.one_per_group().sample(_FAMILIARITY_ROWS).batches()
    model.probe.familiarity.fit(concatenate(map(model.probe.topic, batches)))


def fit_no_states(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    rows = rows.sample(_NO_STATES_ROWS)
    model.probe.no_states.fit(rows.texts, rows.statistics(), rows.correct, rows.groups)


def fit_calibration(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Fit the probe's scaling, and those of its rivals and its forecast."""
    config, rows = model.config, rows.without_empty_answers()
    if not len(rows):
        raise DataError("Every answer among the calibration rows is empty.")
    scored, labels = model.scorer.score(rows.features()), rows.probabilities
    method = config.calibration_method
    calibration: Calibration = {"probe": fit_scaling(scored.logit, labels, method)}
    calibration |= {name: fit_scaling(own, labels) for name, own in rival_scores(model, scored, rows).items()}
    if pairs := labelled_sentences(rows, scored):
        logits, sentence_labels = map(np.concatenate, zip(*pairs, strict=True))
        calibration["sentence"] = fit_scaling(logits, sentence_labels, method)
    # After a thinking section the "prompt" states are those at its end, which no forecast has.
    plain = rows.where(lambda row: not row.completion.start)
    if len(plain) >= _PLAIN_SHARE * len(rows):
        logits = model.scorer.forecast_logits(plain.batches())
        calibration["forecast"] = fit_scaling(logits, plain.probabilities)
    config.calibration = calibration
    record_calibration(model, rows)


def labelled_sentences(rows: StateDataset, scored: Confidences) -> list[tuple[Floats, Floats]]:
    """For each answer whose sentences have labels: their logits, and those labels."""
    return [
        (own.logit, np.array(row.label.sentences))
        for row, own in zip(rows.rows, scored.sentences or (), strict=False)
        if row.label and row.label.sentences is not None
    ]


def fit_threshold(
    model: InternalInspectorForCausalLM, rows: StateDataset, max_risk: float, probability: float
) -> None:
    """Scaling keeps the order of the logits, so the rows that fitted it can still certify."""
    model.config.abstention = None
    if len(rows.really_labelled()) < len(rows):
        _decline(
            "these labels are a model's, and only real ones can certify a risk. Pass some to `calibrate`"
        )
    elif model.config.sentences:
        _fit_sentence_threshold(model, rows, max_risk, probability)
    else:
        # The bound needs independent rows.
        _fit_answer_threshold(model, rows.one_per_group(), max_risk, probability)


def _fit_answer_threshold(
    model: InternalInspectorForCausalLM, rows: StateDataset, max_risk: float, probability: float
) -> None:
    logit = model.scorer.score(rows.features()).logit
    found = certify(logit, rows.correct, max_risk, probability)
    if found.risk_bound > max_risk:
        # Asking for a risk moves the candidates, so name one that does pass when asked for.
        risks = np.arange(np.ceil(100 * max_risk), 100) / 100
        passing = (r for r in risks if certify(logit, rows.correct, r, probability).risk_bound <= r)
        return _too_few(f"{len(rows):,} rows", next(passing, None), max_risk, probability)
    threshold = max(found.threshold, EMPTY_SCORE)
    model.config.abstention = Abstention(
        logit=threshold,
        confidence=float(apply_scaling(model.scorer.scaling("probe"), np.array([threshold]))[0]),
        max_risk=max_risk,
        probability=probability,
        risk_bound=found.risk_bound,
        coverage=found.coverage,
        rows=len(rows),
    )
    return None


def _fit_sentence_threshold(
    model: InternalInspectorForCausalLM, rows: StateDataset, max_risk: float, probability: float
) -> None:
    pairs = labelled_sentences(rows, model.scorer.score(rows.features()))
    if len(pairs) < len(rows):
        return _decline("marks on whole answers do not say which sentence is bad. Label spans or sentences")
    worst = np.array([logit[labels < 0.5].max(initial=-np.inf) for logit, labels in pairs])
    sources = np.unique(rows.groups, return_inverse=True)[1]
    by_source = [worst[sources == source] for source in range(sources.max() + 1)]
    threshold, risk_bound = certify_sentences(by_source, max_risk, probability)
    if risk_bound > max_risk:
        lowest = np.ceil(100 * risk_bound) / 100
        return _too_few(f"{len(by_source):,} sources", lowest if lowest < 1 else None, max_risk, probability)
    threshold = max(threshold, EMPTY_SCORE)
    model.config.abstention = Abstention(
        logit=threshold,
        confidence=float(apply_scaling(model.scorer.scaling("sentence"), np.array([threshold]))[0]),
        max_risk=max_risk,
        probability=probability,
        risk_bound=risk_bound,
        coverage=float(np.mean(np.concatenate([logit for logit, _ in pairs]) > threshold)),
        rows=len(by_source),
        sentences=True,
    )
    return None


def _too_few(rows: str, lowest: float | None, max_risk: float, probability: float) -> None:
    supported = f"support a risk of {lowest:.0%} at best" if lowest else "support no risk"
    _decline(
        f"with probability {probability:.0%}, these {rows} {supported}, not {100 * max_risk:g}%. More "
        "rows would help, since they tighten the bound; pass them to `calibrate`"
    )


def _decline(reason: str) -> None:
    warnings.warn(f"No threshold was set: {reason}.", CalibrationWarning, stacklevel=5)
