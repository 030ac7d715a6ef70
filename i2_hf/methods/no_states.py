"""The best that the same labels give without any states: from the words and the token statistics."""

from pathlib import Path

from safetensors.torch import load_file, save_file

from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.base import Splits
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.no_states import NoStates

_WEIGHTS = "no_states.safetensors"


class NoStatesMethod(Ranker):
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
