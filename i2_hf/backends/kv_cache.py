"""Key-value caches that share prefixes, and that grow without being copied."""

import copy
from collections import defaultdict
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

KeysAndValues = list[Tensor]

_DYNAMIC, _STATIC = {DynamicLayer, DynamicSlidingWindowLayer}, {StaticLayer, StaticSlidingWindowLayer}


class TokenPool:
    """Keys and values by token. Each token has a numbered slot, which any number of rows may read."""

    def __init__(self) -> None:
        self.size = 0
        # For each layer, blocks of (slots, heads, size). The first is all that can be read.
        self._blocks: dict[int, list[KeysAndValues]] = defaultdict(list)

    def cache(self, slots: Tensor, keep: bool) -> DynamicCache:
        """For one pass after the tokens in `slots` (rows, tokens). `keep` adds the new ones, row by row."""
        return _PoolCache(self, slots, keep)

    def add(self, layer: int, new: KeysAndValues) -> None:
        self._blocks[layer].append([x.transpose(1, 2).flatten(0, 1) for x in new])

    def merge(self) -> None:
        """Make what was added readable."""
        for blocks in self._blocks.values():
            blocks[:] = [[torch.cat(parts) for parts in zip(*blocks, strict=True)]]

    def read(self, layer: int, slots: Tensor, room: int) -> KeysAndValues:
        """Each (rows, heads, tokens + room, size), with the room unfilled."""
        found, (rows, width) = [], slots.shape
        for held in self._blocks[layer][0]:
            found.append(held.new_empty(rows, held.shape[1], width + room, held.shape[2]))
            found[-1][:, :, :width] = held[slots.to(held.device)].transpose(1, 2)
        return found

    def unpack(self, slots: Tensor, room: int) -> DynamicCache:
        """A cache for decoding `room` more tokens after `slots`. The pool is used up."""
        self.merge()
        buffers = {}
        for layer in list(self._blocks):
            buffers[layer] = self.read(layer, slots, room)
            del self._blocks[layer]
        return _PreallocatedCache(buffers, slots.shape[1])


class _WholeCache(DynamicCache):
    """Keeps every position, also for sliding-window layers: the attention mask hides the older ones."""

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0


class _PoolCache(_WholeCache):
    """Spells the rows out for one layer at a time, so that a shared prefix is in memory once."""

    def __init__(self, pool: TokenPool, slots: Tensor, keep: bool) -> None:
        super().__init__()
        self.pool, self.slots, self.keep = pool, slots, keep

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.slots.shape[1]

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> KeysAndValues:
        if self.keep:
            self.pool.add(layer_idx, [keys, values])
        if not (past := self.get_seq_length()):
            return [keys, values]
        return _written(self.pool.read(layer_idx, self.slots, keys.shape[2]), past, [keys, values])


class _PreallocatedCache(_WholeCache):
    """Has room for the tokens to come. A plain cache copies all that it holds at every step."""

    def __init__(self, buffers: dict[int, KeysAndValues], length: int) -> None:
        super().__init__()
        self.buffers, self.lengths = buffers, dict.fromkeys(buffers, length)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return min(self.lengths.values())

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> KeysAndValues:
        start = self.lengths[layer_idx]
        self.lengths[layer_idx] += keys.shape[2]
        return _written(self.buffers[layer_idx], start, [keys, values])

    def reorder_cache(self, rows: Tensor) -> None:
        """Keep `rows`, which are on the CPU. Those that stay in their place are not copied."""
        targets = (rows != torch.arange(len(rows))).nonzero()[:, 0]
        moves, length = torch.stack([targets, rows[targets]]), self.get_seq_length()
        for pair in self.buffers.values():
            targets, sources = moves = moves.to(pair[0].device)
            for buffer in pair:
                buffer[targets, :, :length] = buffer[sources, :, :length]
            pair[:] = [buffer[: len(rows)] for buffer in pair]


def _written(buffers: KeysAndValues, start: int, new: KeysAndValues) -> KeysAndValues:
    """`buffers` up to the end of `new`, which is written at `start`."""
    end = start + new[0].shape[2]
    for buffer, tokens in zip(buffers, new, strict=True):
        buffer[:, :, start:end] = tokens
    return [buffer[:, :, :end] for buffer in buffers]


def select(cache: DynamicCache, rows: list[int]) -> DynamicCache:
    """A new, plain cache of the given rows."""
    selected = DynamicCache()
    selected.layers = [_holding(DynamicLayer(), one.keys[rows], one.values[rows]) for one in cache.layers]
    return selected


class _ReadOnly(DynamicCache):
    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        return copy.copy(self.layers[layer_idx]).update(keys, values, *args, **kwargs)


def read_only(cache: Any, may_copy: bool) -> DynamicCache | None:
    """A stand-in for `cache` that serves one more pass, and leaves it as it is.

    Layers of keys and values are only looked at. Others change in place, and so need `may_copy`.
    """
    if type(cache) not in (DynamicCache, StaticCache) or cache.offloading:
        return None
    view, kinds = _ReadOnly(), set(map(type, cache.layers))
    if kinds <= _DYNAMIC:
        view.layers = list(cache.layers)
    elif kinds <= _STATIC:
        view.layers = list(map(_as_dynamic, cache.layers))
    else:
        return copy.deepcopy(cache) if may_copy and type(cache) is DynamicCache else None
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
