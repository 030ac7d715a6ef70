"""What is fitted after the gradient steps: the side readers, the scalings and the threshold."""

from collections import defaultdict

import numpy as np
import torch

from i2_hf.claims.claim import SENTENCE
from i2_hf.collection.dataset import StateDataset
from i2_hf.errors import DataError, GuaranteeError
from i2_hf.features.trace import concatenate
from i2_hf.inference.best_of import winner_logit
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.abstention import Certificate, certify, certify_sentences
from i2_hf.probe.calibration import apply_scaling, fit_scaling
from i2_hf.probe.record import Abstention, Calibration
from i2_hf.probe.scorer import EMPTY_SCORE, Confidences
from i2_hf.training.recording import certified_prompts, record_calibration
from i2_hf.training.results import rival_scores

# These fits hold their rows in memory, and gain little from more.
_FORECAST_ROWS, _FAMILIARITY_ROWS, _NO_STATES_ROWS = 4_000, 1_500, 20_000
_FEWEST_GROUPS, _FEWEST_WINNERS = 50, 50
_PLAIN_SHARE = 0.9  # of answers without thinking, for a forecast. A stray marker in a sample is no thinking.


def fit_forecast(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    probe, rows = model.probe, rows.sample(_FORECAST_ROWS)
    inputs = concatenate(probe.forecast.inputs(probe.standardize(batch)) for batch in rows.batches())
    probe.forecast.fit(inputs, torch.tensor(rows.probabilities))


def fit_familiarity(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    # One row of a question: its twins would make held-out rows look more familiar than new ones.
    distinct = {row.example.identity: index for index, row in enumerate(rows.rows)}
    chosen = rows.one_per_group() if len({*rows.groups}) >= _FEWEST_GROUPS else rows.select(distinct.values())
    batches = chosen.sample(_FAMILIARITY_ROWS).batches()
    model.probe.familiarity.fit(concatenate(map(model.probe.topic, batches)))


def fit_no_states(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    rows = rows.sample(_NO_STATES_ROWS)
    model.probe.no_states.fit(rows.texts, rows.statistics(), rows.correct, rows.groups)


def fit_calibration(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Fit the probe's scaling, and those of its rivals and its forecast."""
    config, rows = model.config, rows.without_empty_answers()
    if not len(rows):
        raise DataError("Every answer among the calibration rows is empty.")
    scored, labels = model.scorer.score(rows.pooled()), rows.probabilities
    method = config.calibration_method
    calibration: Calibration = {"probe": fit_scaling(scored.logit, labels, method)}
    for name, score in rival_scores(model, scored, rows).items():
        calibration[name] = fit_scaling(score, labels)
    if pairs := labelled_sentences(rows, scored):
        logits, sentence_labels = map(np.concatenate, zip(*pairs, strict=True))
        calibration[SENTENCE] = fit_scaling(logits, sentence_labels, method)
    elif earlier := model.scorer.scaling(SENTENCE):  # Marks on whole answers say nothing against it.
        calibration[SENTENCE] = earlier
    # After a thinking section the "prompt" states are those at its end, which no forecast has.
    plain = rows.where(lambda row: not row.completion.start)
    if len(plain) >= _PLAIN_SHARE * len(rows) and not model.checker:
        logits = model.scorer.forecast_logits(plain.batches())
        calibration["forecast"] = fit_scaling(logits, plain.probabilities)
    config.calibration = calibration
    _fit_best_of(model, rows)
    record_calibration(model, rows)


def _fit_best_of(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """The scaling of the most confident of a question's answers, where enough questions have samples."""
    rows, by_question = rows.where(lambda row: row.example.response is None), defaultdict(list)
    for index, example in enumerate(rows.examples):
        by_question[example.identity, example.system].append(index)
    if len(groups := [group for group in by_question.values() if len(group) > 1]) >= _FEWEST_WINNERS:
        confidence = model.scorer.score(rows.pooled()).confidence
        logits = np.array([winner_logit(confidence[group].tolist()) for group in groups])
        winners = [group[confidence[group].argmax()] for group in groups]
        model.config.calibration["best_of"] = fit_scaling(logits, rows.probabilities[winners])


def labelled_sentences(rows: StateDataset, scored: Confidences) -> list[tuple[Floats, Floats]]:
    """For each answer whose sentences have labels: their logits, and those labels."""
    return [
        (parts.logit, np.array(row.label.sentences))
        for row, parts in zip(rows.rows, scored.parts, strict=True)
        if row.label and row.label.sentences is not None
    ]


def wanted_guarantee(
    model: InternalInspectorForCausalLM, max_risk: float | None, probability: float
) -> tuple[float | None, float]:
    """A probe that has a threshold gets a new one at the same risk, unless another is asked for."""
    if max_risk is None and (earlier := model.config.abstention):
        return earlier["max_risk"], earlier["probability"]
    return max_risk, probability


def fit_threshold(
    model: InternalInspectorForCausalLM, rows: StateDataset, max_risk: float, probability: float
) -> None:
    """Scaling keeps the order of the logits, so the rows that fitted it can still certify."""
    config = model.config
    config.abstention = None
    if len(rows.really_labelled()) < len(rows):
        raise _refusal("these labels are a model's, and only real ones can certify a risk")
    rows = rows if config.sentences else rows.one_per_group()  # That bound needs independent rows.
    scored = model.scorer.score(rows.pooled())
    certifier = _certify_sentences if config.sentences else _certify_answers
    found = certifier(rows, scored, max_risk, probability)
    count = len({*rows.groups})
    if found.risk_bound > max_risk:
        lowest = np.ceil(100 * found.risk_bound - 1e-9) / 100
        supported = f"a risk of {lowest:.0%} at best" if lowest < 1 else "no risk"
        unit = "sources" if config.sentences else "rows"
        raise _refusal(
            f"with probability {probability:.0%}, these {count:,} {unit} support {supported}, "
            f"not {100 * max_risk:g}%. More rows would help, since they tighten the bound"
        )
    threshold = max(found.threshold, EMPTY_SCORE)
    scaling = model.scorer.scaling(SENTENCE if config.sentences else "probe")
    config.abstention = Abstention(
        logit=threshold,
        confidence=float(apply_scaling(scaling, np.array([threshold]))[0]),
        max_risk=max_risk,
        probability=probability,
        risk_bound=found.risk_bound,
        coverage=found.coverage,
        rows=count,
        sentences=config.sentences,
        prompts=certified_prompts(model, rows),
        kinds=sorted({part.kind for row in rows.rows for part in row.completion.parts}),
    )


def _certify_answers(
    rows: StateDataset, scored: Confidences, max_risk: float, probability: float
) -> Certificate:
    """Asking for a risk moves the candidates. So a failure has the lowest risk that passes when asked for."""
    for risk in [max_risk, *np.arange(np.ceil(100 * max_risk), 100) / 100]:
        if (found := certify(scored.logit, rows.correct, risk, probability)).risk_bound <= risk:
            return found if risk == max_risk else Certificate(found.threshold, found.coverage, risk)
    return Certificate(np.inf, 0, 1)


def _certify_sentences(
    rows: StateDataset, scored: Confidences, max_risk: float, probability: float
) -> Certificate:
    pairs = labelled_sentences(rows, scored)
    if len(pairs) < len(rows):
        raise _refusal("marks on whole answers do not say which part is bad. Label spans or sentences")
    worst = np.array([logit[labels < 0.5].max(initial=-np.inf) for logit, labels in pairs])
    sources = np.unique(rows.groups, return_inverse=True)[1]
    by_source = [worst[sources == source] for source in range(sources.max() + 1)]
    threshold, risk_bound = certify_sentences(by_source, max_risk, probability)
    coverage = float(np.mean(np.concatenate([logit for logit, _ in pairs]) > threshold))
    return Certificate(threshold, coverage, risk_bound)


def _refusal(reason: str) -> GuaranteeError:
    return GuaranteeError(
        f"The risk cannot be certified: {reason}. To go on without a threshold, pass --max-risk 1. "
        "The answers are in the cache."
    )
