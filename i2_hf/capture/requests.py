"""Prompts in, answers and their features out, whichever way each answer comes about."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from i2_hf.capture.batching import DECODING_TOKENS, REPLAY_TOKENS, run_batched
from i2_hf.capture.content import Completion, Stops
from i2_hf.capture.decoding import decode, trace_options
from i2_hf.capture.features import Features, Trace
from i2_hf.capture.reader import StateReader

Traced = list[tuple[Completion, Trace]]
Runner = Callable[..., Traced]


@dataclass(frozen=True)
class Write:
    """Let the model write the answer."""

    prompt: list[int]
    stops: Stops
    max_new_tokens: int

    @property
    def size(self) -> int:
        return len(self.prompt) + self.max_new_tokens


@dataclass(frozen=True)
class Choose:
    """Take the option with the highest log-probability per character."""

    prompt: list[int]
    options: list[list[int]]
    characters: list[int]

    @property
    def size(self) -> int:
        return len(self.prompt) + max(map(len, self.options)) + 1

    def scores(self, traces: Sequence[Trace]) -> list[float]:
        return [float(t.logprobs.sum()) / n for t, n in zip(traces, self.characters, strict=True)]


@dataclass(frozen=True)
class Replay:
    """Read an answer that already exists."""

    prompt: list[int]
    completion: Completion

    @property
    def size(self) -> int:
        return len(self.prompt) + self.completion.end


Request = Write | Choose | Replay


class Reply(NamedTuple):
    completion: Completion
    features: Features  # one row, on the CPU


def fulfil(
    reader: StateReader, requests: Sequence[Request], bulk: bool = False
) -> Iterator[dict[int, Reply]]:
    """Yield the replies a batch at a time, by their request's index. `bulk` trades latency for throughput."""
    runners: dict[type, Runner] = {Write: _write, Choose: _choose, Replay: partial(_replay, bulk=bulk)}
    alike = defaultdict(list)
    for index, request in enumerate(requests):
        settings = (request.stops.strings, request.max_new_tokens) if isinstance(request, Write) else ()
        alike[type(request), settings].append(index)

    for (kind, _), indices in alike.items():
        group = [requests[index] for index in indices]
        budget = REPLAY_TOKENS if kind is Replay else DECODING_TOKENS
        # Options of one length run together, each on its own copy of the prompt's cache.
        sizes = [r.size * (len(r.options) if isinstance(r, Choose) else 1) for r in group]
        for batch in run_batched(partial(_run, runners[kind], reader, group), sizes, budget):
            yield {indices[row]: reply for row, reply in batch.items()}


def _run(runner: Runner, reader: StateReader, group: list[Request], rows: list[int]) -> list[Reply]:
    traced = runner(reader, [group[row] for row in rows])
    pooled = [(completion, trace.pool(reader.spec.positions)) for completion, trace in traced]
    return [Reply(c, Features(f.states.cpu(), f.statistics.cpu())) for c, f in pooled]


def _write(reader: StateReader, batch: list[Write]) -> Traced:
    prompts = [request.prompt for request in batch]
    return decode(reader, prompts, batch[0].stops, batch[0].max_new_tokens)


def _choose(reader: StateReader, batch: list[Choose]) -> Traced:
    chosen = []
    all_traces = trace_options(reader, [r.prompt for r in batch], [r.options for r in batch])
    for request, traces in zip(batch, all_traces, strict=True):
        scores = request.scores(traces)
        best = scores.index(max(scores))
        tokens = request.options[best]
        chosen.append((Completion(tokens, 0, len(tokens), stopped=True), traces[best]))
    return chosen


def _replay(reader: StateReader, batch: list[Replay], bulk: bool) -> Traced:
    completions = [request.completion for request in batch]
    contexts = [request.completion.context(request.prompt) for request in batch]
    traces = reader.replay(contexts, [completion.content for completion in completions], share_opening=bulk)
    return list(zip(completions, traces, strict=True))
