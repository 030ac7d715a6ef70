"""What is fitted after the gradient steps: the side readers, the scalings and the threshold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import torch

from i2_hf.claims.claim import ANSWER, CALL, FIELD, SENTENCE
from i2_hf.collection.dataset import StateDataset
from i2_hf.errors import DataError, GuaranteeError
from i2_hf.features.trace import concatenate
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.abstention import Certificate, certify, certify_sentences
from i2_hf.probe.calibration import apply_scaling, fit_scaling
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import all_right
from i2_hf.probe.record import Abstention, Calibration
from i2_hf.probe.scorer import COMBINED, EMPTY_SCORE, Confidences
from i2_hf.training.best_of import fit_best_of
from i2_hf.training.recording import certified_prompts, record_calibration
from i2_hf.training.results import rival_scores
from i2_hf.training.stacking import Stacked
from i2_hf.training.targets import Target

# These fits hold their rows in memory, and gain little from more.
_FORECAST_ROWS, _FAMILIARITY_ROWS, _NO_STATES_ROWS = 4_000, 1_500, 20_000
_FEWEST_GROUPS = 50
_OWN_SCALINGS = ("probe", COMBINED, SENTENCE, CALL)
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
    # Rows of one kind say nothing against the scaling of another.
    calibration = {name: old for name, old in (config.calibration or {}).items() if name in _OWN_SCALINGS}
    calibration |= _fit_scalings(_scaled_claims(model, rows, scored), method)
    calibration.setdefault("probe", fit_scaling(scored.logit, labels, method))
    for name, score in rival_scores(model, scored, rows).items():
        calibration[name] = fit_scaling(score, labels)
    # After a thinking section the "prompt" states are those at its end, which no forecast has.
    plain = rows.where(lambda row: not row.completion.start)
    if len(plain) >= _PLAIN_SHARE * len(rows) and not model.checker:
        logits = model.scorer.forecast_logits(plain.batches())
        calibration["forecast"] = fit_scaling(logits, plain.probabilities)
    config.calibration = calibration
    if any(row.temperature for row in rows.rows):
        fit_best_of(model, rows.rows, model.scorer.score(rows.pooled()).confidence)
    record_calibration(model, rows)


def fit_to_held_out(model: InternalInspectorForCausalLM, stacked: Stacked) -> None:
    """A probe of several sources will meet new ones, so it is calibrated on sources that were held out."""
    config = model.config
    own = [(t, logit) for t, logit in zip(stacked.targets, stacked.logits, strict=True) if not t.row.made_up]
    if stacked.record["held_out"] == "sources":
        claims = [(_scaling_name(config, str(t.kind)), logit, t.label) for t, logit in own]
        claims += [(_scaling_name(config, COMBINED), *answer) for answer in _combined(own)]
        config.calibration |= _fit_scalings(claims, config.calibration_method)
    answers = np.array([target.kind == ANSWER for target in stacked.targets])
    confidence = apply_scaling(model.scorer.scaling(ANSWER), stacked.logits[answers])
    fit_best_of(model, [target.row for target in stacked.targets if target.kind == ANSWER], confidence)


def _combined(scored: Iterable[tuple[Target, float]]) -> Iterator[tuple[float, float]]:
    """The logit and the label of each answer that is scored by its parts. A row's targets are adjacent."""
    for _, same_row in groupby(scored, lambda one: id(one[0].row)):
        (first, *_), logits = zip(*same_row, strict=True)
        if first.kind != ANSWER:
            owners = torch.zeros(len(logits), dtype=torch.long)
            yield float(all_right(torch.tensor(logits), owners, 1)), first.row.probability


def _scaled_claims(
    model: InternalInspectorForCausalLM, rows: StateDataset, scored: Confidences
) -> Iterator[tuple[str, float, float]]:
    """For each answer, and each part that has a label: the name of its scaling, its logit and its label."""
    config = model.config
    for row, logit, scores in zip(rows.rows, scored.logit, scored.parts, strict=True):
        parts, labels = row.completion.parts, (row.label and row.label.sentences) or ()
        yield (
            _scaling_name(config, ANSWER if config.scores_whole(parts) else COMBINED),
            logit,
            row.probability,
        )
        for part, own, label in zip(parts, scores.logit, labels, strict=False):
            yield _scaling_name(config, part.kind), own, label


def _scaling_name(config: InternalInspectorConfig, kind: str) -> str:
    """Only a probe for chat mixes answers that differ so much that each kind needs a scaling of its own."""
    if config.whole_answers:
        return {ANSWER: "probe", FIELD: CALL}.get(kind, kind)
    return "probe" if kind in (ANSWER, COMBINED) else SENTENCE


def _fit_scalings(claims: Iterable[tuple[str, float, float]], method: str) -> Calibration:
    logits, labels = defaultdict(list), defaultdict(list)
    for name, logit, label in claims:
        logits[name].append(logit)
        labels[name].append(label)
    return {name: fit_scaling(np.array(logits[name]), np.array(labels[name]), method) for name in logits}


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
    labelled = all(row.label and row.label.sentences for row in rows.rows)
    by_parts = config.sentences and (labelled or not config.whole_answers)
    rows = rows if by_parts else rows.one_per_group()  # That bound needs independent rows.
    scored = model.scorer.score(rows.pooled())
    certifier = _certify_sentences if by_parts else _certify_answers
    found = certifier(rows, scored, max_risk, probability)
    count = len({*rows.groups})
    if found.risk_bound > max_risk:
        lowest = np.ceil(100 * found.risk_bound - 1e-9) / 100
        supported = f"a risk of {lowest:.0%} at best" if lowest < 1 else "no risk"
        unit = "sources" if by_parts else "rows"
        raise _refusal(
            f"with probability {probability:.0%}, these {count:,} {unit} support {supported}, "
            f"not {100 * max_risk:g}%. More rows would help, since they tighten the bound"
        )
    threshold = max(found.threshold, EMPTY_SCORE)
    kinds = sorted({part.kind for row in rows.rows for part in row.completion.parts})
    scaling = model.scorer.scaling(kinds[0] if by_parts and kinds else ANSWER)
    config.abstention = Abstention(
        logit=threshold,
        confidence=float(apply_scaling(scaling, np.array([threshold]))[0]),
        max_risk=max_risk,
        probability=probability,
        risk_bound=found.risk_bound,
        coverage=found.coverage,
        rows=count,
        sentences=by_parts,
        prompts=certified_prompts(model, rows),
        kinds=kinds,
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
