"""Our probes as methods."""

from pathlib import Path
from typing import Any

from i2_hf.capture.identity import check_match
from i2_hf.methods.base import Method, Splits
from i2_hf.methods.passes import with_states
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.judging import judge, scaling_of
from i2_hf.training.dataset import StateDataset
from i2_hf.training.fitting import train_quietly

_FOLDER = "probe"


class TrainedProbe(Method):
    """`config` is for `from_base_model`, and `arguments` for the training arguments."""

    def __init__(
        self, model: InternalInspectorForCausalLM, arguments: dict[str, Any] | None = None, **config: Any
    ) -> None:
        super().__init__(model)
        self.arguments, self.config = arguments or {}, config
        self.inspector = self._new_probe()
        self.reads = self.inspector._reader.spec

    def _new_probe(self) -> InternalInspectorForCausalLM:
        model = self.model
        inspector = type(model).from_base_model(model.language_model, model.tokenizer, **self.config)
        inspector.config.base_model_revision = model.config.base_model_revision
        return inspector

    def _learn(self, splits: Splits) -> dict[str, Any]:
        if self.inspector.config.training:
            self.inspector = self._new_probe()
        readable = {name: with_states(self.inspector, rows) for name, rows in splits.items()}
        train_quietly(self.inspector, readable, **self.arguments)
        return {}

    def _calibrate(self, rows: StateDataset) -> dict[str, Any] | None:
        """The Trainer has done it."""
        return scaling_of(self.inspector.config, "probe")

    def _rank(self, rows: StateDataset) -> Floats:
        batches = with_states(self.inspector, rows).batches()
        return judge(self.inspector.probe, self.inspector.config, batches).logit

    def _save_weights(self, folder: Path) -> None:
        self.inspector.save_pretrained(folder / _FOLDER)

    def _load_weights(self, folder: Path) -> None:
        self.inspector = type(self.model).from_pretrained(folder / _FOLDER, self.model.language_model)


def saved_probe(model: InternalInspectorForCausalLM, inspector: InternalInspectorForCausalLM) -> Method:
    """A probe that is trained and calibrated already, for scoring as it is."""
    if inspector.config.training is None:
        raise ValueError("A probe to compare must be trained. Train it first.")
    check_match(
        inspector.config.language_model or {}, inspector.config.base_model_name_or_path, model.language_model
    )
    method = TrainedProbe(model)
    method.reads = inspector._reader.spec
    method.inspector, method.learned = inspector, {"scaling": scaling_of(inspector.config, "probe")}
    return method
