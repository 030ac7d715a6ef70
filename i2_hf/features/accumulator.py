"""One answer while it is written. `generate`, every engine and every stream hand their steps to this."""

import copy

import torch
from torch import Tensor

from i2_hf.claims.claim import Completion
from i2_hf.claims.transcript import Stops, Transcript
from i2_hf.features.running import RECENT_STEPS, RunningPool
from i2_hf.features.trace import Step, Trace


class Accumulator:
    """The answer ends at a stop, or after `limit` tokens. Older states are summed, unless `every_step`."""

    def __init__(
        self, stops: Stops, prompt: list[int], limit: int | None = None, every_step: bool = False
    ) -> None:
        self.transcript = Transcript(stops, prompt)
        self._limit = limit
        self._every_step = every_step or stops.structure is not None  # Its claims show only at its end.
        self._ended: Completion | None = None
        self._pool = RunningPool()
        self._recent: list[Tensor] = []  # the states that are not pooled yet
        self._statistics: list[tuple[float, float]] = []  # each step's entropy and log-probability

    def add(self, step: Step) -> None:
        if self.done:
            return
        self._recent.append(step.states)
        self._statistics.append((step.entropy, step.logprob))
        if self._ended is None:
            if step.token is not None:
                self.transcript.append(step.token)
            if step.token is None or self.transcript.stopped or self.steps == self._limit:
                self._ended = self.transcript.completion()
        if len(self._recent) == 2 * RECENT_STEPS and not self._every_step:
            self._pool.add(torch.stack(self._recent[:RECENT_STEPS]), self.completion())
            del self._recent[:RECENT_STEPS]

    @property
    def steps(self) -> int:
        return len(self._statistics)

    @property
    def done(self) -> bool:
        """Whether the answer has ended, and its last content token has been fed to the model."""
        return self._ended is not None and self.steps > self._ended.end

    def completion(self) -> Completion:
        """The answer so far."""
        return self._ended or self.transcript.completion()

    def trace(self, answer: Completion) -> Trace | None:
        """The trace of `answer`, which is the finished one or a start of it.

        None if its last token has not been fed, or a claim turned out to begin or end among summed steps.
        """
        if answer.end >= self.steps:
            return None
        states = torch.stack(self._recent)
        entropies, logprobs = torch.tensor(self._statistics, device=states.device).T
        return copy.copy(self._pool).finish(Trace(states, entropies, logprobs), answer)
