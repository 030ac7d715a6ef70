"""One request's running sums, on a worker's device. Only the caller knows the text, so it says where to cut.

Whatever crosses between the two is plain numbers or bytes, which vLLM sends without pickling.
"""

import copy

import torch
from safetensors.torch import load, save
from torch import Tensor

from i2_hf.claims.claim import SENTENCE, Claim, Completion
from i2_hf.features.running import RunningPool
from i2_hf.features.trace import Trace

# An answer's start and end, and then the edges of its parts. That is all that summing needs of it.
Outline = list[int]
# A request with more steps waiting is given up, and its caller reads it in a second pass.
MOST_UNSUMMED = 256


def outline_of(answer: Completion) -> Outline:
    edges = {edge for part in answer.parts for edge in (part.start, part.end)}
    return [answer.start, answer.end, *sorted(edges)]


class RequestSums:
    """Step 0 is the position `first`. Nothing but `trace` waits for the device or copies from it."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.steps = 0
        self.lost = False
        self._pool = RunningPool()
        self._states: list[Tensor] = []  # those that are not summed yet
        self._statistics: list[Tensor] = []

    def add(self, position: int, states: Tensor, statistics: Tensor) -> None:
        """From `position` on: (steps, layers, state types, hidden), and (steps, entropy and logprob)."""
        if position != self.first + self.steps or self.steps - self._pool.steps >= MOST_UNSUMMED:
            self.lost, self._states, self._statistics = True, [], []
        if not self.lost:
            self.steps += states.shape[0]
            self._states.append(states)
            self._statistics.append(statistics)

    def compact(self) -> None:
        """Copy the steps out of their batches, which they would otherwise keep alive."""
        if self._states:
            self._states, self._statistics = [torch.cat(self._states)], [torch.cat(self._statistics)]

    def sum_until(self, step: int, outline: Outline) -> None:
        if self._states:
            states, count = torch.cat(self._states), step - self._pool.steps
            self._pool.add(states[:count], _completion(outline))
            self._states = [states[count:].clone()]

    def trace(self, outline: Outline) -> bytes | None:
        """For `read_trace`. None if the steps that it needs are gone."""
        answer = _completion(outline)
        if self.lost or answer.end >= self.steps:
            return None
        states, pool = torch.cat(self._states), copy.copy(self._pool)
        pool.add(states, answer)
        if (trace := pool.finish(Trace(states[:0], *torch.cat(self._statistics).T), answer)) is None:
            return None
        fields = trace._asdict() | {"cuts": torch.tensor(trace.cuts)}
        return save({name: field.to("cpu", copy=True).contiguous() for name, field in fields.items()})


def read_trace(content: bytes) -> Trace:
    fields = load(content)
    cuts = tuple(fields["cuts"].tolist())
    return Trace(fields["states"], fields["entropies"], fields["logprobs"], cuts, fields["sums"])


def _completion(outline: Outline) -> Completion:
    start, end, *edges = outline
    return Completion([], start, end, True, tuple(Claim(SENTENCE, edge, edge) for edge in edges))
