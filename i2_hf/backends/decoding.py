"""Write many answers at once. Finished rows leave the batch, and only the tokens go to the host."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from i2_hf.backends.draft import Draft
from i2_hf.backends.generation import generate_request, logits_processors, step_by_step
from i2_hf.backends.prefill import prefill
from i2_hf.backends.reader import StateReader, whole
from i2_hf.backends.requests import Write
from i2_hf.backends.runner import Caching
from i2_hf.backends.sampling import Picker, pick_tokens
from i2_hf.claims.transcript import Completion
from i2_hf.features.trace import Trace, token_statistics


class _Row(Draft):
    """One answer of a batch, with its own logits processors."""

    def __init__(self, reader: StateReader, number: int, request: Write) -> None:
        super().__init__(request)
        self.number, self.processors = number, logits_processors(reader, request)
        self.ids = torch.tensor([request.prompt], device=reader.device if self.processors else "cpu")

    def finish(self, reader: StateReader, entropies: Tensor, logprobs: Tensor) -> tuple[Completion, Trace]:
        answer = self.completion()
        trace = self._trace(answer, entropies, logprobs)
        return answer, trace or reader.replay([self.request.prompt], [answer])[0]


def decode(
    reader: StateReader, requests: Sequence[Write], pick: Picker | None = None
) -> list[tuple[Completion, Trace]]:
    """The answer to each request, with the trace of its content. `pick` stands in for their `sampling`."""
    written, batches = {}, defaultdict(list)
    for number, request in enumerate(requests):
        regime = reader.rope.regime(len(request.prompt))
        if reader.caching and regime == reader.rope.regime(request.size) and step_by_step(request.settings):
            batches[regime if reader.caching >= Caching.PADDED else number].append(number)
        else:
            written[number] = generate_request(reader, request, pick)
    for numbers in batches.values():
        written |= zip(
            numbers, _decode_batch(reader, [requests[number] for number in numbers], pick), strict=True
        )
    return [written[number] for number in range(len(requests))]


def trace_options(
    reader: StateReader, prompts: Sequence[list[int]], options: Sequence[list[list[int]]]
) -> list[list[Trace]]:
    """The trace of every option after its prompt."""
    repeated = [prompt for prompt, own in zip(prompts, options, strict=True) for _ in own]
    traces = iter(
        reader.replay(repeated, [whole(option) for own in options for option in own], every_step=True)
    )
    return [[next(traces) for _ in own] for own in options]


@torch.no_grad()
def _decode_batch(
    reader: StateReader, requests: list[Write], pick: Picker | None
) -> list[tuple[Completion, Trace]]:
    active = [_Row(reader, number, request) for number, request in enumerate(requests)]
    room = max(request.max_new_tokens for request in requests)
    states, logits, mask, cache = prefill(reader, [request.prompt for request in requests], room)
    # Each step's entropy and log-probability, for the active rows.
    statistics, written = torch.zeros(len(active), 2, room + 1, device=logits.device), {}
    at_once = reader.limits.statistic_steps
    for step in range(room + 1):
        tokens = _next_tokens(active, logits, step, pick)[:, None]
        statistics[:, :, step] = torch.stack(token_statistics(logits.split(at_once), tokens[:, 0]), dim=1)
        for index, (row, own, [token]) in enumerate(zip(active, states, tokens.tolist(), strict=True)):
            row.add_step(own, token)
            if row.done:
                written[row.number] = row.finish(reader, *statistics[index].clone())

        if not (kept := _compacted([index for index, row in enumerate(active) if not row.done])):
            break
        if len(kept) < len(active):
            cache.reorder_cache(torch.tensor(kept))
            active = [active[index] for index in kept]
            tokens, mask, statistics = tokens[kept], mask[kept], statistics[kept]
        mask = pad(mask, (0, 1), value=1)
        states, output = reader.run(tokens, mask, 1, cache=cache, use_cache=True)
        states, logits, cache = states[:, 0], output.logits[:, -1], output.get(reader.cache_name)
    return [written[number] for number in range(len(requests))]


def _next_tokens(rows: list[_Row], logits: Tensor, step: int, pick: Picker | None) -> Tensor:
    """Each row's processors see that row alone, without padding, as they would in its own `generate`."""
    processed = {index: row for index, row in enumerate(rows) if row.processors}
    if processed:
        logits = logits.to(torch.float32, copy=True)
    for index, row in processed.items():
        logits[index] = row.processors(row.ids, logits[index, None])[0]
    samplings = [row.request.sampling for row in rows]
    tokens = pick(logits) if pick else pick_tokens(logits, samplings, [step] * len(rows))
    for index, row in processed.items():
        row.ids = torch.cat([row.ids, tokens[index, None, None]], dim=1)
    return tokens


def _compacted(kept: list[int]) -> list[int]:
    """`kept`, with the last rows moved into the gaps and all others left in their place."""
    staying, last = set(kept), reversed(kept)
    return [place if place in staying else next(last) for place in range(len(kept))]
