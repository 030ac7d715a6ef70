"""Hooks that copy a model's states to one buffer. They are set before vLLM compiles, and join its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from i2_hf.errors import ModelError
from i2_hf.features.trace import STATE_TYPES


# The compiler cannot look inside a custom operator, and so neither drops nor defers the copy.
@torch.library.custom_op("i2_hf::keep_states", mutates_args=["buffer"])
def _keep_states(buffer: Tensor, column: int, states: Tensor) -> None:
    buffer[: len(states), column] = states


class Taps:
    """`states` is (tokens, layers, state types, hidden), for the latest pass. It never moves in memory."""

    def __init__(
        self, blocks: Sequence[nn.Module], layers: Sequence[int], state_types: Sequence[str], like: Tensor
    ) -> None:
        """`like` is (most tokens of a pass, hidden), in the model's dtype and on its device."""
        wanted = [(layer, kind) for layer in layers for kind in state_types]
        checked = max(layers[0], 1)
        summed = [(checked - 1, "residual"), *((checked, kind) for kind in STATE_TYPES)]
        self.columns = list(dict.fromkeys(wanted + summed))
        self._summed = [self.columns.index(column) for column in summed]
        self.buffer = like.new_zeros(len(like), len(self.columns), like.shape[1])
        self.states = self.buffer[:, : len(wanted)].view(len(like), len(layers), len(state_types), -1)
        for column, (layer, kind) in enumerate(self.columns):
            _hook(blocks[layer], kind, self.buffer, column)

    def problem(self) -> str | None:
        """Why the first token of the latest pass has no real states, if that is so."""
        states = self.buffer[0].double().cpu()
        if not states.isfinite().all():
            return "they are not finite"
        if not states.any(dim=1).all():
            return "they are zero, so the compiled graph lacks our hooks"
        before, after, attention, feed_forward = states[self._summed]
        terms = torch.stack([before, attention, feed_forward])
        rounding = max(2 * torch.finfo(self.buffer.dtype).eps, 1e-4) * terms.norm(dim=1).sum()
        if (terms.sum(0) - after).norm() > rounding:
            return "a block's output is not the sum of its input, its attention and its feed-forward output"
        return None


def find_blocks(model: nn.Module, depth: int) -> list[nn.Module]:
    for module in model.modules():
        is_stack = isinstance(module, nn.ModuleList) and len(module) == depth
        if is_stack and all(hasattr(block, "self_attn") for block in module.children()):
            return list(module.children())
    raise ModelError("Not every layer of this model has attention. Put `i2-hf serve --upstream` before it.")


def _hook(block: Any, kind: str, buffer: Tensor, column: int) -> None:
    scales_branches = hasattr(block, "residual_multiplier")  # as Granite does
    scale = block.residual_multiplier if scales_branches and kind != "residual" else 1

    def keep(_module: nn.Module, _inputs: object, output: Any) -> None:
        if not isinstance(output, tuple):
            states = output
        elif kind == "residual" and not scales_branches:
            states = output[0] + output[1]  # The next block's norm does this sum.
        else:
            states = output[0]
        _keep_states(buffer, column, (states if scale == 1 else states * scale).flatten(0, -2))

    if kind == "residual":
        block.register_forward_hook(keep)
    elif kind == "attention":
        block.self_attn.register_forward_hook(keep)
    else:
        (block.mlp if hasattr(block, "mlp") else block.shared_mlp).register_forward_hook(keep)
