"""Probes as methods: ours, and SAPLMA."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from i2_hf.backends.identity import check_match
from i2_hf.collection.answering import answer_rows
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import LONG_ANSWER, Example
from i2_hf.errors import DataError, SettingError
from i2_hf.features.trace import FeatureSpec
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import with_states
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM, read_sentences
from i2_hf.probe.configuration import InternalInspectorConfig, with_preset
from i2_hf.probe.encoders import register_encoder
from i2_hf.training.fitting import train_quietly

_FOLDER = "probe"


class ProbeMethod(Ranker):
    """A probe that is trained and calibrated already, for scoring as it is."""

    inspector: InternalInspectorForCausalLM

    def states_needed(self) -> FeatureSpec | None:
        return None if self.inspector.checker else self.inspector.reader.spec

    def answered(self, data: Any, **reading: Any) -> StateDataset:
        if isinstance(data, StateDataset) or not self.inspector.config.sentences:
            return super().answered(data, **reading)
        return answer_rows(self.inspector, self._load(data, **reading))

    def rank(self, rows: StateDataset) -> Floats:
        return self.inspector.scorer.score(with_states(self.inspector, rows).pooled()).logit

    def calibrate(self, rows: StateDataset) -> None:
        """The Trainer has done it."""
        self.scaling = self.inspector.scorer.scaling("probe")


class TrainedProbe(ProbeMethod):
    """`config` is for `from_base_model`, and `arguments` for the training arguments."""

    def __init__(
        self, model: InternalInspectorForCausalLM, arguments: dict[str, Any] | None = None, **config: Any
    ) -> None:
        super().__init__(model)
        self._arguments, self._settings = arguments or {}, with_preset(**config)
        InternalInspectorConfig(**self._settings)

    @cached_property
    def inspector(self) -> InternalInspectorForCausalLM:  # type: ignore[override]
        """Built on first use, as a method that is loaded brings its own."""
        model = self.model
        return type(model).from_base_model(model.language_model, model.tokenizer, **self._settings)

    def check_data(self, examples: Sequence[Example]) -> None:
        if (
            any(example.task == LONG_ANSWER for example in examples)
            and not self.inspector.reader.spec.reads_answer
        ):
            raise DataError("A probe that reads only the prompt cannot judge the sentences of long answers.")

    def train(self, splits: Splits) -> None:
        if self.inspector.config.training:
            del self.inspector
        if splits["train"].needs_parts:
            read_sentences(self.inspector)
        readable = {name: with_states(self.inspector, rows) for name, rows in splits.items()}
        train_quietly(self.inspector, readable, **self._arguments)

    def save_files(self, folder: Path) -> None:
        self.inspector.save_pretrained(folder / _FOLDER)

    def load_files(self, folder: Path) -> None:
        self.inspector = type(self.model).from_pretrained(folder / _FOLDER, self.model.language_model)


def saved_probe(model: InternalInspectorForCausalLM, inspector: InternalInspectorForCausalLM) -> ProbeMethod:
    config = inspector.config
    if config.training is None:
        raise SettingError("A probe to compare must be trained. Train it first.")
    if not inspector.checker and inspector.language_model is not model.language_model:
        check_match(config.language_model, config.base_model_name_or_path, model.language_model)
    method = ProbeMethod(model)
    method.inspector, method.scaling, method.fitted = inspector, inspector.scorer.scaling("probe"), True
    return method


def saplma(
    model: InternalInspectorForCausalLM, depth: float, arguments: dict[str, Any] | None = None
) -> TrainedProbe:
    """An MLP on one layer's state at the answer's last token (Azaria and Mitchell 2023).

    It gets what our probe gets: standardised inputs, its best epoch, and calibration.
    """
    layers = model.config.language_model["num_hidden_layers"]
    return TrainedProbe(
        model,
        {"learning_rate": 1e-4} | (arguments or {}),
        encoder="saplma",
        layers=min(int(depth * layers), layers - 1),
        positions="answer_last",
        state_types="residual",
        token_statistics=False,
        contrastive_weight=0,
    )


def _saplma_encoder(config: InternalInspectorConfig) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(config.state_shape[-1], 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
    )


register_encoder("saplma", _saplma_encoder)
