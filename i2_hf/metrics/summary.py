"""Results on held-out rows: a probe beside the scores that need no states, or several methods."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from i2_hf.metrics.bootstrap import RESAMPLES, Draws, Scores, difference, draw, estimates
from i2_hf.metrics.result_types import Comparison, Counts, Estimates, Results, SentenceResults
from i2_hf.metrics.scores import Bools, Floats, numbered, reliability

_MOST_GROUPS = 100
_OF_RANKS = ("auroc", "auroc_within", "auc_pr")


class Rival(NamedTuple):
    rank: Floats
    confidence: Floats | None = None  # None for a score that was never calibrated


@dataclass(frozen=True)
class Outcomes:
    """One value for each labelled answer, or for each labelled sentence."""

    correct: Bools
    confidence: Floats
    logit: Floats
    rivals: Mapping[str, Rival]
    groups: NDArray[np.intp]  # the question or source, which is resampled as a whole
    within: NDArray[np.intp]  # an answer's question, or a sentence's answer
    abstained: Bools | None = None  # for sentences, whether flagged

    def __getitem__(self, rows: list[int]) -> "Outcomes":
        arrays = {name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        rivals = {
            name: Rival(*(values[rows] for values in rival if values is not None))
            for name, rival in self.rivals.items()
        }
        return Outcomes(rivals=rivals, **arrays)


def summarize(outcomes: Outcomes, resamples: int = RESAMPLES) -> Results:
    probe, rivals = _beside_rivals(outcomes, resamples)
    results = cast(Results, {**_counts(outcomes.correct), **probe, "rivals": rivals})
    results["baseline"] = rivals.get("logprob") or rivals["word-overlap"]
    if outcomes.abstained is not None:
        shown = outcomes.correct[~outcomes.abstained]
        results["coverage"] = len(shown) / len(outcomes.correct)
        results["risk"] = float(1 - shown.mean()) if len(shown) else None
    return results


def summarize_sentences(sentences: Outcomes, resamples: int = RESAMPLES) -> SentenceResults:
    probe, rivals = _beside_rivals(sentences, resamples)
    bad = ~sentences.correct
    counts = {"n": len(bad), "sources": len(set(sentences.groups)), "bad_share": float(bad.mean())}
    results = cast(SentenceResults, {**counts, **probe, "rivals": rivals})
    if (flagged := sentences.abstained) is not None:
        _, first, answer = np.unique(sentences.within, return_index=True, return_inverse=True)
        missed, source = np.bincount(answer, bad & ~flagged) > 0, numbered(sentences.groups[first])
        results["flagged"] = float(flagged.mean())
        results["missed"] = float(np.mean(np.bincount(source, missed) / np.bincount(source)))
    return results


def summarize_groups(outcomes: Outcomes, values: Sequence[str]) -> dict[str, Results]:
    """A summary for each value, the commonest first. Past the first hundred they are pooled."""
    common = dict(Counter(values).most_common(_MOST_GROUPS))
    rows: dict[str, list[int]] = defaultdict(list, {value: [] for value in common})
    for row, value in enumerate(values):
        rows[value if value in common else "(all others)"].append(row)
    return {value: summarize(outcomes[group], RESAMPLES // 5) for value, group in rows.items()}


def compare_scores(
    scores: Mapping[str, Scores],
    correct: Bools,
    own_labels: Mapping[str, Bools] | None = None,
    groups: ArrayLike | None = None,
) -> Comparison:
    """Each method's figures, and under `versus` their differences from each other method's.

    `own_labels` has those of the methods that gave answers of their own to the same questions.
    `groups` names each row's question or source: its rows are resampled, and ranked, together.
    """
    labels = dict.fromkeys(scores, correct) | dict(own_labels or {})
    draws = {name: draw(scores[name], labels[name], groups=groups, within=groups) for name in scores}
    methods = {
        name: {
            **estimates(drawn),
            "answer_accuracy": float(labels[name].mean()),
            "unreadable": int(np.isnan(scores[name].confidence).sum()),
            "versus": {other: estimates(difference(drawn, draws[other])) for other in draws if other != name},
        }
        for name, drawn in draws.items()
    }
    return cast(Comparison, {**_counts(correct), "methods": methods})


def _beside_rivals(outcomes: Outcomes, resamples: int) -> tuple[Estimates, dict[str, Estimates]]:
    correct, groups = outcomes.correct, outcomes.groups

    def drawn(rank: Floats, confidence: Floats | None) -> Draws:
        scores = Scores(np.zeros(len(rank)) if confidence is None else confidence, rank)
        draws = draw(scores, correct, resamples, groups, outcomes.within)
        return {k: v * np.nan if confidence is None and k not in _OF_RANKS else v for k, v in draws.items()}

    def described(draws: Draws, confidence: Floats | None) -> Estimates:
        found = estimates(draws)
        if confidence is not None:
            found["reliability"] = reliability(confidence, correct, groups=groups)
        return found

    probe, rivals = drawn(outcomes.logit, outcomes.confidence), {}
    for name, rival in outcomes.rivals.items():
        theirs = drawn(*rival)
        rivals[name] = described({**theirs, "auroc_gain": probe["auroc"] - theirs["auroc"]}, rival.confidence)
    return described(probe, outcomes.confidence), rivals


def _counts(correct: Bools) -> Counts:
    right = float(correct.mean())
    return Counts(n=len(correct), answer_accuracy=right, majority_rate=max(right, 1 - right))
