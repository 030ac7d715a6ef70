"""Follow the language model's own `generate` step by step, so that no second pass is needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import StoppingCriteria

from i2_hf.backends import kv_cache
from i2_hf.backends.hooks import watch, watch_compiled
from i2_hf.backends.reader import StateReader
from i2_hf.backends.runner import Caching, Recording
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.running import RECENT_STEPS
from i2_hf.features.trace import Step, token_statistics


class Follower(StoppingCriteria):
    """A stopping criterion that stops nothing: `generate` calls it once a token has been chosen.

    If a step is anything but one forward pass and one new token per row, the follower is `lost`,
    and its caller falls back on a teacher-forced pass.

    Steps reach the rows' `accumulators` many at a time, since reading from a GPU makes the host wait.
    With `on_step` each one does at once. A row ends at `padding`.
    """

    def __init__(
        self,
        reader: StateReader,
        accumulators: Sequence[Accumulator],
        padding: int | None,
        on_step: Callable[[Accumulator], None] | None,
    ) -> None:
        self.reader, self.accumulators, self.padding, self.on_step = reader, accumulators, padding, on_step
        self.lost = False
        self.tokens: list[Tensor] = []
        self._at_once = reader.limits.statistic_steps
        self._logits: list[Tensor] = []
        self._waiting: list[tuple[Tensor, Tensor]] = []  # for each step, its states and its `Step` values
        self._last: tuple[Tensor, Tensor] | None = None
        self._recording = Recording(reader.taps, reader.spec, steps=1)

    @contextmanager
    def following(self, compiled: bool) -> Iterator[None]:
        watching = watch_compiled if compiled else watch
        modules = [tap.module for tap in self.reader.taps]
        with watching(modules, self._recording.keep), watching([self.reader.model], self._keep_logits):
            yield

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        logits, self._logits = self._logits, []
        rows = len(input_ids)
        self.lost |= [*map(len, logits)] != [rows] or rows != len(self.accumulators)
        self.lost |= not self._recording.complete
        if not self.lost:
            if len(self._waiting) == RECENT_STEPS:
                self.hand_over()
            self.tokens.append(input_ids[:, -1].to(logits[0].device, copy=True))
            self._record(self._recording.take(rows), logits[0])
            if self.on_step:
                self.hand_over()
                self.on_step(self.accumulators[0])
        return input_ids.new_zeros(rows, dtype=torch.bool)

    def saw(self, new_tokens: Tensor) -> bool:
        """Whether the recorded steps are the ones that made `new_tokens` (rows, steps)."""
        if self.lost or not self.tokens:
            return False
        # On a GPU, `generate` may run a step past the end and undo it.
        seen = torch.stack(self.tokens, dim=1)[:, : new_tokens.shape[1]]
        return torch.equal(seen.cpu(), new_tokens.cpu())

    def hand_over(self, ends: bool = False) -> None:
        """Give the waiting steps to the accumulators. If the last one `ends` the answers, it has no token."""
        waiting, self._waiting = self._waiting, []
        values = torch.stack([step[1] for step in waiting]).tolist() if waiting else []
        for number, ((states, _), rows) in enumerate(zip(waiting, values, strict=True), 1):
            is_past = ends and number == len(waiting)
            for accumulator, row, (entropy, token, logprob) in zip(
                self.accumulators, states, rows, strict=True
            ):
                picked = None if is_past or token == self.padding else int(token)
                accumulator.add(Step(row, entropy, picked, logprob))

    @torch.no_grad()
    def feed_last_token(self, cache: Any, prompt_mask: Tensor) -> None:
        """Take the step that `generate` leaves out, if `cache` allows it without being changed."""
        if (view := kv_cache.read_only(cache, may_copy=self.reader.caching >= Caching.PADDED)) is not None:
            mask = pad(prompt_mask, (0, len(self.tokens)), value=1)
            states, output = self.reader.run(self.tokens[-1][:, None], mask, 1, cache=view, use_cache=True)
            self._record(states, output.logits[:, -1])
            self.hand_over(ends=True)

    def repeat_last_step(self) -> None:
        """Stand in for that step, for a probe that reads none of the answer's states."""
        assert self._last is not None
        self._waiting.append(self._last)
        self.hand_over(ends=True)

    def _keep_logits(self, _index: int, output: Any) -> None:
        self._logits.append(output.logits[:, -1])

    def _record(self, states: Tensor, logits: Tensor) -> None:
        tokens = self.tokens[-1]
        entropies, logprobs = token_statistics(logits.split(self._at_once), tokens)
        self._last = states[:, 0], torch.stack([entropies, tokens.to(entropies), logprobs], dim=1)
        self._waiting.append(self._last)
