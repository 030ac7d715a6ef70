"""Further passes of the language model, for the methods that need more than the cached states."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from i2_hf.asking import Asker
from i2_hf.capture.batching import DECODING_TOKENS, gather
from i2_hf.capture.content import Completion
from i2_hf.capture.decoding import decode, trace_options
from i2_hf.capture.features import Trace
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Choose, Replay
from i2_hf.data.example import Example
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.progress import progress_bar
from i2_hf.training.dataset import StateDataset
from i2_hf.training.filling import fill

Result = TypeVar("Result")


class Sample(NamedTuple):
    text: str
    mean_logprob: float


def asker_of(model: InternalInspectorForCausalLM, rows: StateDataset) -> Asker:
    """Asks as `rows` were asked."""
    config = copy.copy(model.config)
    config.prompts = rows.provenance.prompts
    return Asker(config, model._reader, model.tokenizer)


def with_states(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """`rows` with the states that `model` reads. Those not in the cache cost one forward pass."""
    spec = model._reader.spec
    if all(row.stored.spec.holds(spec) for row in rows.rows):
        return rows.reading(spec)
    asker = asker_of(model, rows)
    requests = [Replay(asker.request(row.example).prompt, row.completion) for row in rows.rows]
    filled = zip(rows.rows, fill(rows.provenance.cache, asker.reader, requests, "Reading"), strict=True)
    return replace(rows, rows=[replace(row, stored=stored) for row, (_, stored) in filled], spec=spec)


def in_batches(
    function: Callable[[list[int]], list[Result]], lengths: Sequence[int], budget: int, label: str
) -> list[Result]:
    with progress_bar(label, len(lengths)) as progress:
        return gather(function, lengths, budget, progress.update)


def read_options(
    reader: StateReader, requests: Sequence[Choose], keep: Callable[[Choose, list[Trace]], Tensor], label: str
) -> list[Tensor]:
    """For each request, what `keep` takes from the traces of its options."""

    def read(batch: list[int]) -> list[Tensor]:
        own = [requests[row] for row in batch]
        traces = trace_options(reader, [r.prompt for r in own], [r.options for r in own])
        return [keep(*pair).float().cpu() for pair in zip(own, traces, strict=True)]

    return in_batches(read, [r.size * len(r.options) for r in requests], DECODING_TOKENS, label)


def sample_answers(asker: Asker, example: Example, count: int) -> list[Sample]:
    """Answers drawn at temperature 1. The question seeds them, so its neighbours have no say."""
    example = replace(example, response=None)
    request = asker.request(example)
    assert not isinstance(request, Replay)
    sampler = torch.Generator().manual_seed(int(example.identity, 16))
    if isinstance(request, Choose):
        [traces] = trace_options(asker.reader, [request.prompt], [request.options])
        chances = torch.stack([trace.logprobs.sum() for trace in traces]).softmax(0).cpu()
        picks = chances.multinomial(count, replacement=True, generator=sampler).tolist()
        drawn = [(Completion(request.options[i], 0, len(request.options[i]), True), traces[i]) for i in picks]
    else:
        drawn = decode(asker.reader, [request.prompt] * count, request.stops, request.max_new_tokens, sampler)
    return [
        Sample(asker.text(example, request, completion), float(np.mean(trace.logprobs.tolist() or 0)))
        for completion, trace in drawn
    ]
