"""Figures with 95% bootstrap intervals. Draws depend only on the number of rows, so any two are paired."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from i2_hf.metrics.scores import FIGURES, Bools, Floats, figures

RESAMPLES = 1000

# By figure: its value on the rows as they are, then on each resample.
Draws = Mapping[str, Floats]


class Scores(NamedTuple):
    """One value per answer."""

    confidence: Floats
    rank: Floats  # orders the answers as `confidence` does, and does not round to 0 or 1


def draw(scores: Scores, correct: Bools, resamples: int = RESAMPLES) -> Draws:
    """A row whose confidence is NaN is left out."""
    n, rng = len(correct), np.random.default_rng(0)
    samples = (rng.integers(n, size=n) if number else np.arange(n) for number in range(resamples + 1))
    stated = ~np.isnan(scores.confidence)
    kept = (rows[stated[rows]] for rows in samples)
    found = [figures(scores.confidence[i], scores.rank[i], correct[i]) if i.size else {} for i in kept]
    draws = {figure: np.array([one.get(figure, math.nan) for one in found]) for figure in FIGURES}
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
