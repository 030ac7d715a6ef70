"""Further passes of the language model, for the methods that need more than the cached states."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from i2_hf.backends.batching import gather
from i2_hf.backends.decoding import trace_options
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, replay_of
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.features.trace import Trace
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.runtime.progress import progress_bar

Result = TypeVar("Result")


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
    results = CachedBackend(rows.provenance.cache, builder.reader, "Reading").store(requests)
    filled = [replace(row, stored=stored) for row, (_, stored) in zip(rows.rows, results, strict=True)]
    return replace(rows, rows=filled, spec=spec)


def in_batches(
    function: Callable[[list[int]], list[Result]], lengths: Sequence[int], budget: int, label: str
) -> list[Result]:
    with progress_bar(label, len(lengths)) as progress:
        return gather(function, lengths, budget, progress.update)


def read_options(
    reader: StateReader,
    requests: Sequence[Choose],
    label: str,
    keep: Callable[[Trace], Tensor] = lambda trace: trace.logprobs.sum(),
) -> list[Tensor]:
    """For each request, (options, ...): what `keep` takes from each, by default its log-probability."""

    def read(batch: list[int]) -> list[Tensor]:
        prompts, options = [requests[i].prompt for i in batch], [requests[i].options for i in batch]
        found = trace_options(reader, prompts, options)
        return [torch.stack(list(map(keep, traces))).float().cpu() for traces in found]

    sizes = [request.size * len(request.options) for request in requests]
    return in_batches(read, sizes, reader.limits.batch_tokens, label)


def check_fits(model: InternalInspectorForCausalLM, example: Example, tokens: int, what: str) -> None:
    if (limit := model.reader.context_length) and tokens > limit:
        raise DataError(
            f"{example.origin}: {what} takes {tokens:,} tokens, and the model's context holds "
            f"{limit:,}. Shorten the row, or leave out the methods that do so."
        )
