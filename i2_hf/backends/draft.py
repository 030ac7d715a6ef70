"""One answer while it is written, by our own decoding loop or by the server's engine."""

import copy

import torch
from torch import Tensor

from i2_hf.backends.requests import Write
from i2_hf.claims.transcript import Completion, Transcript
from i2_hf.features.running import RECENT_STEPS, RunningPool
from i2_hf.features.trace import Trace


class Draft:
    """It keeps the tokens and the states. Its subclass keeps their entropies and log-probabilities."""

    def __init__(self, request: Write) -> None:
        self.request, self.transcript = request, Transcript(request.stops, request.prompt)
        self.steps = 0
        self._ended: Completion | None = None
        self._pool = RunningPool()
        self._recent: list[Tensor] = []  # the states that are not pooled yet

    def add_step(self, states: Tensor, token: int) -> None:
        self.steps += 1
        self._recent.append(states)
        if self._ended is None:
            self.transcript.append(token)
            if self.transcript.stopped or self.steps == self.request.max_new_tokens:
                self._ended = self.transcript.completion()
        if len(self._recent) == 2 * RECENT_STEPS:
            older, self._recent = self._recent[:RECENT_STEPS], self._recent[RECENT_STEPS:]
            self._pool.add(torch.stack(older), self.completion())

    @property
    def done(self) -> bool:
        """Whether the answer has ended, and its last content token has been fed to the model."""
        return self._ended is not None and self.steps > self._ended.end

    def completion(self) -> Completion:
        return self._ended or self.transcript.completion()

    def _trace(self, answer: Completion, entropies: Tensor, logprobs: Tensor) -> Trace | None:
        """None if one of its spans turned out to begin or end among steps that are pooled already."""
        return copy.copy(self._pool).finish(Trace(torch.stack(self._recent), entropies, logprobs), answer)
