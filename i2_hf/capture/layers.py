"""Find each layer's attention and feed-forward outputs by structure, with no list of families.

The two are the children of a block whose outputs satisfy h[l] = h[l-1] + a[l] + m[l].
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from i2_hf.capture.hooks import first_tensor, watch


@dataclass(frozen=True)
class Tap:
    """A module whose output, times `scale`, is one state of one layer."""

    module: nn.Module
    scale: float = 1.0


def unwrap(model: Any) -> Any:
    """The `transformers` model inside a PEFT or `torch.compile` wrapper."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def input_device(model: Any) -> torch.device:
    """Where input ids go. Offloaded weights sit on `meta`, and accelerate moves ids from the CPU."""
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def find_taps(language_model: Any) -> list[dict[str, Tap]]:
    """For each layer, the tap of each state type. Raises ValueError for a model we cannot read."""
    model = unwrap(language_model)
    check_causal(language_model)
    depth = model.config.get_text_config().num_hidden_layers
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    modules = [m for stack in stacks for block in stack for m in (block, *block.children())]
    inputs, outputs = _run_sample(model, modules)

    for stack in stacks:
        if all(block in inputs and block in outputs for block in stack):
            return [_block_taps(model, block, inputs[block], outputs) for block in stack]
    raise _refusal(model, f"it has no list of {depth} decoder blocks that run one after another")


def check_causal(wrapper: Any) -> None:
    model = unwrap(wrapper)
    if not hasattr(model, "can_generate"):
        raise _refusal(model, "it is not a transformers model")
    if model.config.is_encoder_decoder:
        raise _refusal(model, "it is an encoder-decoder model, and a decoder-only one is needed")
    if not model.can_generate():
        raise _refusal(model, "it has no language-model head; load it with AutoModelForCausalLM")
    if getattr(getattr(wrapper, "active_peft_config", None), "is_prompt_learning", False):
        raise _refusal(model, "prompt tuning adds tokens that have no ids; use a LoRA adapter")


def _run_sample(model: Any, modules: list[nn.Module]) -> tuple[dict[nn.Module, Tensor], ...]:
    """The flattened input and output of each module that ran, in running order.

    `output_hidden_states` would leave hooks in the model for good, which slow it and break its graph.
    """
    inputs: dict[nn.Module, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def keep(kept: dict[nn.Module, Tensor], index: int, value: Any) -> None:
        if (tensor := first_tensor(value)) is not None:
            # A copy, because some models go on to change a sub-layer's output in place.
            kept[modules[index]] = tensor.flatten().to("cpu", copy=True)

    vocabulary = model.config.get_text_config().vocab_size
    ids = torch.linspace(0, vocabulary - 1, 6).long()[None, 1:-1].to(input_device(model))
    with (
        watch(modules, partial(keep, inputs), inputs=True),
        watch(modules, partial(keep, outputs)),
        torch.no_grad(),
    ):
        model(input_ids=ids, attention_mask=torch.ones_like(ids))
    return inputs, outputs


def _block_taps(
    model: Any, block: nn.Module, before: Tensor, outputs: dict[nn.Module, Tensor]
) -> dict[str, Tap]:
    after, children = outputs[block], set(block.children())
    scale = float(getattr(block, "residual_multiplier", 1.0))
    parts = {m: x * scale for m, x in outputs.items() if m in children and x.shape == after.shape}
    errors = {
        (attention, feed_forward): _identity_error(after, [before, parts[attention], parts[feed_forward]])
        for attention, feed_forward in combinations(parts, 2)
        if before.shape == after.shape
    }
    passing = [pair for pair, error in errors.items() if error <= 4]
    if not passing:
        raise _refusal(
            model,
            f"no two sub-layers of {type(block).__name__} add up to its residual stream "
            "(h[l] = h[l-1] + attention + feed-forward)",
        )
    attention, feed_forward = min(passing, key=errors.__getitem__)
    return {
        "residual": Tap(block),
        "attention": Tap(attention, scale),
        "feed_forward": Tap(feed_forward, scale),
    }


def _identity_error(total: Tensor, terms: list[Tensor]) -> float:
    """The worst gap between `total` and the sum of `terms`, in rounding steps of their dtype.

    No fixed tolerance would do: a few activations are thousands of times the size of the rest.
    """
    precision = max((torch.finfo(term.dtype) for term in terms), key=lambda info: info.eps)
    exact = torch.stack([term.double() for term in terms])
    step = precision.eps * (exact.abs().sum(0) + precision.tiny)
    return float(((exact.sum(0) - total.double()).abs() / step).max())


def _refusal(model: Any, reason: str) -> ValueError:
    return ValueError(f"Cannot attach a probe to {type(model).__name__}: {reason}.")
