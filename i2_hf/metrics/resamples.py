"""Every reported figure, on many resamples at once. A resample is a count for each row."""

import numpy as np

from i2_hf.metrics.scores import ECE_BINS, HIGH_CONFIDENCE, MAD_BINS, Bools, Floats, bin_numbers


@np.errstate(invalid="ignore")
def figures(confidence: Floats, rank: Floats, correct: Bools, counts: Floats) -> dict[str, Floats]:
    """`counts` is (resamples, rows). A figure is NaN where a resample lacks the rows that it needs."""
    right, wrong, gaps = counts * correct, counts * ~correct, counts * (confidence - correct)
    size = counts.sum(1)
    return {
        "auroc": _auroc(_summed_by(rank, right), _summed_by(rank, wrong)),
        "ece": np.abs(_summed_by(bin_numbers(confidence, ECE_BINS), gaps)).sum(1) / size,
        "accuracy": counts @ ((confidence > 0.5) == correct) / size,
        "brier": gaps @ (confidence - correct) / size,
        "mad": np.array(list(map(_mad, _summed_by(confidence, counts), _summed_by(confidence, gaps)))),
        "confident_errors": wrong @ (confidence > HIGH_CONFIDENCE) / wrong.sum(1),
    }


def _summed_by(keys: np.ndarray, values: Floats) -> Floats:
    """(resamples, distinct keys), the lowest key first."""
    order = np.argsort(keys)
    return np.add.reduceat(values[:, order], np.unique(keys[order], return_index=True)[1], axis=1)


def _auroc(right: Floats, wrong: Floats) -> Floats:
    """The chance that a right answer outranks a wrong one. A tie counts half."""
    outranked = wrong.cumsum(1) - wrong / 2
    shares: Floats = (right * outranked).sum(1) / (right.sum(1) * wrong.sum(1))
    return shares


def _mad(counts: Floats, gaps: Floats) -> float:
    """Rows of one confidence share their gap, so its running sum is linear across them."""
    rows, gap = (np.append(0, values[counts > 0].cumsum()) for values in (counts, gaps))
    edges = np.unique(np.arange(MAD_BINS + 1) * rows[-1] // MAD_BINS)
    means = np.diff(np.interp(edges, rows, gap)) / np.diff(edges)
    return float(np.abs(means).mean()) if means.size else np.nan
