"""Confidences that come free with the answer."""

import numpy as np

from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.base import Splits
from i2_hf.methods.ranker import Ranker, Unscaled
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM


class Statistic(Ranker):
    """One token statistic, Platt-scaled."""

    def __init__(self, model: InternalInspectorForCausalLM, statistic: str) -> None:
        super().__init__(model)
        self._statistic = statistic

    def rank(self, rows: StateDataset) -> Floats:
        values = rows.statistic(self._statistic)
        return -values if self._statistic.startswith("entropy") else values


class RawProbability(Unscaled, Statistic):
    """The answer's probability as it is, whole or per token."""

    needs_labels = False


class Constant(Unscaled):
    """The training accuracy, for every answer (Lin et al. 2022)."""

    saved_attributes = ("accuracy",)

    def train(self, splits: Splits) -> None:
        self.accuracy = float(splits["train"].correct.mean())

    def rank(self, rows: StateDataset) -> Floats:
        return np.full(len(rows), self.accuracy)

    def confidence(self, rank: Floats) -> Floats:
        return rank
