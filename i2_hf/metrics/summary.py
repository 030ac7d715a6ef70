"""Results on held-out rows: a probe beside the model's own probability, or several methods."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from i2_hf.metrics.bootstrap import RESAMPLES, Scores, difference, draw, estimates
from i2_hf.metrics.scores import Bools, Floats, reliability

_MOST_GROUPS = 100


@dataclass(frozen=True)
class Outcomes:
    """One value per graded answer."""

    correct: Bools
    confidence: Floats
    logit: Floats
    baseline_confidence: Floats  # the calibrated sequence probability
    logprob: Floats
    abstained: Bools | None = None  # None without a threshold

    def __getitem__(self, rows: Any) -> "Outcomes":
        return Outcomes(**{k: v[rows] for k, v in vars(self).items() if v is not None})


def summarize(outcomes: Outcomes, resamples: int = RESAMPLES) -> dict[str, Any]:
    correct = outcomes.correct
    probe = draw(Scores(outcomes.confidence, outcomes.logit), correct, resamples)
    baseline = draw(Scores(outcomes.baseline_confidence, outcomes.logprob), correct, resamples)
    summary = {
        **_counts(correct),
        **estimates({**probe, "auroc_gain": probe["auroc"] - baseline["auroc"]}),
        "reliability": reliability(outcomes.confidence, correct)._asdict(),
        "baseline": {
            **estimates(baseline),
            "reliability": reliability(outcomes.baseline_confidence, correct)._asdict(),
        },
    }
    if outcomes.abstained is not None:
        shown = correct[~outcomes.abstained]
        summary["coverage"] = len(shown) / len(correct)
        summary["risk"] = float(1 - shown.mean()) if len(shown) else None
    return summary


def summarize_groups(outcomes: Outcomes, values: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A summary for each value, the commonest first. Past the first hundred they are pooled."""
    common = [value for value, _ in Counter(values).most_common(_MOST_GROUPS)]
    rows: dict[str, list[int]] = defaultdict(list, {value: [] for value in common})
    for row, value in enumerate(values):
        rows[value if value in common else "(all others)"].append(row)
    return {value: summarize(outcomes[own], RESAMPLES // 5) for value, own in rows.items()}


def compare_scores(
    scores: Mapping[str, Scores], correct: Bools, own_labels: Mapping[str, Bools] | None = None
) -> dict[str, Any]:
    """Each method's figures, and under `versus` their differences from each other method's.

    `own_labels` has those of the methods that gave answers of their own to the same questions.
    """
    labels = dict.fromkeys(scores, correct) | dict(own_labels or {})
    draws = {name: draw(own, labels[name]) for name, own in scores.items()}
    methods = {name: estimates(own) for name, own in draws.items()}
    for name, own in draws.items():
        methods[name]["answer_accuracy"] = float(labels[name].mean())
        methods[name]["unreadable"] = int(np.isnan(scores[name].confidence).sum())
        others = (other for other in draws if other != name)
        methods[name]["versus"] = {other: estimates(difference(own, draws[other])) for other in others}
    return _counts(correct) | {"methods": methods}


def _counts(correct: Bools) -> dict[str, Any]:
    right = float(correct.mean())
    return {"n": len(correct), "answer_accuracy": right, "majority_rate": max(right, 1 - right)}
