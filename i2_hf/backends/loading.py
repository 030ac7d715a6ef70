"""Load a language model and its tokenizer, in a dtype that the hardware is fast at."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)
from transformers.utils import is_peft_available

from i2_hf.backends.identity import describe, difference, is_saved_in
from i2_hf.backends.taps import check_causal, unwrap
from i2_hf.errors import MissingExtraError, ModelError, NotFoundError, SettingError
from i2_hf.runtime.checkpoints import (
    ACCESS_OPTIONS,
    LOCATION_OPTIONS,
    Checkpoint,
    access_options,
    checkpoints_on_disk,
    http_status,
)
from i2_hf.runtime.model_record import ENCODER_TYPE, ModelRecord

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")
# `transformers` forgets a model's revision, subfolder and adapter. These are of the models loaded here.
_LOADED: WeakKeyDictionary[Any, tuple[Checkpoint, ModelRecord]] = WeakKeyDictionary()


def open_base_model(
    name_or_model: Any, tokenizer: Any, options: dict[str, Any] | None
) -> tuple[Any, Any, dict[str, Any]]:
    """A language model, its tokenizer if it has one, and the config fields that record it."""
    options = options or {}
    if isinstance(name_or_model, str | os.PathLike):
        others = {key: value for key, value in options.items() if key not in LOCATION_OPTIONS}
        language_model = load_language_model(Checkpoint.of(str(name_or_model), options), **others)
    elif options:
        raise SettingError("model_kwargs are for loading a model, and this one is loaded already.")
    else:
        language_model = name_or_model
        if not is_encoder(language_model):
            check_causal(language_model)
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(Checkpoint(str(tokenizer)), **options)
    elif tokenizer is None:
        tokenizer = tokenizer_of(language_model, options)
    return language_model, tokenizer, _config_fields(_checkpoint_of(language_model), language_model)


def tokenizer_of(language_model: Any, options: dict[str, Any]) -> Any:
    """The one that was saved with a loaded model, or None."""
    checkpoint, name = _checkpoint_of(language_model), unwrap(language_model).name_or_path
    return find_tokenizer(checkpoint or Checkpoint(name), **options) if checkpoint or name else None


def is_encoder(name_or_model: Any, options: dict[str, Any] | None = None) -> bool:
    """Whether it is a model that can only check claims."""
    if not isinstance(name_or_model, str | os.PathLike):
        return getattr(getattr(name_or_model, "config", None), "model_type", None) == ENCODER_TYPE
    file = Checkpoint(str(name_or_model)).find("config.json", access_options(options or {}))
    return file is not None and json.loads(file.read_bytes()).get("model_type") == ENCODER_TYPE


def origin_of(language_model: Any, config: Any) -> dict[str, Any]:
    """The fields of a probe's `config` that change, now that it has been fitted on `language_model`."""
    checkpoint = _checkpoint_of(language_model)
    # Only a probe that was loaded can have been put on another model.
    may_have_moved = checkpoint is not None and config.name_or_path
    if not may_have_moved and not difference(config.language_model, language_model):
        return {"language_model": describe(language_model)}
    return _config_fields(checkpoint, language_model)


def _config_fields(checkpoint: Checkpoint | None, language_model: Any) -> dict[str, Any]:
    location = checkpoint.location if checkpoint else {}
    return {
        "base_model_name_or_path": checkpoint and checkpoint.name,
        "base_model_revision": location.pop("revision", None),
        "base_model_kwargs": location or None,
        "language_model": describe(language_model),
    }


def _checkpoint_of(language_model: Any) -> Checkpoint | None:
    """What loads this model again. None for one that was built, tuned or given adapters in memory."""
    model = unwrap(language_model)
    if model in _LOADED:
        checkpoint, record = _LOADED[model]
        return None if difference(record, model) else checkpoint
    name, record = model.name_or_path, describe(model)
    if not name or record["adapters"]:
        return None
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    contradicted = False
    for checkpoint, folder in checkpoints_on_disk(name):
        if same := is_saved_in(record, folder):
            return checkpoint
        contradicted |= same is False
    return None if contradicted else Checkpoint(name)


def is_movable(language_model: Any) -> bool:
    """A model that is quantised or spread by a `device_map` stays where it was loaded."""
    devices = set(getattr(language_model, "hf_device_map", {}).values())
    spread = len(devices) > 1 or "disk" in devices
    return not (spread or getattr(language_model, "is_quantized", False))


def load_language_model(checkpoint: Checkpoint, **options: Any) -> Any:
    """`options` are for `from_pretrained`. The checkpoint may be an adapter's."""
    if checkpoint.is_missing:
        raise NotFoundError(f"No such model folder: {checkpoint.name}")
    access = access_options(options)
    # `AutoModelForCausalLM` would look for an adapter's revision and subfolder in its base model too.
    if base := checkpoint.adapter_base(access):
        if not is_peft_available():
            raise MissingExtraError(f"{checkpoint.name} is an adapter, which needs peft: pip install peft")
        checkpoint, model = (
            checkpoint.pinned("adapter_config.json", access),
            load_language_model(base, **options),
        )
        source = checkpoint.flattened()
        model.load_adapter(source.name, download_kwargs=source.location | access)
    else:
        checkpoint = checkpoint.pinned(checkpoint.gguf_file or "config.json", access)
        model = _load_model(checkpoint.flattened(), {"trust_remote_code": False} | options)
    _LOADED[model] = checkpoint, describe(model)
    return model


def _load_model(source: Checkpoint, options: dict[str, Any]) -> Any:
    location = {key: value for key, value in source.location.items() if key != "variant"}
    config = options.get("config") or AutoConfig.from_pretrained(
        source.name, trust_remote_code=options["trust_remote_code"], **location, **access_options(options)
    )
    if config.model_type == "internal_inspector":
        raise ModelError(f"{source.name} is a probe already. Load it with `from_pretrained`, or --probe.")
    if config.is_encoder_decoder:
        raise ModelError(
            f"Cannot attach a probe to {source.name}: it is an encoder-decoder model, and a decoder-only "
            "one is needed."
        )
    if (dtype := options.pop("dtype", None)) in (None, "auto"):
        # The pipeline asks for "auto", and moves the model to an accelerator once it is loaded.
        placed = dtype == "auto" or options.get("quantization_config")
        dtype = fastest_dtype(_device_type(options.get("device_map"), "auto" if placed else None))
        if dtype == "auto" and config.model_type == ENCODER_TYPE:  # These are published in float32.
            dtype = torch.bfloat16
    # A model that also sees images writes text like any other.
    sees = (
        type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    )
    auto: Any = AutoModelForImageTextToText if sees else AutoModelForCausalLM
    if config.model_type == ENCODER_TYPE:
        classifies = "Classification" in str(config.architectures)
        auto = AutoModelForSequenceClassification if classifies else AutoModel
    return auto.from_pretrained(source.name, dtype=dtype, **source.location, **options)


def find_tokenizer(checkpoint: Checkpoint, **options: Any) -> Any:
    """The one beside the model, at the top of its repository, or of an adapter's base model; or None."""
    access = access_options(options)
    try:
        for place in dict.fromkeys([checkpoint, replace(checkpoint, subfolder="")]):
            if place.gguf_file or has_tokenizer(place, access):
                _check_template_is_served(place, access)
                return load_tokenizer(place, **options)
    except OSError as error:
        cause = error.__cause__  # A loaded model may bear any name, also one that is no repository's.
        if isinstance(cause, RepositoryNotFoundError) and not isinstance(cause, GatedRepoError):
            return None
        raise
    base = None if checkpoint.is_missing else checkpoint.adapter_base(access)
    return base and find_tokenizer(base, **options)


def _check_template_is_served(checkpoint: Checkpoint, access: Mapping[str, Any]) -> None:
    """`AutoTokenizer` takes a failing Hub to mean that there is no chat template."""
    try:
        checkpoint.find("chat_template.jinja", access)
    except OSError as error:
        # With no network at all, the cached files serve.
        if (status := http_status(error)) and (status >= 500 or status == 429):
            raise


def has_tokenizer(checkpoint: Checkpoint, access: Mapping[str, Any]) -> bool:
    """Without its files, `AutoTokenizer` would build an empty tokenizer rather than fail."""
    return any(checkpoint.find(file, access) for file in _TOKENIZER_FILES)


def load_tokenizer(checkpoint: Checkpoint, **options: Any) -> Any:
    source = replace(checkpoint, variant=None).flattened()
    own = {key: options[key] for key in (*ACCESS_OPTIONS, "trust_remote_code", "config") if key in options}
    return AutoTokenizer.from_pretrained(source.name, **source.location, **{"trust_remote_code": False} | own)


def _device_type(device_map: Any, default: str | None) -> str:
    """Of the device that a model will run on. An accelerator counts before the CPU."""
    if device_map is None:
        device_map = default or torch.get_default_device()
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    on_cpu = all(str(place).startswith(("cpu", "disk")) for place in places)
    if on_cpu or not torch.accelerator.is_available():
        return "cpu"
    return "cuda" if torch.cuda.is_available() else "accelerator"


def fastest_dtype(device_type: str) -> Any:
    """The checkpoint's own dtype where half precision is fast, and one that is where it is not."""
    if device_type == "cuda":
        return "auto" if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without these instructions, a CPU's bfloat16 products are about six times slower than float32.
    has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()  # noqa: SLF001
    return "auto" if has_bf16 or device_type != "cpu" else torch.float32
