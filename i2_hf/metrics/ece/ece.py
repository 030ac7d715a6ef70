"""Expected calibration error, with MSE and MAD, as an `evaluate` module."""

from typing import Any

import datasets
import evaluate

from i2_hf.metrics.figures import calibration_errors


class ECE(evaluate.Metric):
    def _info(self) -> Any:
        # float32 would move a confidence of 0.3 across the edge of its bin.
        number = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="How far confidences are from the share of answers that are right: ECE, MSE and MAD.",
            citation="",
            inputs_description="Confidences as `predictions`, and 1 or 0 as `references`. See README.md.",
            features=datasets.Features({"predictions": number, "references": number}),
        )

    def _compute(self, predictions: list[float], references: list[float], **bins: int) -> dict[str, float]:
        return calibration_errors(predictions, references, **bins)
