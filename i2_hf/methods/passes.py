"""Further passes of the language model, for the methods that need more than the cached states."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from i2_hf.backends.batching import gather
from i2_hf.backends.decoding import decode, trace_options
from i2_hf.backends.reader import StateReader, whole
from i2_hf.backends.requests import Choose, Replay, replay_of
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.features.trace import Trace, distribution
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.runtime.progress import progress_bar

Result = TypeVar("Result")


class Sample(NamedTuple):
    text: str
    mean_logprob: float


def builder_of(model: InternalInspectorForCausalLM, rows: StateDataset) -> RequestBuilder:
    """Asks as `rows` were asked."""
    return RequestBuilder(
        model.config, model.generation_config, model.reader, model.tokenizer, prompts=rows.provenance.prompts
    )


def with_states(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """`rows` with the states that `model` reads. Those not in the cache cost one forward pass."""
    spec = model.reader.spec
    if spec.sentences != rows.spec.sentences:
        kinds = {True: "sentences", False: "whole answers"}
        raise DataError(
            f"The probe is for {kinds[spec.sentences]}, and these rows were collected for "
            f"{kinds[rows.spec.sentences]}. Use data of its own kind."
        )
    if all(row.stored.spec.holds(spec) for row in rows.rows):
        return rows.reading(spec)
    builder = builder_of(model, rows)
    requests = [replay_of(builder.request(row.example), row.completion) for row in rows.rows]
    filled = zip(
        rows.rows,
        CachedBackend(rows.provenance.cache, builder.reader, "Reading").store(requests),
        strict=True,
    )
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

    sizes = [request.size * len(request.options) for request in requests]
    return in_batches(read, sizes, reader.limits.batch_tokens, label)


def sample_answers(builder: RequestBuilder, example: Example, count: int) -> list[Sample]:
    """Answers drawn at temperature 1. The question seeds them, so its neighbours have no say."""
    example = replace(example, response=None)
    request = builder.request(example)
    assert not isinstance(request, Replay)
    sampler = torch.Generator().manual_seed(int(example.identity, 16))

    def pick(logits: Tensor) -> Tensor:
        return distribution(logits)[0].exp().cpu().multinomial(1, generator=sampler)[:, 0].to(logits.device)

    if isinstance(request, Choose):
        [traces] = trace_options(builder.reader, [request.prompt], [request.options])
        chances = torch.stack([trace.logprobs.sum() for trace in traces]).softmax(0).cpu()
        picks = chances.multinomial(count, replacement=True, generator=sampler).tolist()
        drawn = [(whole(request.options[i]), traces[i]) for i in picks]
    else:
        drawn = decode(builder.reader, [replace(request, settings={})] * count, pick)
    return [
        Sample(builder.text(example, request, completion), float(np.mean(trace.logprobs.tolist() or 0)))
        for completion, trace in drawn
    ]
