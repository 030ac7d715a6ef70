"""Expected calibration error, with MSE and MAD, as an `evaluate` module."""

from typing import Any

import datasets
import evaluate

from i2_hf.metrics.scores import ece, mad, mse

_DESCRIPTION = """\
Expected calibration error (ECE): how far confidences are from the share of answers that are right.
Confidences go into equal-width bins, closed on the right, and each bin's gap is weighted by its size.
It comes with the mean squared error and the mean absolute deviation of Lin et al. 2022.
"""
_INPUTS = """
Args:
    predictions: confidences between 0 and 1.
    references: 1 where the answer was right, 0 where it was wrong.
    n_bins: ECE's number of bins, 10 by default.
    mad_bins: MAD's number of bins, 20 by default.
Returns:
    ece: between 0 (calibrated) and 1.
    mse: the Brier score.
    mad: the mean gap over bins of equal mass.
"""


class ECE(evaluate.Metric):
    def _info(self) -> Any:
        # float32 would move a confidence of 0.3 across the edge of its bin.
        number = datasets.Value("float64")
        return evaluate.MetricInfo(
            description=_DESCRIPTION,
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": number, "references": number}),
        )

    def _compute(
        self, predictions: list[float], references: list[float], n_bins: int = 10, mad_bins: int = 20
    ) -> dict[str, float]:
        return {
            "ece": ece(predictions, references, n_bins),
            "mse": mse(predictions, references),
            "mad": mad(predictions, references, mad_bins),
        }
