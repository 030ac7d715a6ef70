"""Confidences that need neither states nor a further pass."""

from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file

from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.base import Splits
from i2_hf.methods.ranker import Ranker, Unscaled
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.no_states import NoStates

_WEIGHTS = "no_states.safetensors"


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


class NoStatesMethod(Ranker):
    """The best that the same labels give from the words and the token statistics."""

    def __init__(self, model: InternalInspectorForCausalLM) -> None:
        super().__init__(model)
        self._regression = NoStates()

    def train(self, splits: Splits) -> None:
        rows = splits["train"].where(lambda row: not row.made_up)
        self._regression.fit(rows.texts, rows.statistics(), rows.correct, rows.groups)

    def rank(self, rows: StateDataset) -> Floats:
        return self._regression.forward(rows.texts, rows.statistics())

    def save_files(self, folder: Path) -> None:
        save_file(self._regression.state_dict(), folder / _WEIGHTS)

    def load_files(self, folder: Path) -> None:
        self._regression.load_state_dict(load_file(folder / _WEIGHTS))
