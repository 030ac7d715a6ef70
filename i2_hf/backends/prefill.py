"""Feed rows in few passes: with little padding, and with a prefix that several share fed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor

from i2_hf.backends.batching import pad_left
from i2_hf.backends.kv_cache import TokenPool
from i2_hf.backends.runner import Caching, Runner

# A shorter prefix is not worth its pass. Nor is one that is a small part of its rows, since
# attention after a cache needs a mask and is slower.
SHORTEST_PREFIX, _LEAST_SHARE = 8, 1 / 8


class Pass(NamedTuple):
    """The input of one forward pass. Its rows all end in the last column."""

    rows: list[int]
    ids: Tensor  # (rows, new tokens)
    mask: Tensor  # (rows, cached + new tokens)
    cache: Any


class Prefilled(NamedTuple):
    """Prompts that have been fed, padded on the left."""

    states: Tensor  # (rows, layers, state types, hidden), of each last token
    logits: Tensor  # (rows, vocabulary)
    mask: Tensor
    cache: Any


class Prefiller:
    """Rows of tokens, and the slots in `pool` of each one's tokens that have been fed."""

    def __init__(self, runner: Runner, rows: Sequence[list[int]]) -> None:
        self.runner, self.rows, self.limits = runner, rows, runner.limits
        self.pool = TokenPool()
        self.slots: list[list[int]] = [[] for _ in rows]

    def feed_prefixes(self, lengths: Sequence[int], shortest: int, all_layers: bool = True) -> None:
        """Feed what rows share among their first `lengths` tokens: first what most do, then what fewer do."""
        runner = self.runner
        openings = {
            number: row[:length]
            for number, (row, length) in enumerate(zip(self.rows, lengths, strict=True))
            if runner.caching is Caching.SHARED and not runner.rope.regime(len(row))
        }
        while shared := list(self._next_prefixes(openings, shortest)):
            for _, ids, mask, cache in self._passes({rows[0]: end for rows, end in shared}, keep=True):
                (runner.run if all_layers else runner.run_to_taps)(ids, mask, 1, cache=cache, use_cache=True)
            self.pool.merge()
            for rows, _ in shared:
                for row in rows:
                    self.slots[row] = self.slots[rows[0]]

    def passes(self, keep: bool = False) -> Iterator[Pass]:
        """The passes that feed the rest of the rows. `keep` has them fill the pool."""
        return self._passes(dict(enumerate(map(len, self.rows))), keep)

    def _passes(self, ends: dict[int, int], keep: bool) -> Iterator[Pass]:
        """A row with less left to feed than others has the end of its prefix fed again, as its padding."""
        left = {row: end - len(self.slots[row]) for row, end in ends.items()}
        for rows in self._groups(left):
            width = left[rows[0]]
            ids, mask = pad_left([self.rows[row][: ends[row]] for row in rows])
            past, _ = pad_left([self.slots[row][: max(0, ends[row] - width)] for row in rows])
            cache = self.pool.cache(past.to(self.runner.device), keep) if keep or past.numel() else None
            for row in rows if keep else ():
                self.pool.size += width
                self.slots[row] = [*self.slots[row], *range(self.pool.size - left[row], self.pool.size)]
            yield Pass(rows, ids[:, -width:], mask, cache)

    def _groups(self, left: dict[int, int]) -> Iterator[list[int]]:
        """Rows with about as many tokens `left`, the longest first."""
        allowed = self.limits.padding_tokens if self.runner.caching >= Caching.PADDED else 0
        regime = {row: self.runner.rope.regime(len(self.rows[row])) for row in left}
        group: list[int] = []
        padding = 0
        for row in sorted(left, key=lambda row: (-regime[row], -left[row])):
            first = group[0] if group else row
            padding += left[first] - left[row]
            full = (len(group) + 1) * left[first] > self.limits.pass_tokens
            if group and (full or padding > allowed or regime[row] != regime[first]):
                yield group
                group, padding = [], 0
            group.append(row)
        yield group

    def _next_prefixes(
        self, openings: dict[int, list[int]], shortest: int
    ) -> Iterator[tuple[list[int], int]]:
        """The largest sets of rows that have a prefix worth feeding, each with where it ends."""
        branches = [list(openings)]
        while branches:
            if len(rows := branches.pop()) < 2:
                continue
            extremes = zip(*(pick(openings[row] for row in rows) for pick in (min, max)), strict=False)
            end = len(list(takewhile(lambda pair: pair[0] == pair[1], extremes)))
            new = end - max(len(self.slots[row]) for row in rows)
            if new >= max(shortest, _LEAST_SHARE * (min(len(self.rows[row]) for row in rows) - end)):
                yield rows, end
                continue
            by_next_token = defaultdict(list)
            for row in rows:
                if len(openings[row]) > end:
                    by_next_token[openings[row][end]].append(row)
            branches += by_next_token.values()


def prefill(runner: Runner, prompts: Sequence[list[int]], room: int) -> Prefilled:
    """Feed each distinct prompt once, before `room` more tokens are decoded."""
    numbers: dict[tuple[int, ...], int] = {}
    origins = [numbers.setdefault(tuple(prompt), len(numbers)) for prompt in prompts]
    distinct, mask = list(map(list, numbers)), pad_left(prompts)[1].to(runner.device)
    if runner.caching is not Caching.SHARED:
        states, output = runner.run(*pad_left(distinct), 1, use_cache=True)
        cache = output[runner.cache_name]
        if len(distinct) < len(prompts):
            cache.reorder_cache(torch.tensor(origins))
        return Prefilled(states[origins, 0], output.logits[origins, -1], mask, cache)

    prefiller, last = Prefiller(runner, distinct), dict[int, tuple[Tensor, Tensor]]()
    prefiller.feed_prefixes([len(prompt) - 1 for prompt in distinct], SHORTEST_PREFIX)
    for rows, ids, pass_mask, cache in prefiller.passes(keep=True):
        states, output = runner.run(ids, pass_mask, 1, cache=cache, use_cache=True)
        # A copy, since some models give the logits of every position.
        last |= zip(rows, zip(states[:, 0], output.logits[:, -1].clone(), strict=True), strict=True)
    states, logits = map(torch.stack, zip(*(last[row] for row in origins), strict=True))
    slots, _ = pad_left([prefiller.slots[row] for row in origins])
    return Prefilled(states, logits, mask, prefiller.pool.unpack(slots.to(runner.device), room))
