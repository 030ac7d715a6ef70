"""Read a probe's own files, from its folder or from the Hub. It loads no language model or tokenizer."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor
from transformers import GenerationConfig

from i2_hf.errors import FormatError, NotFoundError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import Probe
from i2_hf.probe.record import FORMAT_VERSION, check_record, migrate
from i2_hf.probe.scorer import Scorer
from i2_hf.runtime.checkpoints import Checkpoint, access_options
from i2_hf.storage.layout import CONFIG, GENERATION, SEEN_ROWS, WEIGHTS


@dataclass(frozen=True)
class SeenRows:
    """Hashes of the questions that a probe was fitted on. They stay out of the Hub."""

    trained: list[str] = field(default_factory=list)  # or that picked the checkpoint
    calibrated: list[str] = field(default_factory=list)

    @cached_property
    def fitted(self) -> set[str]:
        return {*self.trained, *self.calibrated}


class SavedProbe:
    """A probe in a folder or on the Hub."""

    def __init__(self, name: Any, **options: Any) -> None:
        self.name = os.path.expanduser(name)  # noqa: PTH111  # `Path` would tidy "./a/b" into a Hub id.
        looks_local = self.name.startswith((".", "/", "~")) or self.name.count("/") != 1
        if looks_local and not Path(self.name).is_dir():
            raise NotFoundError(f"No such probe folder: {name}")
        self._files = Checkpoint.of(self.name, options)
        self._access = access_options(options)

    def config(self) -> InternalInspectorConfig:
        with self._reading(CONFIG) as file:
            saved = json.loads(file.read_bytes())
            kind = saved.get("model_type")
        if kind != InternalInspectorConfig.model_type:
            raise FormatError(
                f"{self.name} is a {kind} model, not a probe. To make a probe for a language "
                "model, use `from_base_model` or `i2-hf fit --model`."
            )
        InternalInspectorConfig(format_version=saved.get("format_version", FORMAT_VERSION))
        with self._reading(CONFIG):
            saved = migrate(saved)
            check_record(saved)
            return InternalInspectorConfig(**saved, name_or_path=self.name)

    def scorer(self) -> Scorer:
        """For an engine that runs the language model itself."""
        config = self.config()
        probe = Probe(config).float().eval()
        self.load_weights(probe, config)
        return Scorer(probe, config)

    def load_weights(self, probe: Probe, config: InternalInspectorConfig) -> dict[str, Tensor]:
        """Gives back those of a checker's adapter, which the same file holds."""
        with self._reading(WEIGHTS) as file:
            weights = file.read_bytes()
            if hashlib.sha256(weights).hexdigest() != config.weights_sha256:
                raise FormatError(f"its checksum is not the one in {CONFIG}")
            parts: dict[str, dict[str, Tensor]] = {"probe": {}, "adapter": {}}
            for name, tensor in load(weights).items():
                part, _, inner = name.partition(".")
                parts[part][inner] = tensor
            # Format version 1 has no `no-states` rival, which stays unfitted.
            probe.load_state_dict(probe.no_states.state_dict(prefix="no_states.") | parts["probe"])
            return parts["adapter"]

    def generation_config(self) -> GenerationConfig:
        with self._reading(GENERATION) as file:
            return GenerationConfig(**json.loads(file.read_bytes()))

    def seen_rows(self) -> SeenRows:
        if not Path(self.name, self._files.subfolder, SEEN_ROWS).exists():
            return SeenRows()
        with self._reading(SEEN_ROWS) as file:
            saved = json.loads(file.read_bytes())
            return SeenRows(saved["trained"], saved["calibrated"])

    def _find(self, filename: str) -> Path:
        if (file := self._files.find(filename, self._access)) is None:
            raise NotFoundError(
                f"{self.name} is no whole probe: it has no {filename}. Copy or download it again."
            )
        return file

    @contextmanager
    def _reading(self, filename: str) -> Iterator[Path]:
        file = self._find(filename)
        try:
            yield file
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise FormatError(
                f"The probe {self.name} is damaged: cannot read {filename} ({error}). "
                "Copy or download it again."
            ) from error
