"""Follow the language model's own `generate` step by step, so that no second pass is needed."""

from collections.abc import Callable, Iterator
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
from i2_hf.claims.transcript import Completion
from i2_hf.features.running import RECENT_STEPS, RunningPool
from i2_hf.features.trace import Step, Trace, token_statistics


class Follower(StoppingCriteria):
    """A stopping criterion that stops nothing: `generate` calls it once a token has been chosen.

    If a step is anything but one forward pass and one new token per row, the follower is `lost`,
    and its caller falls back on a teacher-forced pass.

    `locate` finds the answers in the sequences so far, for pooling. Without it every step is kept.
    """

    def __init__(
        self,
        reader: StateReader,
        locate: Callable[[Tensor], list[Completion]] | None,
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        self.reader, self.locate, self.on_step = reader, locate, on_step
        self.lost, self._at_once = False, reader.limits.statistic_steps
        self.tokens: list[Tensor] = []
        self._states: list[Tensor] = []
        self._entropies: list[Tensor] = []
        self._logprobs: list[Tensor] = []
        self._logits: list[Tensor] = []
        self._pools: list[RunningPool] = []
        self._recording = Recording(reader.taps, reader.spec, steps=1)

    @contextmanager
    def following(self, compiled: bool) -> Iterator[None]:
        watching, modules = watch_compiled if compiled else watch, [tap.module for tap in self.reader.taps]
        with watching(modules, self._recording.keep), watching([self.reader.model], self._keep_logits):
            yield

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        logits, self._logits = self._logits, []
        rows = len(input_ids)
        self.lost |= len(logits) != 1 or len(logits[0]) != rows or not self._recording.complete
        if not self.lost:
            self._pools = self._pools or [RunningPool() for _ in range(rows)]
            self.tokens.append(input_ids[:, -1].to(logits[0].device, copy=True))
            self._logprobs.append(self._add_step(self._recording.take(rows), logits[0]))
            if self.locate and len(self._states) == 2 * RECENT_STEPS:
                self._pool_older_steps(self.locate(input_ids))
            if self.on_step:
                step = self._entropies[-1][0], self.tokens[-1][0], self._logprobs[-1][0]
                entropy, token, logprob = torch.stack([value.float() for value in step]).tolist()
                self.on_step(Step(self._states[-1][0], entropy, int(token), logprob))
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
        if (view := kv_cache.read_only(cache, may_copy=self.reader.caching >= Caching.PADDED)) is None:
            return False
        mask = pad(prompt_mask, (0, len(self.tokens)), value=1)
        states, output = self.reader.run(self.tokens[-1][:, None], mask, 1, cache=view, use_cache=True)
        self._add_step(states, output.logits[:, -1])
        return True

    def repeat_last_step(self) -> None:
        """Stand in for that step, for a probe that reads none of the answer's states."""
        self._states.append(self._states[-1])
        self._entropies.append(self._entropies[-1])

    def traces(self, answers: list[Completion]) -> list[Trace] | None:
        """The trace of each answer's content, if it can still be had."""
        columns = [torch.stack(column, dim=1) for column in (self._states, self._entropies, self._logprobs)]
        rows = zip(self._pools, answers, *columns, strict=True)
        found = [pool.finish(Trace(*row), answer) for pool, answer, *row in rows]
        traces = [trace for trace in found if trace is not None]
        return traces if len(traces) == len(found) else None

    def _keep_logits(self, _index: int, output: Any) -> None:
        self._logits.append(output.logits[:, -1])

    def _add_step(self, states: Tensor, logits: Tensor) -> Tensor:
        """Returns the log-probabilities of the latest tokens."""
        entropies, logprobs = token_statistics(logits.split(self._at_once), self.tokens[-1])
        self._states.append(states[:, 0])
        self._entropies.append(entropies)
        return logprobs

    def _pool_older_steps(self, answers: list[Completion]) -> None:
        older, self._states = self._states[:RECENT_STEPS], self._states[RECENT_STEPS:]
        for pool, states, answer in zip(self._pools, torch.stack(older, dim=1), answers, strict=True):
            pool.add(states, answer)
