"""One answer while an engine writes it."""

from dataclasses import replace

import torch

from i2_hf.backends.draft import Draft
from i2_hf.backends.requests import Write
from i2_hf.claims.transcript import Completion
from i2_hf.features.trace import Step, Trace


class Generation(Draft):
    def __init__(self, request: Write) -> None:
        super().__init__(request)
        self._statistics: list[tuple[float, float]] = []

    def add(self, step: Step) -> None:
        self._statistics.append((step.entropy, step.logprob))
        self.add_step(step.states, step.token)

    def settled(self, answer: Completion) -> Completion:
        """The latest `completion`, up to the last sentence that cannot change and has been fed."""
        spans = (answer.sentences or ())[: self.transcript.settled]
        spans = tuple(span for span in spans if answer.start + span.end < self.steps)
        return replace(answer, end=answer.start + (spans[-1].end if spans else 0), sentences=spans)

    def trace(self, answer: Completion) -> Trace | None:
        """None where the answer must be replayed."""
        entropies, logprobs = torch.tensor(self._statistics, device=self._recent[-1].device).T
        return self._trace(answer, entropies, logprobs)
