"""Tell one language model from another."""

import hashlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from i2_hf.capture.layers import unwrap

_SHAPE = ("num_hidden_layers", "hidden_size")
_FINGERPRINT_TENSORS, _FINGERPRINT_VALUES = 12, 6


def describe(language_model: Any) -> dict[str, Any]:
    """What a probe records of the model that it was made for."""
    model = unwrap(language_model)
    config = model.config.get_text_config()
    samples = {name: x for name, x in _samples(model, _FINGERPRINT_VALUES) if x.is_floating_point()}
    names = list(samples)
    spread = torch.linspace(0, len(names) - 1, _FINGERPRINT_TENSORS).long().tolist()
    return {
        "model_type": config.model_type,
        "vocab_size": config.vocab_size,
        **{name: getattr(config, name) for name in _SHAPE},
        "quantization": _quantization(model),
        "adapters": bool(getattr(model, "peft_config", None)),
        "fingerprint": {names[i]: [float(f"{x:.4g}") for x in samples[names[i]]] for i in spread},
    }


def check_match(recorded: dict[str, Any], name: str | None, language_model: Any) -> None:
    """Refuse a model of another shape, and warn of other weights in the same shape."""
    model = unwrap(language_model)
    found, made_for = describe(model), name or "another model"
    if any(recorded[key] != found[key] for key in _SHAPE):
        shape = "{num_hidden_layers} layers of width {hidden_size}"
        raise ValueError(
            f"This probe was made for {made_for} ({shape.format(**recorded)}), but the language "
            f"model given has {shape.format(**found)}. Load it with its own base model, or train "
            "a probe for this one."
        )
    if recorded["quantization"] != found["quantization"]:
        difference = (
            f"its quantisation is {found['quantization'] or 'none'}, not {recorded['quantization'] or 'none'}"
        )
    elif recorded["adapters"] != found["adapters"]:
        difference = "it has adapters" if found["adapters"] else "it lacks the adapters"
    elif not _same_weights(recorded["fingerprint"], model):
        difference = "its weights differ"
    else:
        return
    warnings.warn(
        f"This is not the language model that the probe was trained on ({name or 'unnamed'}): "
        f"{difference}. The confidence may be off; check it with `evaluate`, or `calibrate` it.",
        stacklevel=3,
    )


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


def _same_weights(fingerprint: dict[str, list[float]], model: Any) -> bool:
    samples = dict(_samples(model, _FINGERPRINT_VALUES))
    # One percent is a little more than bfloat16 rounds away.
    return all(
        name in samples and torch.allclose(samples[name].float(), torch.tensor(values), rtol=0.01, atol=1e-6)
        for name, values in fingerprint.items()
    )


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
                flat = getattr(module, name).detach().flatten()
                values = flat[:: max(1, len(flat) // count) | 1][:count].cpu()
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
