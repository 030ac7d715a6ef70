"""Figures with 95% bootstrap intervals. Draws depend only on the rows' groups, so any two are paired."""

import math
import zlib
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from i2_hf.metrics.figures import Figures
from i2_hf.metrics.result_types import Estimates, Figure
from i2_hf.metrics.scores import Bools, Floats, numbered

RESAMPLES = 1000
_COUNTS_AT_ONCE = 2**15

# By figure: its value on the rows as they are, then on each resample.
Draws = Mapping[Figure, Floats]


class Scores(NamedTuple):
    """One value per answer."""

    confidence: Floats
    rank: Floats  # orders the answers as `confidence` does, and does not round to 0 or 1


def point_figures(scores: Scores, correct: Bools) -> dict[str, float]:
    """On the rows as they are. One that needs both right and wrong answers is NaN without them."""
    found = Figures(*scores, correct)(np.ones((1, len(correct))))
    return {figure: float(value) for figure, [value] in found.items()}


def draw(
    scores: Scores,
    correct: Bools,
    resamples: int = RESAMPLES,
    groups: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Draws:
    """The rows of one of `groups` are drawn together. A row whose confidence is NaN is left out.

    `within` adds the mean AUROC among rows that share its value. Such rows must share their group.
    """
    group = np.arange(len(correct)) if groups is None else numbered(groups)
    n, rng = int(group.max()) + 1, np.random.default_rng(0)
    samples = (rng.integers(n, size=n) if number else np.arange(n) for number in range(resamples + 1))
    # In the order of their ranks, so that a large resample is read from memory in one sweep.
    rows = np.argsort(scores.rank, kind="stable")
    rows = rows[~np.isnan(scores.confidence[rows])]
    group, correct, parts = group[rows], correct[rows], []
    sets = None if within is None else numbered(within)[rows]
    figures = Figures(scores.confidence[rows], scores.rank[rows], correct, sets)
    while part := list(islice(samples, max(1, _COUNTS_AT_ONCE // max(n, len(rows))))):
        counts = np.array([np.bincount(drawn, minlength=n) for drawn in part], float)
        parts.append(figures(counts.take(group, axis=1)))
    draws = {figure: np.concatenate([part[figure] for part in parts]) for figure in parts[0]}

    # Resampling adds noise, and noise only raises a gap: its interval could lie wholly above it.
    for gap in (draws["ece"], draws["mad"]) if len(rows) else ():
        gap[1:] = (gap[1:] - np.nanmedian(gap[1:]) + gap[0]).clip(0, 1)
    _widen_extremes(draws, figures, group, np.random.default_rng(zlib.crc32(rows.tobytes())))
    if n == 1:
        for values in draws.values():
            values[1:] = np.nan
    return draws


def _widen_extremes(draws: Draws, figures: Figures, group: np.ndarray, rng: np.random.Generator) -> None:
    """A share of 0 or 1 is the same in every resample, however few the rows.

    Its draws come from the beta distribution behind Clopper and Pearson's exact interval instead.
    """
    right, wrong = (len(np.unique(group[rows])) for rows in (figures.correct, ~figures.correct))
    mixed = group[:0] if figures.within is None else group[~np.isnan(figures.within)]
    trials: dict[Figure, int] = {
        "accuracy": len(np.unique(group)),
        "auroc": min(right, wrong),
        "auroc_within": len(np.unique(mixed)),
        "auc_pr": wrong,
        "f1": wrong,
        "confident_errors": wrong,
    }
    for figure, count in trials.items():
        if count and (drawn := draws[figure])[0] in (0, 1):
            drawn[1:] = np.abs(drawn[0] - rng.beta(1, count, len(drawn) - 1))


def difference(first: Draws, second: Draws) -> Draws:
    return {figure: first[figure] - second[figure] for figure in first if figure in second}


def estimates(draws: Draws) -> Estimates:
    values = {figure: None if math.isnan(drawn[0]) else float(drawn[0]) for figure, drawn in draws.items()}
    intervals = {figure: _interval(drawn) for figure, drawn in draws.items()}
    return cast(Estimates, {**values, "intervals": intervals})


def _interval(draws: Floats) -> list[float] | None:
    value, resampled = draws[0], draws[1:][~np.isnan(draws[1:])]
    if not resampled.size:
        return None
    low, high = np.percentile(resampled, [2.5, 97.5])
    return [float(min(low, value)), float(max(high, value))]
