"""Figures with 95% bootstrap intervals. Draws depend only on the number of rows, so any two are paired."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from i2_hf.metrics.scores import Bools, Floats, figures

RESAMPLES = 1000

# By figure: its value on the rows as they are, then on each resample.
Draws = Mapping[str, Floats]


class Scores(NamedTuple):
    """One value per answer."""

    confidence: Floats
    rank: Floats  # orders the answers as `confidence` does, and does not round to 0 or 1


def draw(scores: Scores, correct: Bools, resamples: int = RESAMPLES) -> Draws:
    n, rng = len(correct), np.random.default_rng(0)
    samples = (rng.integers(n, size=n) if number else np.arange(n) for number in range(resamples + 1))
    found = [figures(scores.confidence[rows], scores.rank[rows], correct[rows]) for rows in samples]
    draws = {figure: np.array([one[figure] for one in found]) for figure in found[0]}
    # Resampling adds noise, and noise only raises ECE: its interval could lie wholly above it.
    ece = draws["ece"]
    ece[1:] = (ece[1:] - np.median(ece[1:]) + ece[0]).clip(0, 1)
    return draws


def difference(first: Draws, second: Draws) -> Draws:
    return {figure: first[figure] - second[figure] for figure in first}


def estimates(draws: Draws) -> dict[str, Any]:
    """Plain JSON values. A figure that is undefined, for lack of a class, is None."""
    values = {figure: None if math.isnan(own[0]) else float(own[0]) for figure, own in draws.items()}
    return values | {"intervals": {figure: _interval(own[1:]) for figure, own in draws.items()}}


def _interval(resampled: Floats) -> list[float] | None:
    defined = resampled[~np.isnan(resampled)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if defined.size else None
