"""Our probes as methods."""

from pathlib import Path
from typing import Any

from i2_hf.capture.identity import check_match
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import with_states
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.judging import judge, scaling_of
from i2_hf.training.dataset import StateDataset
from i2_hf.training.fitting import train_quietly

_FOLDER = "probe"


class ProbeMethod(Ranker):
    """A probe that is trained and calibrated already, for scoring as it is."""

    def __init__(self, model: InternalInspectorForCausalLM, inspector: InternalInspectorForCausalLM) -> None:
        super().__init__(model)
        self._inspector, self._reads = inspector, inspector._reader.spec

    def _rank(self, rows: StateDataset) -> Floats:
        batches = with_states(self._inspector, rows).batches()
        return judge(self._inspector.probe, self._inspector.config, batches).logit


class TrainedProbe(ProbeMethod):
    """`config` is for `from_base_model`, and `arguments` for the training arguments."""

    def __init__(
        self, model: InternalInspectorForCausalLM, arguments: dict[str, Any] | None = None, **config: Any
    ) -> None:
        self.model, self._arguments, self._config = model, arguments or {}, config
        super().__init__(model, self._new_probe())

    def _new_probe(self) -> InternalInspectorForCausalLM:
        model = self.model
        inspector = type(model).from_base_model(model.language_model, model.tokenizer, **self._config)
        inspector.config.base_model_revision = model.config.base_model_revision
        return inspector

    def _learn(self, splits: Splits) -> dict[str, Any]:
        if self._inspector.config.training:
            self._inspector = self._new_probe()
        readable = {name: with_states(self._inspector, rows) for name, rows in splits.items()}
        train_quietly(self._inspector, readable, **self._arguments)
        return {}

    def _calibrate(self, rows: StateDataset) -> dict[str, Any] | None:
        """The Trainer has done it."""
        return scaling_of(self._inspector.config, "probe")

    def _save_files(self, folder: Path) -> None:
        self._inspector.save_pretrained(folder / _FOLDER)

    def _load_files(self, folder: Path) -> None:
        self._inspector = type(self.model).from_pretrained(folder / _FOLDER, self.model.language_model)


def saved_probe(model: InternalInspectorForCausalLM, inspector: InternalInspectorForCausalLM) -> ProbeMethod:
    config = inspector.config
    if config.training is None:
        raise ValueError("A probe to compare must be trained. Train it first.")
    if inspector.language_model is not model.language_model:
        check_match(config.language_model or {}, config.base_model_name_or_path, model.language_model)
    method = ProbeMethod(model, inspector)
    method._learned = {"scaling": scaling_of(config, "probe")}
    return method
