"""What the methods share that judge the language model's own answer."""

from abc import abstractmethod
from typing import Any

import numpy as np

from i2_hf.calibration.scaling import apply_scaling, fit_scaling
from i2_hf.data.loading import Data
from i2_hf.methods.base import Method, Prediction, Splits, held_out
from i2_hf.metrics.scores import Floats
from i2_hf.probe.judging import EMPTY_SCORE
from i2_hf.training.dataset import StateDataset
from i2_hf.training.evaluation import answer_rows


class Ranker(Method):
    """A subclass ranks answers in `_rank`, and may learn from the training rows in `_learn`."""

    def _fit(self, splits: Splits) -> None:
        splits = {name: rows.without_empty_answers() for name, rows in splits.items()}
        if empty := [name for name, rows in splits.items() if not rows]:
            raise ValueError(f"Every answer in the splits {empty} is empty.")
        self._learned = self._learn(splits)
        self._learned |= {"scaling": self._calibrate(held_out(splits))}

    def _predict(self, data: Data | StateDataset) -> list[Prediction]:
        """An empty answer is wrong, and every method is allowed to know it."""
        rows = data if isinstance(data, StateDataset) else answer_rows(self.model, data, None, None, None)
        written = np.array([bool(row.completion.content) for row in rows.rows])
        confidence, rank = np.zeros(len(rows)), np.full(len(rows), EMPTY_SCORE)
        if written.any():
            rank[written] = self._rank(rows.without_empty_answers())
            confidence[written] = self._confidence(rank[written])
        return [
            Prediction(row.text, float(confidence[index]), row.correct, _rank=float(rank[index]))
            for index, row in enumerate(rows.rows)
        ]

    @abstractmethod
    def _rank(self, rows: StateDataset) -> Floats:
        """A score for each answer: the higher, the likelier it is right."""

    def _learn(self, splits: Splits) -> dict[str, Any]:
        return {}

    def _calibrate(self, rows: StateDataset) -> dict[str, Any] | None:
        return fit_scaling(self._rank(rows), rows.correct)

    def _confidence(self, rank: Floats) -> Floats:
        return apply_scaling(self._learned["scaling"], rank)


class Unscaled(Ranker):
    """Its rank is the logarithm of a probability, which is given as it is."""

    def _calibrate(self, rows: StateDataset) -> None:
        return None

    def _confidence(self, rank: Floats) -> Floats:
        return np.exp(rank)
