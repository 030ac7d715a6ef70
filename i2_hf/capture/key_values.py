"""Copy, join and grow key-value caches while moving as little memory as possible."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    StaticCache,
    StaticLayer,
    StaticSlidingWindowLayer,
)

_DYNAMIC, _STATIC = {DynamicLayer, DynamicSlidingWindowLayer}, {StaticLayer, StaticSlidingWindowLayer}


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
    selected.layers = [_holding(DynamicLayer(), one.keys[rows], one.values[rows]) for one in cache.layers]
    return selected


def behind_padding(cache: DynamicCache, padding: Tensor) -> DynamicCache:
    """A one-row cache, moved right by each row's `padding` and cut to its width. It serves one pass."""
    columns = (torch.arange(cache.get_seq_length()) - padding[:, None]).clamp(min=0)
    moved = _ReadOnly()
    moved.layers = [
        _holding(DynamicLayer(), *(held[0][:, columns].transpose(0, 1) for held in (one.keys, one.values)))
        for one in cache.layers
    ]
    return moved


def is_plain(cache: Any) -> bool:
    """Whether `cache` is plain keys and values, which can be padded, joined and copied."""
    return (
        type(cache) is DynamicCache
        and not cache.offloading
        and all(type(layer) in _DYNAMIC for layer in cache.layers)
    )


class _ReadOnly(DynamicCache):
    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        return copy.copy(self.layers[layer_idx]).update(keys, values, *args, **kwargs)


def read_only(cache: Any) -> DynamicCache | None:
    """A view of a plain or static cache, good for one more pass. It changes nothing, and keeps nothing."""
    view = _ReadOnly()
    if is_plain(cache):
        view.layers = list(cache.layers)
    elif type(cache) is StaticCache and not cache.offloading and {*map(type, cache.layers)} <= _STATIC:
        view.layers = list(map(_as_dynamic, cache.layers))
    else:
        return None
    return view


def _as_dynamic(layer: StaticLayer) -> DynamicLayer:
    """A static layer has no room for a token past the length limit."""
    length = int(layer.get_seq_length())
    if length <= layer.max_cache_len:
        return _holding(DynamicLayer(), layer.keys[:, :, :length], layer.values[:, :, :length])
    sliding = DynamicSlidingWindowLayer(sliding_window=layer.max_cache_len)
    sliding.cumulative_length = length
    return _holding(sliding, layer.keys[:, :, 1:], layer.values[:, :, 1:])


def _holding(layer: DynamicLayer, keys: Tensor, values: Tensor) -> DynamicLayer:
    layer.lazy_initialization(keys, values)
    layer.keys, layer.values = keys, values
    return layer
