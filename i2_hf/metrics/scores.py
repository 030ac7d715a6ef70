"""Confidences and labels: their checks, and the curves that the plots draw."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from i2_hf.errors import DataError
from i2_hf.metrics.result_types import Reliability

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

HIGH_CONFIDENCE = 0.8
ECE_BINS = 10


def checked(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Bools]:
    confidences, labels = np.asarray(confidence, float), np.asarray(correct, float)
    if confidences.ndim != 1 or confidences.shape != labels.shape or not confidences.size:
        raise DataError(
            "Expected one label for each confidence, and at least one; "
            f"got shapes {confidences.shape} and {labels.shape}."
        )
    if (outside := confidences[~((confidences >= 0) & (confidences <= 1))]).size:
        raise DataError(f"A confidence lies between 0 and 1, got {outside[0]}.")
    if (other := labels[(labels != 0) & (labels != 1)]).size:
        raise DataError(f"A label is 1 for right or 0 for wrong, got {other[0]}.")
    return confidences, labels.astype(bool)


def numbered(names: ArrayLike) -> NDArray[np.intp]:
    """A number for each distinct name, from 0 up in the order that they come."""
    _, first, numbers = np.unique(names, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def bin_numbers(confidence: Floats, n_bins: int) -> NDArray[np.intp]:
    """Bins of equal width, closed on the right."""
    # Edges by division, because linspace gives 0.30000000000000004.
    return np.searchsorted(np.arange(1, n_bins) / n_bins, confidence, side="left")


def reliability(
    confidence: Floats, correct: Bools, n_bins: int = ECE_BINS, groups: ArrayLike | None = None
) -> Reliability:
    """An empty bin's means are 0. The rows of one of `groups` are taken to err together."""
    bins = bin_numbers(confidence, n_bins)
    rows = np.bincount(bins, minlength=n_bins)
    group = np.arange(len(bins)) if groups is None else numbered(groups)
    return Reliability(
        rows=rows.tolist(),
        confidence=(np.bincount(bins, confidence, n_bins) / rows.clip(min=1)).tolist(),
        accuracy=(np.bincount(bins, correct, n_bins) / rows.clip(min=1)).tolist(),
        independent_rows=[independent_rows(correct[bins == n], group[bins == n]) for n in range(n_bins)],
    )


def independent_rows(correct: Bools, group: NDArray[np.intp]) -> float:
    """How many independent rows would pin the accuracy down as well as these, which come in groups."""
    errors = correct - correct.sum() / max(1, len(correct))
    together = np.square(np.bincount(group, errors)).sum()
    shrunk = len(correct) * np.square(errors).sum() / together if together > 1e-9 else len(set(group))
    return float(min(shrunk, len(correct)))


def wilson_interval(share: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of a share that was seen among so many independent rows."""
    prior = 1.96**2 / rows
    centre, half = share + prior / 2, np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return (centre - half) / (1 + prior), (centre + half) / (1 + prior)


def risk_coverage(score: Floats, correct: Bools) -> tuple[Floats, Floats]:
    """For each distinct threshold, the share of answers shown and the error rate among them."""
    order = np.argsort(-score, kind="stable")
    shown = np.flatnonzero(np.append(np.diff(score[order]) != 0, True)) + 1
    return shown / len(score), np.cumsum(~correct[order])[shown - 1] / shown
