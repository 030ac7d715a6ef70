"""Calibration errors and the curves of the plots, from confidences and labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from i2_hf.errors import DataError, SettingError

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

HIGH_CONFIDENCE = 0.8
ECE_BINS, MAD_BINS = 10, 20


class Bins(NamedTuple):
    """The size and means of each bin of confidence. An empty bin's means are 0."""

    rows: list[int]
    confidence: list[float]
    accuracy: list[float]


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


def _check_bins(n_bins: int) -> None:
    if n_bins < 1 or n_bins != int(n_bins):
        raise SettingError(f"The number of bins must be a whole number of at least 1, got {n_bins}.")


def bin_numbers(confidence: Floats, n_bins: int) -> NDArray[np.intp]:
    """Bins of equal width, closed on the right."""
    # Edges by division, because linspace gives 0.30000000000000004.
    return np.searchsorted(np.arange(1, n_bins) / n_bins, confidence, side="left")


def reliability(confidence: ArrayLike, correct: ArrayLike, n_bins: int = ECE_BINS) -> Bins:
    confidences, labels = checked(confidence, correct)
    _check_bins(n_bins)
    bins = bin_numbers(confidences, n_bins)
    count = np.bincount(bins, minlength=n_bins)
    means = (np.bincount(bins, x, n_bins) / count.clip(min=1) for x in (confidences, labels))
    return Bins(count.tolist(), *(mean.tolist() for mean in means))


def independent_rows(confidence: Floats, correct: Bools, groups: ArrayLike) -> list[float]:
    """How many independent rows would pin each bin's accuracy down as well as these, which come in groups."""
    bins, group, sizes = bin_numbers(confidence, ECE_BINS), numbered(groups), []
    for own in (bins == number for number in range(ECE_BINS)):
        errors = correct[own] - correct[own].sum() / max(1, own.sum())
        together = np.square(np.bincount(group[own], errors)).sum()
        shrunk = own.sum() * np.square(errors).sum() / together if together > 1e-9 else len(set(group[own]))
        sizes.append(float(min(shrunk, own.sum())))
    return sizes


def wilson_interval(share: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of a share that was seen among so many independent rows."""
    prior = 1.96**2 / rows
    centre, half = share + prior / 2, np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return (centre - half) / (1 + prior), (centre + half) / (1 + prior)


def ece(confidence: ArrayLike, correct: ArrayLike, n_bins: int = ECE_BINS) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy over the bins."""
    bins = reliability(confidence, correct, n_bins)
    gaps = np.abs(np.subtract(bins.confidence, bins.accuracy))
    return float(np.average(gaps, weights=bins.rows))


def mse(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The mean squared error of the confidence, or Brier score."""
    confidences, labels = checked(confidence, correct)
    return float(np.mean((confidences - labels) ** 2))


def equal_mass_bins(confidence: ArrayLike, correct: ArrayLike, n_bins: int = MAD_BINS) -> Bins:
    """Rows of one confidence share their accuracy, so that the rows' order has no say."""
    confidences, labels = checked(confidence, correct)
    _check_bins(n_bins)
    values, groups, sizes = np.unique(confidences, return_inverse=True, return_counts=True)
    starts = np.unique(np.arange(n_bins) * len(labels) // n_bins)
    count = np.diff(starts, append=len(labels))
    in_order = (np.repeat(x, sizes) for x in (values, np.bincount(groups, labels) / sizes))
    return Bins(count.tolist(), *((np.add.reduceat(x, starts) / count).tolist() for x in in_order))


def mad(confidence: ArrayLike, correct: ArrayLike, n_bins: int = MAD_BINS) -> float:
    """Mean absolute deviation (Lin et al. 2022): the mean gap over bins of equal mass."""
    bins = equal_mass_bins(confidence, correct, n_bins)
    return float(np.mean(np.abs(np.subtract(bins.confidence, bins.accuracy))))


def risk_coverage(score: Floats, correct: Bools) -> tuple[Floats, Floats]:
    """For each distinct threshold, the share of answers shown and the error rate among them."""
    order = np.argsort(-score, kind="stable")
    shown = np.flatnonzero(np.append(np.diff(score[order]) != 0, True)) + 1
    return shown / len(score), np.cumsum(~correct[order])[shown - 1] / shown
