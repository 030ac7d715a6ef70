"""Copy, join and grow key-value caches while moving as little memory as possible."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer


class _RoomyLayer(DynamicLayer):
    """Has room for the tokens to come. A plain layer copies all that it holds at every step."""

    def __init__(self, layers: tuple[DynamicLayer, ...], width: int, room: int) -> None:
        super().__init__()
        self.lazy_initialization(layers[0].keys, layers[0].values)
        self.length = width
        self.buffers = [
            _stacked([vars(one).pop(name) for one in layers], width, room) for name in ("keys", "values")
        ]
        self._show()

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + keys.shape[2]
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, start : self.length] = new
        self._show()
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        """Keep `rows`. Those that stay in their place are not copied."""
        moved = (rows != torch.arange(len(rows))).nonzero()[:, 0]
        for buffer in self.buffers:
            buffer[moved] = buffer[rows[moved]]
        self.buffers = [buffer[: len(rows)] for buffer in self.buffers]
        self._show()

    def _show(self) -> None:
        self.keys, self.values = (buffer[:, :, : self.length] for buffer in self.buffers)


def _stacked(parts: list[Tensor], width: int, room: int) -> Tensor:
    _, heads, _, size = parts[0].shape
    buffer = parts[0].new_zeros(sum(map(len, parts)), heads, width + room, size)
    for rows, part in zip(buffer.split([len(part) for part in parts]), parts, strict=True):
        rows[:, :, width - part.shape[2] : width] = part
    return buffer


def join(caches: list[DynamicCache], width: int, room: int) -> DynamicCache:
    """One cache of all the rows, padded on the left to `width`. The parts are used up."""
    joined = DynamicCache()
    joined.layers = [_RoomyLayer(same, width, room) for same in zip(*(c.layers for c in caches), strict=True)]
    return joined


def select(cache: DynamicCache, rows: list[int]) -> DynamicCache:
    """A new, plain cache of the given rows."""
    selected = DynamicCache()
    for source in cache.layers:
        layer = DynamicLayer()
        layer.lazy_initialization(source.keys, source.values)
        layer.keys, layer.values = source.keys[rows], source.values[rows]
        selected.layers.append(layer)
    return selected


def fork(cache: DynamicCache) -> DynamicCache:
    """A plain cache that can grow while `cache` stays as it is. It is cheap: tensors are shared."""
    forked = copy.copy(cache)
    forked.layers = [copy.copy(layer) for layer in cache.layers]
    return forked
