"""Follow the language model's own `generate` step by step, so that no second pass is needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import StoppingCriteria

from i2_hf.capture import key_values
from i2_hf.capture.features import Trace, distribution
from i2_hf.capture.hooks import watch
from i2_hf.capture.reader import Recording, StateReader, is_key_value_cache


class Follower(StoppingCriteria):
    """A stopping criterion that stops nothing: `generate` calls it once a token has been chosen.

    If a step is anything but one forward pass and one new token per row, the follower is `lost`,
    and its caller falls back on a teacher-forced pass.
    """

    def __init__(self, reader: StateReader, on_step: Callable[[Self], None] | None = None) -> None:
        self.reader, self.on_step = reader, on_step
        self.lost = False
        self.tokens: list[Tensor] = []
        self._states: list[Tensor] = []
        self._entropies: list[Tensor] = []
        self._logprobs: list[Tensor] = []
        self._logits: list[Tensor] = []
        self._recording: Recording

    @contextmanager
    def following(self) -> Iterator[None]:
        def keep_logits(_index: int, output: Any) -> None:
            self._logits.append(output.logits[:, -1])

        with self.reader.record(steps=1) as self._recording, watch([self.reader.model], keep_logits):
            yield

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        logits, self._logits = self._logits, []
        rows = len(input_ids)
        self.lost |= len(logits) != 1 or len(logits[0]) != rows or not self._recording.complete
        if not self.lost:
            logprobs = self._add_step(self._recording.take(rows), logits[0])
            self.tokens.append(input_ids[:, -1].to(logprobs.device, copy=True))
            self._logprobs.append(logprobs.gather(-1, self.tokens[-1][:, None])[:, 0])
            if self.on_step:
                self.on_step(self)
        return input_ids.new_zeros(rows, dtype=torch.bool)

    def saw(self, new_tokens: Tensor) -> bool:
        """Whether the recorded steps are the ones that made `new_tokens` (rows, steps)."""
        if self.lost or not self.tokens:
            return False
        # On a GPU, `generate` may run a step past the end and undo it.
        seen = torch.stack(self.tokens, dim=1)[:, : new_tokens.shape[1]]
        return torch.equal(seen.cpu(), new_tokens.cpu())

    @torch.no_grad()
    def feed_last_token(self, cache: Any, prompt_mask: Tensor) -> bool:
        """Take the step that `generate` leaves out, if `cache` allows it without being changed."""
        if not is_key_value_cache(cache):
            return False
        mask = pad(prompt_mask, (0, len(self.tokens)), value=1)
        states, output = self.reader.run(
            self.tokens[-1][:, None], mask, 1, cache=key_values.fork(cache), use_cache=True
        )
        self._add_step(states, output.logits[:, -1])
        return True

    def traces(self) -> list[Trace]:
        """Each row's trace so far. The newest token has no state until it has been fed."""
        columns = (self._states, self._entropies, self._logprobs)
        stacked = [torch.stack(column, dim=1) for column in columns]
        return [Trace(*row) for row in zip(*stacked, strict=True)]

    def _add_step(self, states: Tensor, logits: Tensor) -> Tensor:
        logprobs, entropies = distribution(logits)
        self._states.append(states[:, 0])
        self._entropies.append(entropies)
        return logprobs
