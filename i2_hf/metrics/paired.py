"""Several methods on the same answers. They share their bootstrap draws, so differences are paired."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from i2_hf.metrics.scores import Bools, Floats, figures
from i2_hf.metrics.summary import RESAMPLES, defined, interval


class Scores(NamedTuple):
    """One value per answer."""

    confidence: Floats
    rank: Floats  # orders the answers as `confidence` does, and does not round to 0 or 1


def compare_scores(scores: Mapping[str, Scores], correct: Bools) -> dict[str, Any]:
    """Each method's figures, and under `versus` their differences from each other method's."""
    n, share_right = len(correct), float(correct.mean())
    rng = np.random.default_rng(0)
    samples = [np.arange(n), *(rng.integers(n, size=n) for _ in range(RESAMPLES))]
    draws = {}
    for name, (confidence, rank) in scores.items():
        found = [figures(confidence[rows], rank[rows], correct[rows]) for rows in samples]
        draws[name] = {figure: np.array([draw[figure] for draw in found]) for figure in found[0]}

    def versus(name: str, other: str) -> dict[str, Any]:
        return _estimates({figure: own - draws[other][figure] for figure, own in draws[name].items()})

    return {
        "n": n,
        "answer_accuracy": share_right,
        "majority_rate": max(share_right, 1 - share_right),
        "methods": {
            name: _estimates(own)
            | {"versus": {other: versus(name, other) for other in draws if other != name}}
            for name, own in draws.items()
        },
    }


def _estimates(draws: Mapping[str, Floats]) -> dict[str, Any]:
    """The first of each figure's draws is on the rows as they are."""
    values = {figure: defined(float(own[0])) for figure, own in draws.items()}
    return values | {"intervals": {figure: interval(own[1:].tolist()) for figure, own in draws.items()}}
