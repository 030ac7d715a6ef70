"""Load a saved probe with its tokenizer and its language model."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from i2_hf.backends.loading import find_tokenizer, has_tokenizer, load_language_model, load_tokenizer
from i2_hf.errors import DriftWarning, FormatError, ModelError, NotFoundError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.prompting.prompts import prompted_tokenizer
from i2_hf.runtime.checkpoints import Checkpoint
from i2_hf.sharing.tokenizer import check_tokenizer, tokenizer_checksum
from i2_hf.storage.folder import SavedProbe

Model = TypeVar("Model")
# Options that are about the probe's own repository, and so do not go to its base model.
_PROBE_OPTIONS = (
    *("revision", "subfolder", "variant", "adapter_kwargs", "code_revision"),
    *("config", "name_or_path", "tokenizer", "trust_remote_code"),
)


class ProbeLoader(SavedProbe):
    def __init__(self, name: Any, **options: Any) -> None:
        super().__init__(name, **options)
        self._trusted = bool(options.get("trust_remote_code"))

    def load(self, kind: Callable[[InternalInspectorConfig], Model]) -> Model:
        """The probe as a `kind`, without its language model."""
        config = self.config()
        model: Any = kind(config)
        model.saved_adapter = self.load_weights(model.probe, config)
        model.generation_config, model.seen_rows = self.generation_config(), self.seen_rows()
        if not config.writer:
            model.tokenizer = self.tokenizer(config)
        return cast(Model, model)

    def tokenizer(self, config: InternalInspectorConfig) -> Any:
        """The probe's own tokenizer. If it has none at all, its base model's with the probe's prompt."""
        if not has_tokenizer(self._files, self._access):
            return prompted_tokenizer(self._base_tokenizer(config), config.prompts)
        checksums = getattr(config, "tokenizer_sha256", None) or {}
        files = {name: self._find(name) for name in ("tokenizer_config.json", *checksums)}
        # A folder, if all of them are in it: from the Hub, `transformers` misses a subfolder's templates.
        source = Checkpoint(str(files["tokenizer_config.json"].parent)) if checksums else self._files
        own = None
        try:
            own = load_tokenizer(source, config=config, trust_remote_code=self._trusted, **self._access)
            if changed := [name for name in checksums if tokenizer_checksum(files[name]) != checksums[name]]:
                raise FormatError(f"{changed[0]} has changed since it was saved")
            check_tokenizer(own, config)
        except Exception as error:  # `tokenizers` raises a bare Exception
            if isinstance(error, OSError) and not Path(source.name).is_dir():
                raise
            if own is None or not self._is_base_tokenizer(own, config):
                raise FormatError(
                    f"The tokenizer of the probe {self.name} is damaged: {error}. Copy or download it again."
                ) from error
            warnings.warn(
                f"The base model's tokenizer was saved over that of {self.name}, so `pipeline` and "
                "`AutoTokenizer` leave out the probe's prompt. `save_pretrained` on the probe mends that.",
                DriftWarning,
                stacklevel=4,
            )
            return prompted_tokenizer(own, config.prompts)
        return own

    def language_model(
        self, config: InternalInspectorConfig, other_name: Any, options: dict[str, Any]
    ) -> Any:
        """Load the base model at its saved revision, or the model called `other_name`."""
        record = config.language_model
        assert record is not None  # `check_record` has seen it.
        checkpoint = Checkpoint(str(other_name)) if other_name else Checkpoint.recorded_in(config)
        if checkpoint is None or checkpoint.is_missing:
            if other_name:
                raise NotFoundError(f"No such model folder: {other_name}")
            raise NotFoundError(
                f"The probe {self.name} was made for {checkpoint.name if checkpoint else 'a model in memory'}"
                f"{' with adapters' * record['adapters']}, which cannot be found. Pass its "
                "language model as `base_model=`, or --model."
            )
        remote = not other_name and record.get("remote_code", False)
        if remote and not self._trusted:
            raise ModelError(
                f"The base model {checkpoint.name} runs code of its own. If you trust it, pass "
                "`trust_remote_code=True`, or --trust-remote-code."
            )
        # Trust in the probe alone must not swap the built-in code of its base model for remote code.
        trusted = self._trusted and bool(remote or other_name)
        return load_language_model(checkpoint, trust_remote_code=trusted, **model_options(options))

    def _base_tokenizer(self, config: InternalInspectorConfig) -> Any:
        base = Checkpoint(config.writer) if config.writer else Checkpoint.recorded_in(config)
        return base and find_tokenizer(base, trust_remote_code=self._trusted, **self._access)

    def _is_base_tokenizer(self, own: Any, config: InternalInspectorConfig) -> bool:
        """As after the customary `tokenizer.save_pretrained(folder)`."""
        base = self._base_tokenizer(config) if own.chat_template else None
        return base is not None and (own.chat_template, own.get_vocab()) == (
            base.chat_template,
            base.get_vocab(),
        )


def model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those options of a probe's `from_pretrained` that go to a language model's."""
    passed = {k: v for k, v in options.items() if k not in _PROBE_OPTIONS and not k.startswith("_")}
    # `AutoModelForCausalLM` hands these over inside the config.
    for option in ("_attn_implementation", "_experts_implementation"):
        if value := getattr(options.get("config"), option, None):
            passed.setdefault(option[1:], value)
    return passed


class ProbeTokenizer:
    """What `AutoTokenizer`, and so the pipeline, calls for a probe without tokenizer files."""

    @staticmethod
    def from_pretrained(name: Any, **options: Any) -> Any:
        saved = ProbeLoader(name, **options)
        if (tokenizer := saved.tokenizer(saved.config())) is None:
            raise NotFoundError(f"Neither the probe {name} nor its base model has a tokenizer.")
        return tokenizer
