"""The language model's own probabilities, which come free with the answer."""

import numpy as np

from i2_hf.methods.base import Method
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset


class Statistic(Method):
    """One token statistic, Platt-scaled."""

    def __init__(self, model: InternalInspectorForCausalLM, statistic: str) -> None:
        super().__init__(model)
        self.statistic = statistic

    def _rank(self, rows: StateDataset) -> Floats:
        values = np.concatenate([batch.statistic(self.statistic).double() for batch in rows.batches()])
        return -values if self.statistic.startswith("entropy") else values


class RawProbability(Statistic):
    """The answer's probability as it is. It needs no labels."""

    def __init__(self, model: InternalInspectorForCausalLM) -> None:
        super().__init__(model, "logprob_sum")

    def _calibrate(self, rows: StateDataset) -> None:
        return None

    def _confidence(self, rank: Floats) -> Floats:
        return np.exp(rank)
