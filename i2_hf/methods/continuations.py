"""Score any number of continuations after a prompt that is fed once. Gradients flow, for fine-tuning."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache

from i2_hf.backends import kv_cache
from i2_hf.backends.batching import pad_left
from i2_hf.backends.reader import StateReader
from i2_hf.backends.runner import Caching


class PrefilledPrompts:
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
        ids, own_mask = _pad_right(continuations)
        mask, steps = torch.cat([self._mask[rows], own_mask], 1), ids.shape[1]
        if self._cache is None:
            _, output = self._reader.run(torch.cat([self._ids[rows], ids], 1), mask, steps, use_cache=False)
        else:
            _, output = self._reader.run(ids, mask, steps, cache=kv_cache.select(self._cache, rows))
        return torch.cat([first, output.logits[:, -steps:].log_softmax(-1, dtype=torch.float32)], 1)

    def scores(self, options: Sequence[Sequence[list[int]]]) -> Tensor:
        """(prompts, most options): each option's summed log-probability, and -inf where there is none."""
        rows = [row for row, own in enumerate(options) for _ in own]
        continuations = [option for own in options for option in own]
        logprobs = self.logprobs(rows, [continuation[:-1] for continuation in continuations])
        ids, mask = (tensor.to(logprobs.device) for tensor in _pad_right(continuations))
        sums = logprobs.gather(-1, ids[..., None])[..., 0].masked_fill(mask == 0, 0).sum(1)
        by_prompt = list(sums.split([len(own) for own in options]))
        return torch.nn.utils.rnn.pad_sequence(by_prompt, batch_first=True, padding_value=-torch.inf)


def _pad_right(rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
    ids, mask = pad_left([row[::-1] for row in rows])
    return ids.flip(1), mask.flip(1)
