"""Figures with 95% bootstrap intervals. Draws depend only on the number of rows, so any two are paired."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from i2_hf.metrics.resamples import figures
from i2_hf.metrics.scores import Bools, Floats

RESAMPLES = 1000
_COUNTS_AT_ONCE = 2**17

# By figure: its value on the rows as they are, then on each resample.
Draws = Mapping[str, Floats]


class Scores(NamedTuple):
    """One value per answer."""

    confidence: Floats
    rank: Floats  # orders the answers as `confidence` does, and does not round to 0 or 1


def point_figures(scores: Scores, correct: Bools) -> dict[str, float]:
    """On the rows as they are. One that needs both right and wrong answers is NaN without them."""
    found = figures(*scores, correct, np.ones((1, len(correct))))
    return {figure: float(value) for figure, [value] in found.items()}


def draw(scores: Scores, correct: Bools, resamples: int = RESAMPLES) -> Draws:
    """A row whose confidence is NaN is left out."""
    n, rng = len(correct), np.random.default_rng(0)
    samples = (rng.integers(n, size=n) if number else np.arange(n) for number in range(resamples + 1))
    stated, parts = ~np.isnan(scores.confidence), []
    confidence, rank = (np.where(stated, values, 0) for values in scores)
    while part := list(islice(samples, max(1, _COUNTS_AT_ONCE // n))):
        counts = np.array([np.bincount(rows, minlength=n) for rows in part], float) * stated
        parts.append(figures(confidence, rank, correct, counts))
    draws = {figure: np.concatenate([part[figure] for part in parts]) for figure in parts[0]}
    # Resampling adds noise, and noise only raises a gap: its interval could lie wholly above it.
    for gap in (draws["ece"], draws["mad"]) if stated.any() else ():
        gap[1:] = (gap[1:] - np.nanmedian(gap[1:]) + gap[0]).clip(0, 1)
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
