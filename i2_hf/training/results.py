"""A probe's figures on labelled rows, beside its rivals'."""

from dataclasses import replace

import numpy as np

from i2_hf.collection.dataset import StateDataset
from i2_hf.features.trace import PART_STATISTICS
from i2_hf.metrics.result_types import Results
from i2_hf.metrics.scores import Floats, numbered
from i2_hf.metrics.summary import Outcomes, Rival, summarize, summarize_sentences
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.calibration import apply_scaling, cross_fit
from i2_hf.probe.scorer import EMPTY_SCORE, Confidences

# Each rival at the level of sentences: its statistic, and the sign that makes higher better.
_SENTENCE_RIVALS = {
    "word-overlap": ("absent_words", -1),
    "word-overlap-share": ("absent_share", -1),
    "logprob": ("logprob_sum", 1),
    "mean-logprob": ("logprob_mean", 1),
}


def rival_scores(
    model: InternalInspectorForCausalLM, scored: Confidences, rows: StateDataset
) -> dict[str, Floats]:
    """Each answer's scores that need no states, by the names of their scalings. Higher is better."""
    scores: dict[str, Floats] = {}
    if not model.checker:
        scores |= {
            "logprob": scored.statistic("logprob_sum"),
            "mean_logprob": scored.statistic("logprob_mean"),
        }
    if model.probe.no_states.idf.any():
        scores["no_states"] = model.probe.no_states(rows.texts, scored.statistics)
    if not model.config.scores_whole_answers:
        column = PART_STATISTICS.index("absent_words")
        scores["word_overlap"] = -np.log1p([parts.statistics[:, column].sum() for parts in scored.parts])
    return scores


def outcomes_of(model: InternalInspectorForCausalLM, scored: Confidences, rows: StateDataset) -> Outcomes:
    rivals = {}
    for name, score in rival_scores(model, scored, rows).items():
        scaling = model.scorer.scaling(name)
        chance = apply_scaling(scaling, score) if scaling else np.exp(score) if name == "logprob" else None
        # A rival knows as well that an empty answer is wrong.
        rivals[name.replace("_", "-")] = Rival(
            np.where(scored.empty, EMPTY_SCORE, score), None if chance is None else chance * ~scored.empty
        )
    return Outcomes(
        correct=rows.correct,
        confidence=scored.confidence,
        logit=model.scorer.rank(scored),
        rivals=rivals,
        groups=numbered(rows.groups),
        within=numbered([f"{row.group} {row.example.identity}" for row in rows.rows]),
        abstained=scored.abstained,
    )


def sentence_outcomes(scored: Confidences, rows: StateDataset) -> Outcomes | None:
    """Of the sentences that have a label of their own, if any has."""
    labels = [(row.label and row.label.sentences) or () for row in rows.rows]
    if not any(labels):
        return None
    kept = [parts for parts, labelled in zip(scored.parts, labels, strict=True) if labelled]
    logit, confidence, flagged, _, statistics = map(np.concatenate, zip(*kept, strict=True))
    answer = np.repeat(np.arange(len(rows)), list(map(len, labels)))
    rivals = {
        name: Rival(sign * statistics[:, PART_STATISTICS.index(statistic)])
        for name, (statistic, sign) in _SENTENCE_RIVALS.items()
        if scored.has_logprobs or "logprob" not in name
    }
    correct = np.concatenate(labels) >= 0.5
    return Outcomes(correct, confidence, logit, rivals, numbered(rows.groups)[answer], answer, flagged)


def results_of(answers: Outcomes, sentences: Outcomes | None, rows: StateDataset) -> Results:
    results = summarize(answers)
    if sentences is not None:
        results["sentences"] = summarize_sentences(sentences)
    if count := len(rows) - len(rows.really_labelled()):
        results["model_labelled"] = count
    return results


def held_out_results(model: InternalInspectorForCausalLM, rows: StateDataset) -> Results:
    scored = model.scorer.score(rows.pooled())
    results = results_of(outcomes_of(model, scored, rows), sentence_outcomes(scored, rows), rows)
    results["rows"] = "held-out"
    return results


def cross_fitted_results(model: InternalInspectorForCausalLM, rows: StateDataset) -> Results:
    """Results on the calibration rows, each scaled by a fit that left its question out."""
    rows = rows.without_empty_answers()
    scored = model.scorer.score(rows.pooled())

    def refitted(seen: Outcomes) -> Outcomes:
        correct, groups = seen.correct, seen.groups
        rivals = {
            name: Rival(rank, None if confidence is None else cross_fit(rank, correct, groups=groups))
            for name, (rank, confidence) in seen.rivals.items()
        }
        scaled = cross_fit(seen.logit, correct, model.config.calibration_method, groups)
        return replace(seen, confidence=scaled, rivals=rivals, abstained=None)

    sentences = sentence_outcomes(scored, rows)
    results = results_of(refitted(outcomes_of(model, scored, rows)), sentences and refitted(sentences), rows)
    results["rows"] = "cross-fitted calibration"
    return results
