"""Answer many prompts quickly: no padding in the prefill, one shared prefix, no finished rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from i2_hf.capture import key_values
from i2_hf.capture.content import Completion, Stops
from i2_hf.capture.features import Trace, distribution
from i2_hf.capture.pooling import RECENT_STEPS, RunningPool
from i2_hf.capture.reader import StateReader, pad_left

# Past this many tokens in one pass, activations fall out of a CPU's caches and nothing is gained.
PREFILL_TOKENS = 2_048


@dataclass
class _Row:
    """One answer while it is written."""

    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    completion: Completion | None = None
    pool: RunningPool = field(default_factory=RunningPool)

    @property
    def done(self) -> bool:
        """Whether the answer has ended, and its last content token has been fed to the model."""
        return self.completion is not None and len(self.entropies) > self.completion.end

    def pool_older_steps(self, stops: Stops) -> None:
        older, self.states = self.states[:RECENT_STEPS], self.states[RECENT_STEPS:]
        self.pool.add(torch.stack(older), self.completion or stops.complete(self.prompt, self.tokens))

    def result(self, reader: StateReader) -> tuple[Completion, Trace]:
        answer = self.completion
        assert answer is not None
        rest = Trace(torch.stack(self.states), torch.tensor(self.entropies), torch.tensor(self.logprobs))
        trace = self.pool.finish(rest, answer)
        return answer, trace or reader.replay([answer.context(self.prompt)], [answer.content])[0]


@torch.no_grad()
def decode(
    reader: StateReader,
    prompts: Sequence[list[int]],
    stops: Stops,
    max_new_tokens: int,
    sampler: torch.Generator | None = None,
) -> list[tuple[Completion, Trace]]:
    """The answer to each prompt, with the trace of its content. Without a `sampler` it is greedy."""
    if len(prompts) > 1 and not reader.caches_keys_and_values:
        return [decode(reader, [prompt], stops, max_new_tokens, sampler)[0] for prompt in prompts]

    states, logits, cache, mask = _prefill(reader, prompts, max_new_tokens)
    rows = active = [_Row(prompt) for prompt in prompts]
    while True:
        logprobs, entropies = distribution(logits)
        if sampler is None:
            tokens = logits.argmax(-1, keepdim=True)
        else:
            tokens = logprobs.exp().cpu().multinomial(1, generator=sampler).to(logits.device)
        chosen = logprobs.gather(-1, tokens)
        step = (states.cpu(), entropies.tolist(), tokens.tolist(), chosen.tolist())
        for row, state, entropy, [token], [logprob] in zip(active, *step, strict=True):
            row.states.append(state)
            row.entropies.append(entropy)
            if row.completion is None:
                row.tokens.append(token)
                row.logprobs.append(logprob)
                if len(row.tokens) == max_new_tokens or stops.reached(row.tokens):
                    row.completion = stops.complete(row.prompt, row.tokens)
            if len(row.states) == 2 * RECENT_STEPS:
                row.pool_older_steps(stops)

        kept = _compacted([index for index, row in enumerate(active) if not row.done])
        if not kept:
            return [row.result(reader) for row in rows]
        if len(kept) < len(active):
            cache.reorder_cache(torch.tensor(kept))
        active, mask = [active[index] for index in kept], pad(mask[kept], (0, 1), value=1)
        states, output = reader.run(tokens[kept], mask, 1, cache=cache, use_cache=True)
        states, logits = states[:, 0], output.logits[:, -1]


@torch.no_grad()
def trace_options(
    reader: StateReader, prompts: Sequence[list[int]], options: Sequence[list[list[int]]]
) -> list[list[Trace]]:
    """The trace of every option after its prompt. Each prompt is computed once."""
    if not reader.caches_keys_and_values:
        return [reader.replay([p] * len(o), o) for p, o in zip(prompts, options, strict=True)]

    first_states, first_logits, cache, mask = _prefill(reader, prompts, 0)
    traces: list[list[Trace]] = [[] for _ in prompts]
    pending = [(row, option) for row, own in enumerate(options) for option in own]
    by_length = defaultdict(list)
    for index, (_, option) in enumerate(pending):
        by_length[len(option)].append(index)

    found: dict[int, Trace] = {}
    for length, indices in by_length.items():
        rows = [pending[index][0] for index in indices]
        ids = torch.tensor([pending[index][1] for index in indices])
        states, output = reader.run(
            ids, pad(mask[rows], (0, length), value=1), length, cache=key_values.select(cache, rows)
        )
        for at, (index, row) in enumerate(zip(indices, rows, strict=True)):
            found[index] = Trace.from_logits(
                torch.cat([first_states[row, None], states[at]]),
                torch.cat([first_logits[row, None], output.logits[at]]),
                ids[at],
            )
    for index, (row, _) in enumerate(pending):
        traces[row].append(found[index])
    return traces


def _prefill(
    reader: StateReader, prompts: Sequence[list[int]], room: int
) -> tuple[Tensor, Tensor, Any, Tensor]:
    """Feed the prompts. Returns last states, last logits, and a left-padded cache with its mask.

    The cache has `room` for that many more tokens.
    """
    _, mask = pad_left(prompts)
    if not reader.caches_keys_and_values:
        states, output = reader.run(torch.tensor(prompts), mask, 1, use_cache=True)
        return states[:, 0], output.logits[:, -1], output[reader.cache_name], mask

    prefix, shared = reader.feed_opening(prompts)
    groups, states_by_group, logits_by_group, caches = _equal_lengths(prompts, shared), [], [], []
    for group in groups:
        ids = torch.tensor([prompts[row] for row in group])
        caches.append(key_values.select(prefix, [0] * len(group)))
        states, output = reader.run(
            ids[:, shared:], torch.ones_like(ids), 1, cache=caches[-1], use_cache=True
        )
        states_by_group.append(states[:, 0])
        logits_by_group.append(output.logits[:, -1])

    order = torch.tensor([row for group in groups for row in group]).argsort()
    cache = key_values.join(caches, mask.shape[1], room)
    cache.reorder_cache(order)
    return torch.cat(states_by_group)[order], torch.cat(logits_by_group)[order], cache, mask


def _equal_lengths(prompts: Sequence[list[int]], shared: int) -> list[list[int]]:
    """Row numbers, in groups that need no padding."""
    by_length = defaultdict(list)
    for row, prompt in enumerate(prompts):
        by_length[len(prompt)].append(row)
    groups = []
    for length, rows in by_length.items():
        size = max(1, PREFILL_TOKENS // (length - shared))
        groups += [rows[at : at + size] for at in range(0, len(rows), size)]
    return groups


def _compacted(kept: list[int]) -> list[int]:
    """`kept`, with the last rows moved into the gaps and all others left in their place."""
    staying, last = set(kept), reversed(kept)
    return [place if place in staying else next(last) for place in range(len(kept))]
