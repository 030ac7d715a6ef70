"""Tell one language model from another."""

import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import torch
from accelerate.utils import align_module_device
from safetensors import safe_open
from torch import Tensor

from i2_hf.backends.taps import unwrap
from i2_hf.errors import DriftWarning, ModelError
from i2_hf.runtime.model_record import ModelRecord

_SHAPE: Final = ("num_hidden_layers", "hidden_size")
_FINGERPRINT_TENSORS, _FINGERPRINT_VALUES = 12, 6


def describe(language_model: Any) -> ModelRecord:
    model = unwrap(language_model)
    config = model.config.get_text_config()
    samples = {name: x for name, x in _samples(model, _FINGERPRINT_VALUES) if x.is_floating_point()}
    names = list(samples)
    spread = torch.linspace(0, len(names) - 1, _FINGERPRINT_TENSORS).long().tolist()
    return {
        "model_type": config.model_type,
        "vocab_size": config.vocab_size,
        "num_hidden_layers": config.num_hidden_layers,
        "hidden_size": config.hidden_size,
        "quantization": _quantization(model),
        "adapters": _has_adapters(model),
        "fingerprint": {names[i]: [float(f"{x:.4g}") for x in samples[names[i]]] for i in spread},
        "remote_code": type(model).__module__.startswith("transformers_modules"),
    }


def check_match(recorded: ModelRecord, name: str | None, language_model: Any) -> bool:
    """Whether it is the recorded model. Other weights get a warning, and another shape an error."""
    model = unwrap(language_model)
    config, made_for = model.config.get_text_config(), name or "another model"
    found = {key: getattr(config, key) for key in _SHAPE}
    if any(recorded[key] != found[key] for key in _SHAPE):
        shape = "{num_hidden_layers} layers of width {hidden_size}"
        raise ModelError(
            f"This probe was made for {made_for} ({shape.format(**recorded)}), but the language "
            f"model given has {shape.format(**found)}. Load it with its own base model, or train "
            "a probe for this one."
        )
    if differs := difference(recorded, model):
        warnings.warn(
            f"This is not the language model that the probe was trained on ({name or 'unnamed'}): "
            f"{differs}. The confidence may be off; check it with `evaluate`, or `calibrate` it.",
            DriftWarning,
            stacklevel=3,
        )
    return not differs


def difference(recorded: ModelRecord, language_model: Any) -> str | None:
    """In words, how the model differs from the `recorded` one. Its dtype does not count."""
    model = unwrap(language_model)
    if recorded["quantization"] != (found := _quantization(model)):
        return f"its quantisation is {found or 'none'}, not {recorded['quantization'] or 'none'}"
    if recorded["adapters"] != _has_adapters(model):
        return "it lacks the adapters" if recorded["adapters"] else "it has adapters"
    samples = dict(_samples(model, _FINGERPRINT_VALUES))
    fingerprint = recorded["fingerprint"].items()
    same = all(name in samples and _close(samples[name], values) for name, values in fingerprint)
    return None if same else "its weights differ"


def is_saved_in(record: ModelRecord, folder: Path) -> bool | None:
    """Whether `folder` has the recorded weights. None if none can be compared, as loading may rename them."""
    same = []
    for file in [] if record["quantization"] else folder.glob("*.safetensors"):
        with safe_open(file, "pt") as tensors:
            for name in record["fingerprint"].keys() & tensors.keys():
                if (weight := tensors.get_tensor(name)).dim() == 2:  # Experts' weights may be transposed.
                    same.append(_close(_spread(weight, _FINGERPRINT_VALUES), record["fingerprint"][name]))
    return all(same) if same else None


def digest(language_model: Any) -> str:
    """A key for cached states. Unlike the fingerprint it covers every tensor, and the dtype."""
    model = unwrap(language_model)
    ignored = ("_name_or_path", "transformers_version", "use_cache")
    config = {key: value for key, value in model.config.to_dict().items() if key not in ignored}
    adapters = [
        (m.active_adapters, m.disable_adapters, getattr(m, "scaling", None))
        for m in model.modules()
        if hasattr(m, "base_layer")
    ]
    result = hashlib.sha256(repr((sorted(config.items()), str(model.dtype), adapters)).encode())
    for _, values in _samples(model, 4096, matrices_only=False):
        result.update(values.double().numpy().tobytes())
    return result.hexdigest()


def _close(found: Tensor, values: list[float]) -> bool:
    """One percent is a little more than bfloat16 rounds away."""
    return len(found) == len(values) and torch.allclose(
        found.float(), torch.tensor(values), rtol=0.01, atol=1e-6
    )


def _spread(weight: Tensor, count: int) -> Tensor:
    flat = weight.detach().flatten()
    return flat[:: max(1, len(flat) // count) | 1][:count].cpu()


def _has_adapters(model: Any) -> bool:
    return bool(getattr(model, "peft_config", None))


def _samples(model: Any, count: int, matrices_only: bool = True) -> Iterator[tuple[str, Tensor]]:
    """Up to `count` evenly spread values of each weight, offloaded ones included."""
    seen = set()
    for prefix, module in model.named_modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            # Tied weights count once, and the output head may or may not be tied after loading.
            if id(weight) in seen or (matrices_only and weight.dim() < 2):
                continue
            seen.add(id(weight))
            if matrices_only and module is model.get_output_embeddings():
                continue
            with align_module_device(module):
                values = _spread(getattr(module, name), count)
            yield f"{prefix}.{name}", values


def _quantization(model: Any) -> str | None:
    config = getattr(model.config, "quantization_config", None)
    if config is None:
        return None
    settings = config if isinstance(config, dict) else config.to_dict()
    method = settings.get("quant_method")
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else None
    bits = bits or settings.get("bits")
    return str(getattr(method, "value", method)) + (f" {bits}-bit" if bits else "")
