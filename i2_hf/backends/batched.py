"""The backend of this process: it decodes, chooses or replays, a batch of similar requests at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from i2_hf.backends.batch_engine import RECURRENT_ROWS, BatchEngine
from i2_hf.backends.batching import MAX_ROWS, run_batched
from i2_hf.backends.decoding import Decoder
from i2_hf.backends.generation import generate_request
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, Replay, Request, Write
from i2_hf.backends.runner import Caching
from i2_hf.backends.sampling import Picker, pick_tokens
from i2_hf.claims.claim import Completion, whole
from i2_hf.features.trace import PooledAnswer, Trace


@dataclass(frozen=True)
class BatchBackend:
    """Without `statistics`, a replay ends at the last tap, and has no statistic but its length."""

    reader: StateReader
    statistics: bool = True

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, PooledAnswer]]:
        reader = self.reader
        few = reader.device.type == "cpu" and reader.caching is not Caching.SHARED
        for kind in (Write, Choose, Replay):
            indices = [index for index, request in enumerate(requests) if type(request) is kind]
            group = [requests[index] for index in indices]
            sizes = [r.size * (len(r.options) if isinstance(r, Choose) else 1) for r in group]
            prompts = [request.prompt for request in group]
            budget = reader.limits.batch_tokens if group else 0
            rows = RECURRENT_ROWS if few else MAX_ROWS
            for batch in run_batched(partial(self._answer, group), sizes, budget, prompts, rows):
                yield {indices[row]: answer for row, answer in batch.items()}

    def _answer(self, group: Sequence[Any], rows: list[int]) -> list[PooledAnswer]:
        batch = [group[row] for row in rows]
        prompts = [request.prompt for request in batch]
        if isinstance(batch[0], Replay):
            given = [(request.completion, None) for request in batch]
            return self.reader.pool(prompts, given, self.statistics)
        answer = decode if isinstance(batch[0], Write) else _choose
        return self.reader.pool(prompts, answer(self.reader, batch))


def decode(
    reader: StateReader, requests: Sequence[Write], pick: Picker | None = None
) -> list[tuple[Completion, Trace]]:
    """The answer to each request, with the trace of its content. `pick` stands in for their `sampling`."""
    decoder = reader.decoder or Decoder(reader, BatchEngine(reader), pick)
    try:
        accumulators = [decoder.add(str(n), r) if decoder.takes(r) else None for n, r in enumerate(requests)]
        while decoder.rows:
            decoder.step()
    finally:
        decoder.reset()
    written = []
    for request, accumulator in zip(requests, accumulators, strict=True):
        if accumulator is None:
            written.append(generate_request(reader, request, pick))
        else:
            answer = accumulator.completion()
            trace = accumulator.trace(answer) or reader.replay([request.prompt], [answer])[0]
            written.append((answer, trace))
    return written


def trace_options(
    reader: StateReader, prompts: Sequence[list[int]], options: Sequence[list[list[int]]]
) -> list[list[Trace]]:
    """The trace of every option after its prompt."""
    repeated = [prompt for prompt, listed in zip(prompts, options, strict=True) for _ in listed]
    answers = [whole(option) for listed in options for option in listed]
    traces = iter(reader.replay(repeated, answers, every_step=True))
    return [[next(traces) for _ in listed] for listed in options]


def _choose(reader: StateReader, requests: Sequence[Choose]) -> list[tuple[Completion, Trace]]:
    chosen = []
    all_traces = trace_options(reader, [r.prompt for r in requests], [r.options for r in requests])
    for request, traces in zip(requests, all_traces, strict=True):
        scores = [float(t.logprobs.sum()) for t in traces] if request.sampling else request.scores(traces)
        best = int(pick_tokens(torch.tensor([scores], dtype=torch.float64), [request.sampling], [0]))
        chosen.append((whole(request.options[best]), traces[best]))
    return chosen
