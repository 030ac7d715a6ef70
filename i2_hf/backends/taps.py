"""Find each layer's states by structure, with no list of families.

The residual stream is the block's output. The attention and feed-forward outputs are the two
children of the block that satisfy h[l] = h[l-1] + a[l] + m[l]. Where no two do, they are the largest
child that looks at other tokens and the largest that does not, and a block may lack either.
"""

import inspect
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from i2_hf.backends.hooks import first_tensor, watch
from i2_hf.errors import ModelError

# A length that is no usual number of residual streams, so that the axes can be told apart.
_SAMPLE_TOKENS = 7
# The arguments of a layer that looks at other tokens: attention, a state-space layer or a convolution.
_CONTEXT_ARGUMENTS = re.compile(r"cache|past|attention_mask")


@dataclass(frozen=True)
class Tap:
    """A module whose output, times `scale`, is one state. Of several residual streams it is their mean."""

    module: nn.Module
    scale: float = 1.0
    streams: int = 1
    streams_first: bool = False  # (streams, rows, tokens, hidden), and not after the tokens

    def read(self, output: Any, steps: int) -> Tensor:
        """A copy of the last `steps` positions, (rows, steps, hidden). A flat output stays flat and whole."""
        states = first_tensor(output)
        assert states is not None
        if states.dim() > 2:
            states = (states.movedim(0, 2) if self.streams_first else states)[:, -steps:]
        if self.streams > 1:
            states = states.reshape(*states.shape[:2], self.streams, -1).mean(2)
        # Multiplying copies, so that no view keeps the whole sequence alive.
        return states.detach() * self.scale


@dataclass(frozen=True)
class ModelTaps:
    """What can be read of a model."""

    layers: list[dict[str, Tap]]  # for each layer, by state type
    final: Tap  # the last state before the logits
    repeated: frozenset[nn.Module]  # modules that one pass runs several times


@dataclass
class _Sample:
    """What one short pass shows of a model's modules."""

    hidden_size: int
    taps: dict[nn.Module, Tap] = field(default_factory=dict)  # of all that gave a state, in running order
    inputs: dict[nn.Module, Tensor] = field(default_factory=dict)  # flat
    outputs: dict[nn.Module, Tensor] = field(default_factory=dict)
    runs: Counter[nn.Module] = field(default_factory=Counter)


def unwrap(model: Any) -> Any:
    """The `transformers` model inside a PEFT or `torch.compile` wrapper."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def input_device(model: Any) -> torch.device:
    """Where input ids go. Offloaded weights sit on `meta`, and accelerate moves ids from the CPU."""
    device: torch.device = next(model.get_input_embeddings().parameters()).device
    return torch.device("cpu") if device.type == "meta" else device


def sample_ids(model: Any, count: int) -> list[int]:
    """Tokens from all over the vocabulary but its ends, where the special ones are."""
    vocabulary = model.config.get_text_config().vocab_size
    return torch.linspace(0.1 * vocabulary, 0.7 * vocabulary, count).long().tolist()


def find_taps(language_model: Any) -> ModelTaps:
    """Raises ModelError for a model that we cannot read."""
    check_causal(language_model)
    model = unwrap(language_model)
    depth = model.config.get_text_config().num_hidden_layers
    lists = [list(module) for module in model.modules() if isinstance(module, nn.ModuleList)]
    sample = _run_sample(model, {m for blocks in lists for b in blocks for m in (b, *b.children())})
    stacks = [[block for block in blocks if block in sample.taps] for blocks in lists]
    stack = max(stacks, key=lambda blocks: (len(blocks) == depth, sum(map(_size, blocks))), default=[])
    if not stack:
        raise refusal(model, f"it has no list of blocks whose outputs are {sample.hidden_size} wide")
    taps = [_block_taps(block, sample) for block in stack]
    return ModelTaps(
        # A config may count the layers otherwise: a block as two, or each turn of a loop.
        layers=[taps[layer * len(stack) // depth] for layer in range(depth)],
        final=next((tap for tap in reversed(sample.taps.values()) if tap.streams == 1), taps[-1]["residual"]),
        repeated=frozenset(module for module, runs in sample.runs.items() if runs > 1),
    )


def check_causal(wrapper: Any) -> None:
    model = unwrap(wrapper)
    if not hasattr(model, "can_generate"):
        raise refusal(model, "it is not a transformers model")
    if model.config.is_encoder_decoder:
        raise refusal(model, "it is an encoder-decoder model, and a decoder-only one is needed")
    if not model.can_generate():
        raise refusal(model, "it has no language-model head; load it with AutoModelForCausalLM")
    if getattr(getattr(wrapper, "active_peft_config", None), "is_prompt_learning", False):
        raise refusal(model, "prompt tuning adds tokens that have no ids; use a LoRA adapter")


def refusal(model: Any, reason: str) -> ModelError:
    return ModelError(f"Cannot attach a probe to {type(model).__name__}: {reason}.")


def _run_sample(model: Any, parts: set[nn.Module]) -> _Sample:
    """Keeps the values of `parts` alone.

    `output_hidden_states` would leave hooks in the model for good, which slow it and break its graph.
    """
    modules, sample = list(model.modules()), _Sample(model.config.get_text_config().hidden_size)

    def keep(kept: dict[nn.Module, Tensor], module: nn.Module, value: Any) -> None:
        if module in parts and (tensor := first_tensor(value)) is not None:
            # A copy, because some models go on to change a sub-layer's output in place.
            kept[module] = tensor.flatten().to("cpu", copy=True)

    def after(index: int, output: Any) -> None:
        module = modules[index]
        sample.runs[module] += 1
        sample.taps.pop(module, None)
        if tap := _tap(module, first_tensor(output), sample.hidden_size):
            sample.taps[module] = tap
            keep(sample.outputs, module, output)

    ids = torch.tensor([sample_ids(model, _SAMPLE_TOKENS)], device=input_device(model))
    # What only sees the positions whose logits are kept is then no tap.
    few_logits = (
        {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
    )
    with (
        watch(modules, lambda index, inputs: keep(sample.inputs, modules[index], inputs), inputs=True),
        watch(modules, after),
        torch.no_grad(),
    ):
        model(input_ids=ids, attention_mask=torch.ones_like(ids), **few_logits)
    return sample


def _tap(module: nn.Module, output: Tensor | None, hidden_size: int) -> Tap | None:
    """How to read `module`, if its `output` for the sample is a state for each token."""
    if output is None or not output.is_floating_point():
        return None
    streams, rest = divmod(output.numel(), _SAMPLE_TOKENS * hidden_size)
    if output.shape == (_SAMPLE_TOKENS, hidden_size):
        return Tap(module)
    if output.shape[:2] == (1, _SAMPLE_TOKENS) and not rest and output.shape[-1] % hidden_size == 0:
        return Tap(module, streams=streams)
    if output.shape[1:] == (1, _SAMPLE_TOKENS, hidden_size):
        return Tap(module, streams=streams, streams_first=True)
    return None


def _block_taps(block: nn.Module, sample: _Sample) -> dict[str, Tap]:
    scale = float(getattr(block, "residual_multiplier", 1.0))
    children = [m for m, tap in sample.taps.items() if m in block.children() and tap.streams == 1]
    found = _summands(block, children, scale, sample) or _largest(children)
    return {"residual": sample.taps[block]} | {
        kind: replace(sample.taps[module], scale=scale) for kind, module in found.items()
    }


def _summands(
    block: nn.Module, children: list[nn.Module], scale: float, sample: _Sample
) -> dict[str, nn.Module]:
    before, after = sample.inputs.get(block), sample.outputs[block]
    if before is None or before.shape != after.shape or sample.taps[block].streams > 1:
        return {}
    errors = {
        pair: _identity_error(after, [before, *(sample.outputs[module] * scale for module in pair)])
        for pair in combinations(children, 2)
    }
    best = min((pair for pair, error in errors.items() if error <= 4), key=errors.__getitem__, default=())
    return dict(zip(("attention", "feed_forward"), best, strict=False))


def _largest(children: list[nn.Module]) -> dict[str, nn.Module]:
    found = {}
    for module in sorted(children, key=_size):
        if any(weight.dim() > 1 for weight in (*module.parameters(), *module.buffers())):  # no mere norm
            arguments = " ".join(inspect.signature(type(module).forward).parameters)
            found["attention" if _CONTEXT_ARGUMENTS.search(arguments) else "feed_forward"] = module
    return found


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in (*module.parameters(), *module.buffers()))


def _identity_error(total: Tensor, terms: list[Tensor]) -> float:
    """The worst gap between `total` and the sum of `terms`, in rounding steps of their dtype.

    No fixed tolerance would do: a few activations are thousands of times the size of the rest.
    """
    precision = max((torch.finfo(term.dtype) for term in terms), key=lambda info: info.eps)
    exact = torch.stack([term.double() for term in terms])
    step = precision.eps * (exact.abs().sum(0) + precision.tiny)
    return float(((exact.sum(0) - total.double()).abs() / step).max())
