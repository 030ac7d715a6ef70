"""Every reported figure, on many resamples at once. A resample is a count for each row."""

import numpy as np
from numpy.typing import ArrayLike

from i2_hf.errors import SettingError
from i2_hf.metrics.result_types import Figure
from i2_hf.metrics.scores import ECE_BINS, HIGH_CONFIDENCE, Bools, Floats, bin_numbers, checked, numbered

MAD_BINS = 20


def calibration_errors(
    confidence: ArrayLike, correct: ArrayLike, n_bins: int = ECE_BINS, mad_bins: int = MAD_BINS
) -> dict[str, float]:
    """The expected calibration error, and the MSE and MAD of Lin et al. 2022."""
    confidences, labels = checked(confidence, correct)
    if bad := [count for count in (n_bins, mad_bins) if count < 1 or count != int(count)]:
        raise SettingError(f"The number of bins must be a whole number of at least 1, got {bad[0]}.")
    figures = Figures(confidences, confidences, labels, None, n_bins, mad_bins)
    found = figures(np.ones((1, len(labels))))
    return {"ece": found["ece"].item(), "mse": found["brier"].item(), "mad": found["mad"].item()}


class Figures:
    """It sorts the rows once, so that a resample takes linear time.

    Rows that share a value of `within` are also ranked among themselves, and must share their counts.
    """

    def __init__(
        self,
        confidence: Floats,
        rank: Floats,
        correct: Bools,
        within: ArrayLike | None = None,
        ece_bins: int = ECE_BINS,
        mad_bins: int = MAD_BINS,
    ) -> None:
        self.confidence, self.correct, self.mad_bins = confidence, correct, mad_bins
        self.by_rank, self.by_confidence = _Sums(rank), _Sums(confidence)
        self.by_bin = _Sums(bin_numbers(confidence, ece_bins))
        self.within = None if within is None else _aurocs_within(rank, correct, within)

    @np.errstate(invalid="ignore")
    def __call__(self, counts: Floats) -> dict[Figure, Floats]:
        """`counts` is (resamples, rows). A figure is NaN where a resample lacks the rows that it needs."""
        confidence, correct = self.confidence, self.correct
        size = counts.sum(1)
        wrong = counts * ~correct
        gaps = counts * (confidence - correct)
        doubted = confidence <= 0.5
        ranked = self.by_rank(counts * correct), self.by_rank(wrong)
        found: dict[Figure, Floats] = {
            "auroc": _auroc(*ranked),
            "ece": np.abs(self.by_bin(gaps)).sum(1) / size,
            "accuracy": counts @ (doubted != correct) / size,
            "brier": gaps @ (confidence - correct) / size,
            "mad": np.array(list(map(self._mad, self.by_confidence(counts), self.by_confidence(gaps)))),
            "confident_errors": wrong @ (confidence > HIGH_CONFIDENCE) / wrong.sum(1),
            "auc_pr": _average_precision(*ranked),
            "f1": 2 * (wrong @ doubted) / (wrong.sum(1) + counts @ doubted),
        }
        if self.within is not None and len(rows := np.flatnonzero(~np.isnan(self.within))):
            found["auroc_within"] = counts[:, rows] @ self.within[rows] / counts[:, rows].sum(1)
        return found

    def _mad(self, counts: Floats, gaps: Floats) -> float:
        means = equal_mass_means(counts, gaps, self.mad_bins)
        return float(np.abs(means).mean()) if means.size else np.nan


class _Sums:
    """(resamples, rows) -> (resamples, distinct keys), the lowest key first."""

    def __init__(self, keys: np.ndarray) -> None:
        self.order = np.argsort(keys, kind="stable")
        self.starts = np.unique(keys[self.order], return_index=True)[1]

    def __call__(self, values: Floats) -> Floats:
        ordered = values.take(self.order, axis=1)
        tied = len(self.starts) < len(self.order)
        return np.add.reduceat(ordered, self.starts, axis=1) if tied else ordered


def _auroc(right: Floats, wrong: Floats) -> Floats:
    """The chance that a right answer outranks a wrong one. A tie counts half."""
    outranked = wrong.cumsum(1) - wrong / 2
    shares: Floats = (right * outranked).sum(1) / (right.sum(1) * wrong.sum(1))
    return shares


def _average_precision(right: Floats, wrong: Floats) -> Floats:
    precision = wrong.cumsum(1) / (right + wrong).cumsum(1).clip(min=1)
    shares: Floats = (wrong * precision).sum(1) / wrong.sum(1)
    return shares


def _aurocs_within(rank: Floats, correct: Bools, within: ArrayLike) -> Floats:
    """On the first row of each set that has both right and wrong rows, its AUROC. Elsewhere NaN."""
    sets, aurocs = numbered(within), np.full(len(rank), np.nan)
    for rows in np.split(np.argsort(sets, kind="stable"), np.bincount(sets).cumsum()[:-1]):
        if len(rows) > 1 and 0 < correct[rows].sum() < len(rows):
            by_rank, right = _Sums(rank[rows]), correct[None, rows].astype(float)
            aurocs[rows[0]] = _auroc(by_rank(right), by_rank(1 - right))[0]
    return aurocs


def equal_mass_means(counts: Floats, sums: Floats, n_bins: int) -> Floats:
    """The mean in each bin of equal mass, from the count and the sum at each confidence, the lowest first.

    Rows of one confidence share their sum, so that their order has no say.
    """
    rows, total = (np.append(0, values.cumsum()) for values in (counts, sums))
    edges = np.unique(np.arange(n_bins + 1) * rows[-1] // n_bins)
    return np.asarray(np.diff(np.interp(edges, rows, total)) / np.diff(edges))
