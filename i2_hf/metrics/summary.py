"""A probe's results on held-out rows, beside the language model's own probability."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from i2_hf.metrics.scores import Bools, Floats, figures, reliability

RESAMPLES = 1000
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

    def both_figures(self) -> tuple[dict[str, float], dict[str, float]]:
        return (
            figures(self.confidence, self.logit, self.correct),
            figures(self.baseline_confidence, self.logprob, self.correct),
        )


def summarize(outcomes: Outcomes, resamples: int = RESAMPLES) -> dict[str, Any]:
    """The figures as plain JSON values. One that is undefined, for lack of a class, is None."""
    n, share_right = len(outcomes.correct), float(outcomes.correct.mean())
    probe, baseline = outcomes.both_figures()
    rng = np.random.default_rng(0)
    draws = [outcomes[rng.integers(n, size=n)].both_figures() for _ in range(resamples)]

    def described(side: int, values: dict[str, float], confidence: Floats) -> dict[str, Any]:
        return {name: defined(value) for name, value in values.items()} | {
            "intervals": {name: interval([d[side][name] for d in draws]) for name in values},
            "reliability": reliability(confidence, outcomes.correct)._asdict(),
        }

    summary = {
        "n": n,
        "answer_accuracy": share_right,
        "majority_rate": max(share_right, 1 - share_right),
        **described(0, probe, outcomes.confidence),
        "baseline": described(1, baseline, outcomes.baseline_confidence),
        "auroc_gain": defined(probe["auroc"] - baseline["auroc"]),
    }
    summary["intervals"]["auroc_gain"] = interval([p["auroc"] - b["auroc"] for p, b in draws])
    if outcomes.abstained is not None:
        shown = outcomes.correct[~outcomes.abstained]
        summary["coverage"] = len(shown) / n
        summary["risk"] = float(1 - shown.mean()) if len(shown) else None
    return summary


def summarize_groups(outcomes: Outcomes, values: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A summary for each value, the commonest first. Past the first hundred they are pooled."""
    common = [value for value, _ in Counter(values).most_common(_MOST_GROUPS)]
    rows: dict[str, list[int]] = defaultdict(list, {value: [] for value in common})
    for row, value in enumerate(values):
        rows[value if value in common else "(all others)"].append(row)
    return {value: summarize(outcomes[own], RESAMPLES // 5) for value, own in rows.items()}


def defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def interval(draws: list[float]) -> list[float] | None:
    """The central 95% of the bootstrap draws."""
    usable = [draw for draw in draws if not math.isnan(draw)]
    return np.percentile(usable, [2.5, 97.5]).tolist() if usable else None
