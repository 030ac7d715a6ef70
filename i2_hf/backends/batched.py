"""The backend of this process: it decodes, chooses or replays, a batch of similar requests at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from i2_hf.backends.batching import MAX_ROWS, run_batched
from i2_hf.backends.decoding import decode, trace_options
from i2_hf.backends.reader import StateReader, whole
from i2_hf.backends.requests import Choose, Replay, Reply, Request, Write
from i2_hf.backends.runner import Caching
from i2_hf.backends.sampling import pick_tokens
from i2_hf.claims.transcript import Completion
from i2_hf.features.trace import Trace

Traced = list[tuple[Completion, Trace]]

# A state-space layer takes tens of megabytes a row, and a CPU that runs out of memory does not say so.
_RECURRENT_ROWS = 32


@dataclass(frozen=True)
class BatchBackend:
    """Without `statistics`, a replay ends at the last tap, and has no statistic but its length."""

    reader: StateReader
    statistics: bool = True

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        reader = self.reader
        few = reader.device.type == "cpu" and reader.caching is not Caching.SHARED
        for kind, run in ((Write, partial(decode, reader)), (Choose, self._choose), (Replay, self._replay)):
            if not (indices := [index for index, request in enumerate(requests) if type(request) is kind]):
                continue
            group = [requests[index] for index in indices]
            sizes = [r.size * (len(r.options) if isinstance(r, Choose) else 1) for r in group]
            for batch in run_batched(
                partial(self._replies, run, group),
                sizes,
                reader.limits.batch_tokens,
                [request.prompt for request in group],
                _RECURRENT_ROWS if few else MAX_ROWS,
            ):
                yield {indices[row]: reply for row, reply in batch.items()}

    def _replies(self, run: Callable[[Any], Traced], group: list[Request], rows: list[int]) -> list[Reply]:
        traced = run([group[row] for row in rows])
        return [Reply.pooled(completion, trace, self.reader.spec) for completion, trace in traced]

    def _choose(self, batch: list[Choose]) -> Traced:
        chosen = []
        all_traces = trace_options(self.reader, [r.prompt for r in batch], [r.options for r in batch])
        for request, traces in zip(batch, all_traces, strict=True):
            scores = [float(t.logprobs.sum()) for t in traces] if request.sampling else request.scores(traces)
            best = int(pick_tokens(torch.tensor([scores], dtype=torch.float64), [request.sampling], [0]))
            chosen.append((whole(request.options[best]), traces[best]))
        return chosen

    def _replay(self, batch: list[Replay]) -> Traced:
        completions = [request.completion for request in batch]
        traces = self.reader.replay([r.prompt for r in batch], completions, statistics=self.statistics)
        return list(zip(completions, traces, strict=True))
