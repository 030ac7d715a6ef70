"""What the methods share that judge the language model's own answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from i2_hf.collection.dataset import StateDataset
from i2_hf.data.loading import Data
from i2_hf.errors import DataError
from i2_hf.methods.base import Method, Prediction, Splits, held_out
from i2_hf.metrics.scores import Floats
from i2_hf.probe.calibration import apply_scaling, fit_scaling
from i2_hf.probe.record import Scaling
from i2_hf.probe.scorer import EMPTY_SCORE


class Ranker(Method, ABC):
    """A subclass ranks answers in `rank`, and may learn to in `train`. The ranks are then calibrated."""

    saved_attributes: Sequence[str] = ("scaling",)
    scaling: Scaling | None = None

    def learn(self, splits: Splits) -> None:
        splits = {name: rows.without_empty_answers() for name, rows in splits.items()}
        if empty := [name for name, rows in splits.items() if not rows]:
            raise DataError(f"Every answer in the splits {empty} is empty.")
        self.train(splits)
        self.calibrate(held_out(splits))

    def predict(self, data: Data | StateDataset) -> list[Prediction]:
        """An empty answer is wrong, and every method is allowed to know it."""
        rows = self.answered(data)
        written = np.array([bool(row.completion.content) for row in rows.rows])
        confidence, rank = np.zeros(len(rows)), np.full(len(rows), EMPTY_SCORE)
        if written.any():
            rank[written] = self.rank(rows.without_empty_answers())
            confidence[written] = self.confidence(rank[written])
        return [
            Prediction(row.text, float(confidence[index]), row.correct, rank=float(rank[index]))
            for index, row in enumerate(rows.rows)
        ]

    @abstractmethod
    def rank(self, rows: StateDataset) -> Floats:
        """A score for each answer: the higher, the likelier it is right."""

    def train(self, splits: Splits) -> None:
        return

    def calibrate(self, rows: StateDataset) -> None:
        self.scaling = fit_scaling(self.rank(rows), rows.correct)

    def confidence(self, rank: Floats) -> Floats:
        return apply_scaling(self.scaling, rank)


class Unscaled(Ranker):
    """Its rank is the logarithm of a probability, which is given as it is."""

    def calibrate(self, rows: StateDataset) -> None:
        return

    def confidence(self, rank: Floats) -> Floats:
        return np.exp(rank)
