"""An engine on the model's own cache. Requests that arrive together share a batch, and batches take turns."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from i2_hf.backends.decoding import Predictions
from i2_hf.backends.prefill import prefill
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.backends.runner import Caching

# A state-space layer takes tens of megabytes a row, and a CPU that runs out of memory does not say so.
RECURRENT_ROWS = 32


@dataclass
class _Batch:
    keys: list[str]
    mask: Tensor
    cache: Any
    tokens: Tensor | None = None  # (rows, 1), to be fed next


class BatchEngine:
    """Requests wait while the running ones may grow to `tokens` together. Finished rows leave their batch."""

    def __init__(self, reader: StateReader, tokens: float = math.inf) -> None:
        self._reader, self._tokens = reader, tokens
        self._waiting: dict[str, Write] = {}
        self._running: dict[str, Write] = {}
        self._batches: list[_Batch] = []

    def takes(self, request: Write) -> bool:
        rope = self._reader.rope
        return bool(self._reader.caching) and rope.regime(len(request.prompt)) == rope.regime(request.size)

    def add(self, key: str, request: Write) -> None:
        self._waiting[key] = request

    def remove(self, key: str) -> None:
        self._waiting.pop(key, None)
        self._running.pop(key, None)

    def predict(self) -> Predictions:
        self._batches = [batch for batch in self._batches if self._running.keys() & batch.keys]
        parts = [*map(self._feed, self._batches), *map(self._prefill, self._admit())]
        states, logits = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        return Predictions([key for batch in self._batches for key in batch.keys], states, logits)

    def advance(self, tokens: Tensor) -> None:
        parts = tokens[:, None].split([len(batch.keys) for batch in self._batches])
        for batch, part in zip(self._batches, parts, strict=True):
            batch.tokens = part

    def reset(self) -> None:
        self._waiting, self._running, self._batches = {}, {}, []

    def release(self) -> None:
        """It changes nothing in the model."""

    def _admit(self) -> list[list[str]]:
        """The waiting requests that now have room, in groups that can share a pass."""
        reader, groups = self._reader, defaultdict[object, list[str]](list)
        room = self._tokens - sum(request.size for request in self._running.values())
        for key, request in list(self._waiting.items()):
            room -= request.size
            is_full = reader.caching is not Caching.SHARED and len(self._running) == RECURRENT_ROWS
            if self._running and (room < 0 or is_full):
                break
            self._running[key] = self._waiting.pop(key)
            groups[reader.rope.regime(request.size) if reader.caching >= Caching.PADDED else key].append(key)
        return list(groups.values())

    def _prefill(self, keys: list[str]) -> tuple[Tensor, Tensor]:
        requests = [self._running[key] for key in keys]
        room = max(request.max_new_tokens for request in requests)
        fed = prefill(self._reader, [request.prompt for request in requests], room)
        self._batches.append(_Batch(keys, fed.mask, fed.cache))
        return fed.states, fed.logits

    def _feed(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        tokens = batch.tokens
        assert tokens is not None
        kept = _compacted([row for row, key in enumerate(batch.keys) if key in self._running])
        if len(kept) < len(batch.keys):
            batch.cache.reorder_cache(torch.tensor(kept))
            batch.keys, batch.mask, tokens = [batch.keys[row] for row in kept], batch.mask[kept], tokens[kept]
        batch.mask = pad(batch.mask, (0, 1), value=1)
        states, output = self._reader.run(tokens, batch.mask, 1, cache=batch.cache, use_cache=True)
        batch.cache = output.get(self._reader.cache_name)
        return states[:, 0], output.logits[:, -1]


def _compacted(kept: list[int]) -> list[int]:
    """`kept`, with the last rows moved into the gaps and all others left in their place."""
    staying, last = set(kept), reversed(kept)
    return [place if place in staying else next(last) for place in range(len(kept))]
