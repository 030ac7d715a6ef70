"""Load a language model and its tokenizer, in a dtype that the hardware is fast at."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

from i2_hf.capture.identity import describe
from i2_hf.capture.layers import check_causal, unwrap

# Options that say how to reach the Hub, and so hold for a probe and for its base model alike.
ACCESS_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")


def open_base_model(
    name_or_model: Any, tokenizer: Any, options: dict[str, Any] | None
) -> tuple[Any, Any, dict[str, Any]]:
    """A language model, its tokenizer if it has one, and the config fields that record it."""
    options = dict(options or {})
    name: str | None
    if isinstance(name_or_model, str | os.PathLike):
        name, options["revision"] = locate(str(name_or_model), **options)
        language_model = load_language_model(name, **options)
    elif options:
        raise ValueError("model_kwargs are for loading a model, and this one is loaded already.")
    else:
        language_model = name_or_model
        check_causal(language_model)
        name = unwrap(language_model).name_or_path or None
        name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(str(tokenizer))
    elif tokenizer is None and name and has_tokenizer(name, **options):
        tokenizer = load_tokenizer(name, **options)
    origin = {
        "base_model_name_or_path": name,
        "base_model_revision": options.get("revision"),
        "language_model": describe(language_model),
    }
    return language_model, tokenizer, origin


def is_movable(language_model: Any) -> bool:
    """A model that is quantised or spread by a `device_map` stays where it was loaded."""
    devices = set(getattr(language_model, "hf_device_map", {}).values())
    spread = len(devices) > 1 or "disk" in devices
    return not (spread or getattr(language_model, "is_quantized", False))


def load_language_model(name: str, **options: Any) -> Any:
    dtype = options.pop("torch_dtype", None)
    if (dtype := options.pop("dtype", None) or dtype) in (None, "auto"):
        dtype = fastest_dtype()
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **options)


def load_tokenizer(name: str, **options: Any) -> Any:
    wanted = (*ACCESS_OPTIONS, "revision", "subfolder", "trust_remote_code", "config")
    return AutoTokenizer.from_pretrained(name, **{k: options[k] for k in wanted if k in options})


def has_tokenizer(name: str, **options: Any) -> bool:
    """Without its files, `AutoTokenizer` would build an empty tokenizer rather than fail."""
    return any(_find_file(name, file, options) for file in _TOKENIZER_FILES)


def _find_file(name: str, file: str, options: dict[str, Any]) -> str | None:
    wanted = {k: options[k] for k in (*ACCESS_OPTIONS, "revision", "subfolder") if k in options}
    try:
        return str(cached_file(name, file, **wanted))
    except OSError:
        return None


def locate(name: str, **options: Any) -> tuple[str, str | None]:
    """A name that finds this model again from any folder, and the commit that it points to."""
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise FileNotFoundError(f"No such model folder: {name}")
    wanted = {k: options[k] for k in (*ACCESS_OPTIONS, "revision", "subfolder") if k in options}
    config = AutoConfig.from_pretrained(
        name, trust_remote_code=options.get("trust_remote_code", False), **wanted
    )
    if config.model_type == "internal_inspector":
        raise ValueError(f"{name} is a probe already. Load it with `from_pretrained`, or --probe.")
    if config.is_encoder_decoder:
        raise ValueError(
            f"Cannot attach a probe to {name}: it is an encoder-decoder model, and a decoder-only "
            "one is needed."
        )
    if Path(name).is_dir():
        return str(Path(name).resolve()), None
    commit = re.search(r"snapshots[/\\]([0-9a-f]{40})", _find_file(name, "config.json", options) or "")
    return name, commit[1] if commit else options.get("revision")


def fastest_dtype() -> Any:
    """The checkpoint's own dtype where half precision is fast, and one that is where it is not."""
    if torch.cuda.is_available():
        return "auto" if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if torch.accelerator.is_available():
        return "auto"
    # Without these instructions, bfloat16 products are about six times slower than float32.
    has_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "auto" if has_bf16 else torch.float32
