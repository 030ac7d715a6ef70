"""Further passes of the language model, for the methods that need more than the cached states."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from transformers import DynamicCache

from i2_hf.backends import kv_cache
from i2_hf.backends.batched import trace_options
from i2_hf.backends.batching import gather, pad_left
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, replay_of
from i2_hf.backends.runner import Caching
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.checked import checked_again
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.features.trace import Trace
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.modeling import InternalInspectorForCausalLM


def builder_of(model: InternalInspectorForCausalLM, rows: StateDataset) -> RequestBuilder:
    """Asks as `rows` were asked."""
    return RequestBuilder(
        model.config, model.generation_config, model.reader, model.tokenizer, prompts=rows.provenance.prompts
    )


def with_states(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """`rows` with the states that `model` reads. Those not in the cache cost one forward pass."""
    if model.checker:
        return checked_again(model, rows)
    spec = model.reader.spec
    if (rows.needs_parts and not spec.kinds) or not (rows.spec.kinds or model.config.scores_whole_answers):
        kinds = {True: "sentences", False: "whole answers"}
        raise DataError(
            f"The probe is for {kinds[bool(spec.kinds)]}, and these rows were collected for "
            f"{kinds[bool(rows.spec.kinds)]}. Use data of its own kind."
        )
    if all(row.stored.spec.holds(spec) for row in rows.rows):
        return rows.reading(spec)
    builder, answers = builder_of(model, rows), rows.rows
    asked = [builder.request(row.example) for row in answers]
    if spec.kinds != rows.spec.kinds:
        answers = [
            row.with_parts(builder.stops.with_parts(request.prompt, row.with_parts(()).completion).parts)
            for row, request in zip(answers, asked, strict=True)
        ]
    requests = [replay_of(request, row.completion) for row, request in zip(answers, asked, strict=True)]
    results = CachedBackend(rows.provenance.cache, builder.reader, "Reading").store(requests)
    filled = [replace(row, stored=stored) for row, (_, stored) in zip(answers, results, strict=True)]
    return replace(rows, rows=filled, spec=spec)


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
    return gather(read, sizes, reader.limits.batch_tokens, label)


def check_fits(model: InternalInspectorForCausalLM, example: Example, tokens: int, what: str) -> None:
    if (limit := model.reader.context_length) and tokens > limit:
        raise DataError(
            f"{example.origin}: {what} takes {tokens:,} tokens, and the model's context holds "
            f"{limit:,}. Shorten the row, or leave out the methods that do so."
        )


class PrefilledPrompts:
    """Scores any number of continuations after prompts that are fed once. Gradients flow."""

    def __init__(self, reader: StateReader, prompts: Sequence[list[int]]) -> None:
        self._reader = reader
        self._ids, self._mask = pad_left(prompts)
        cache = DynamicCache() if reader.caching is Caching.SHARED else None
        _, output = reader.run(self._ids, self._mask, 1, cache=cache, use_cache=cache is not None)
        # Activation checkpointing leaves the cache empty.
        self._cache = cache if cache is not None and cache.get_seq_length() else None
        self.next_logprobs: Tensor = output.logits[:, -1].log_softmax(-1, dtype=torch.float32)

    def logprobs(self, rows: list[int], continuations: Sequence[list[int]]) -> Tensor:
        """(continuations, longest + 1, vocabulary): before the first token, and after each one."""
        first = self.next_logprobs[rows, None]
        if not any(continuations):
            return first
        ids, new_mask = _pad_right(continuations)
        mask, steps = torch.cat([self._mask[rows], new_mask], 1), ids.shape[1]
        if self._cache is None:
            _, output = self._reader.run(torch.cat([self._ids[rows], ids], 1), mask, steps, use_cache=False)
        else:
            _, output = self._reader.run(ids, mask, steps, cache=kv_cache.select(self._cache, rows))
        return torch.cat([first, output.logits[:, -steps:].log_softmax(-1, dtype=torch.float32)], 1)

    def scores(self, options: Sequence[Sequence[list[int]]]) -> Tensor:
        """(prompts, most options): each option's summed log-probability, and -inf where there is none."""
        rows = [row for row, group in enumerate(options) for _ in group]
        continuations = [option for group in options for option in group]
        logprobs = self.logprobs(rows, [continuation[:-1] for continuation in continuations])
        ids, mask = (tensor.to(logprobs.device) for tensor in _pad_right(continuations))
        sums = logprobs.gather(-1, ids[..., None])[..., 0].masked_fill(mask == 0, 0).sum(1)
        by_prompt = list(sums.split(list(map(len, options))))
        return torch.nn.utils.rnn.pad_sequence(by_prompt, batch_first=True, padding_value=-torch.inf)


def _pad_right(rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
    ids, mask = pad_left([row[::-1] for row in rows])
    return ids.flip(1), mask.flip(1)
