"""A probe's folder: what is in it, and how it is written and read."""

import copy
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors.torch import load, save
from transformers import GenerationConfig
from transformers.utils import cached_file

from i2_hf.asking import prompted_tokenizer
from i2_hf.capture.loading import ACCESS_OPTIONS, has_tokenizer, load_language_model, load_tokenizer
from i2_hf.configuration import FORMAT_VERSION, InternalInspectorConfig
from i2_hf.files import replacing
from i2_hf.probe.network import Probe

CONFIG, WEIGHTS, GENERATION = "config.json", "model.safetensors", "generation_config.json"
SEEN_ROWS = "seen_rows.json"
# Lets `trust_remote_code=True` stand in for `import i2_hf`. It holds no code of its own.
_LOADER = "auto_i2_hf"
_AUTO_MAP = {
    "AutoConfig": f"{_LOADER}.InternalInspectorConfig",
    "AutoModelForCausalLM": f"{_LOADER}.InternalInspectorForCausalLM",
}
# Options that say where a probe is. Its base model has its own.
_LOCATION_OPTIONS = ("revision", "subfolder")
_PROBE_OPTIONS = (
    *_LOCATION_OPTIONS,
    "adapter_kwargs",
    "code_revision",
    "config",
    "name_or_path",
    "tokenizer",
    "trust_remote_code",
)


@dataclass(frozen=True)
class SeenRows:
    """Hashes of the questions that a probe was fitted on. They stay out of the Hub."""

    trained: list[str] = field(default_factory=list)  # or that picked the checkpoint
    calibrated: list[str] = field(default_factory=list)

    @property
    def fitted(self) -> set[str]:
        return {*self.trained, *self.calibrated}


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files then replace their namesakes in `folder`."""
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file, and a probe needs a folder.")
    with tempfile.TemporaryDirectory() as staging:
        yield Path(staging)
        # The config names the weights' checksum and goes last: a half-saved probe never loads.
        files = sorted(Path(staging).rglob("*.*"), key=lambda file: file.name == CONFIG)
        name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
        with FileLock(Path(tempfile.gettempdir(), f"i2-hf-{name}.lock")):
            _copy_all_then_rename(files, Path(staging), folder)


def _copy_all_then_rename(files: list[Path], staging: Path, folder: Path) -> None:
    """A full disk fails the copies, before any file of an earlier probe has been touched."""
    with ExitStack() as renames:
        for file in reversed(files):
            shutil.copyfile(file, renames.enter_context(replacing(folder / file.relative_to(staging))))


def write_probe(folder: Path, model: Any) -> None:
    """The files that make a probe, and that may be published."""
    tensors = {f"probe.{name}": t.cpu().contiguous() for name, t in model.probe.state_dict().items()}
    weights = save(tensors, metadata={"format": "pt"})
    (folder / WEIGHTS).write_bytes(weights)

    config = copy.deepcopy(model.config)
    config.architectures, config.auto_map = [type(model).__name__], _AUTO_MAP
    config.weights_sha256, config.dtype = hashlib.sha256(weights).hexdigest(), None
    vars(config).pop("use_cache", None)  # The Trainer sets it on any model's config.
    config.to_json_file(folder / CONFIG)
    model.generation_config.to_json_file(folder / GENERATION)
    (folder / f"{_LOADER}.py").write_text(
        "from i2_hf import InternalInspectorConfig, InternalInspectorForCausalLM  # noqa: F401\n"
    )
    if model.tokenizer is not None:
        model.tokenizer.save_pretrained(folder)


def write_seen_rows(folder: Path, seen: SeenRows) -> None:
    (folder / SEEN_ROWS).write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(seen)}))


class SavedProbe:
    """A probe in a folder or on the Hub. Reading it loads no language model."""

    def __init__(self, name: Any, **options: Any) -> None:
        self.name = str(name)
        wanted = (*ACCESS_OPTIONS, *_LOCATION_OPTIONS)
        self.options = {key: options[key] for key in wanted if options.get(key) is not None}
        looks_local = self.name.startswith((".", "/", "~")) or self.name.count("/") != 1
        if looks_local and not Path(name).is_dir():
            raise FileNotFoundError(f"No such probe folder: {name}")

    def config(self) -> InternalInspectorConfig:
        with self._reading(CONFIG) as file:
            saved = json.loads(file.read_bytes())
            kind = saved.get("model_type")
        if kind != InternalInspectorConfig.model_type:
            raise ValueError(
                f"{self.name} is a {kind} model, not a probe. To make a probe for a language "
                "model, use `from_base_model` or `i2-hf fit --model`."
            )
        InternalInspectorConfig(format_version=saved.get("format_version", FORMAT_VERSION))
        with self._reading(CONFIG):
            config = InternalInspectorConfig(**saved, name_or_path=self.name)
            _ = config.state_shape, saved["format_version"], saved["weights_sha256"]
        return config

    def load_weights(self, probe: Probe, config: InternalInspectorConfig) -> None:
        with self._reading(WEIGHTS) as file:
            weights = file.read_bytes()
            if hashlib.sha256(weights).hexdigest() != config.weights_sha256:
                raise ValueError(f"its checksum is not the one in {CONFIG}")
            probe.load_state_dict({k.removeprefix("probe."): t for k, t in load(weights).items()})

    def generation_config(self) -> GenerationConfig:
        with self._reading(GENERATION) as file:
            return GenerationConfig(**json.loads(file.read_bytes()))

    def seen_rows(self) -> SeenRows:
        if not Path(self.name, self.options.get("subfolder", ""), SEEN_ROWS).exists():
            return SeenRows()
        with self._reading(SEEN_ROWS) as file:
            saved = json.loads(file.read_bytes())
            return SeenRows(saved["trained"], saved["calibrated"])

    def tokenizer(self, config: InternalInspectorConfig) -> Any:
        """The probe's own tokenizer, or else its base model's with the probe's prompt."""
        if has_tokenizer(self.name, **self.options):
            try:
                return load_tokenizer(self.name, config=config, **self.options)
            except Exception as error:  # `tokenizers` raises a bare Exception
                raise ValueError(f"The tokenizer of the probe {self.name} is damaged: {error}") from error
        base = config.base_model_name_or_path
        options = {k: v for k, v in self.options.items() if k in ACCESS_OPTIONS}
        options["revision"] = config.base_model_revision
        if base is None or not has_tokenizer(base, **options):
            return None
        return prompted_tokenizer(load_tokenizer(base, **options), config)

    def language_model(
        self, config: InternalInspectorConfig, other_name: Any, options: dict[str, Any]
    ) -> Any:
        """Load the base model at its saved revision, or the model called `other_name`."""
        name = other_name or config.base_model_name_or_path
        if name is None or (Path(name).is_absolute() and not Path(name).is_dir()):
            raise FileNotFoundError(
                f"The probe {self.name} was made for {name or 'a model in memory'}, which cannot be "
                "found. Pass its language model as `base_model=`."
            )
        own = {k: v for k, v in options.items() if k not in _PROBE_OPTIONS and not k.startswith("_")}
        # `AutoModelForCausalLM` hands these over inside the config.
        for option in ("_attn_implementation", "_experts_implementation"):
            if value := getattr(options.get("config"), option, None):
                own.setdefault(option[1:], value)
        revision = None if other_name else config.base_model_revision
        return load_language_model(str(name), revision=revision, **own)

    @contextmanager
    def _reading(self, filename: str) -> Iterator[Path]:
        local = Path(self.name, self.options.get("subfolder", ""), filename)
        if Path(self.name).is_dir() and not local.is_file():
            raise FileNotFoundError(f"{self.name} is no whole probe: it has no {filename}.")
        file = Path(cached_file(self.name, filename, **self.options))
        try:
            yield file
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise ValueError(
                f"The probe {self.name} is damaged: cannot read {filename} ({error}). "
                "Copy or download it again."
            ) from error


class ProbeTokenizer:
    """What `AutoTokenizer`, and so the pipeline, calls for a probe without tokenizer files."""

    @staticmethod
    def from_pretrained(name: Any, **options: Any) -> Any:
        saved = SavedProbe(name, **options)
        if (tokenizer := saved.tokenizer(saved.config())) is None:
            raise FileNotFoundError(f"Neither the probe {name} nor its base model has a tokenizer.")
        return tokenizer
