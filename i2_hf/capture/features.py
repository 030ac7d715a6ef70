"""The one definition of what a probe reads. Every path to a confidence ends in `Trace.pool`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

STATE_TYPES = ("residual", "attention", "feed_forward")
POSITIONS = ("prompt", "answer_last", "answer_mean")
STATISTICS = (
    "logprob_sum",
    "logprob_mean",
    "logprob_min",
    "logprob_first",
    "entropy_mean",
    "entropy_max",
    "entropy_first",
    "length",
)
_LOWEST_LOGPROB = -1e4  # in place of -inf, for a token that the model rules out
_STEPS_AT_ONCE = 16  # `distribution` makes two float32 copies of its logits


@dataclass(frozen=True)
class FeatureSpec:
    """Which states are read, in the order of the axes of `Features.states`."""

    positions: tuple[str, ...]
    layers: tuple[int, ...]
    state_types: tuple[str, ...]

    @property
    def reads_answer(self) -> bool:
        return self.positions != ("prompt",)

    def holds(self, other: "FeatureSpec") -> bool:
        return all(set(wanted) <= set(held) for held, wanted in self._axes(other))

    def select(self, states: Tensor, other: "FeatureSpec") -> Tensor:
        """Cut `states` (..., positions, layers, state types, hidden) down to those of `other`."""
        for dim, (held, wanted) in enumerate(self._axes(other), start=-4):
            if held != wanted:
                states = states.index_select(dim, torch.tensor([held.index(x) for x in wanted]))
        return states

    def _axes(self, other: "FeatureSpec") -> list[tuple[Sequence[object], Sequence[object]]]:
        return [
            (self.positions, other.positions),
            (self.layers, other.layers),
            (self.state_types, other.state_types),
        ]


class Features(NamedTuple):
    """The input of a probe."""

    states: Tensor  # (rows, positions, layers, state types, hidden)
    statistics: Tensor  # (rows, len(STATISTICS))

    @classmethod
    def concat(cls, parts: Sequence["Features"]) -> Self:
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def statistic(self, name: str) -> Tensor:
        return self.statistics[:, STATISTICS.index(name)]

    @property
    def empty(self) -> Tensor:
        return self.statistic("length") == 0


class Trace(NamedTuple):
    """One row's record over n tokens. Step 0 is the token before them; step i is token i."""

    states: Tensor  # (n + 1, layers, state types, hidden)
    entropies: Tensor  # (n + 1,), of the next-token distribution at each step
    logprobs: Tensor  # (n,), of each token under the step before it
    # Of a long answer's n states. `states` then has only the first step and the last.
    state_sum: Tensor | None = None

    @classmethod
    def from_logits(cls, states: Tensor, logits: Tensor, tokens: Tensor) -> Self:
        """Build from `states` and `logits` at n + 1 steps, and the n `tokens` that were fed."""
        chosen, entropies = [], []
        for at in range(0, len(logits), _STEPS_AT_ONCE):
            logprobs, entropy = distribution(logits[at : at + _STEPS_AT_ONCE])
            fed = tokens[at : at + _STEPS_AT_ONCE].to(logits.device)
            chosen.append(logprobs[: len(fed)].gather(-1, fed[:, None])[:, 0])
            entropies.append(entropy)
        return cls(states, torch.cat(entropies), torch.cat(chosen))

    def window(self, start: int, end: int) -> "Trace":
        """The trace of tokens `start:end` alone."""
        steps = slice(start, end + 1)
        return Trace(self.states[steps], self.entropies[steps], self.logprobs[start:end])

    def pool(self, positions: Sequence[str]) -> Features:
        """The features of these tokens as one row. An empty answer repeats the prompt's states."""
        answer = self.states[1:] if len(self.states) > 1 else self.states
        pooled = {
            "prompt": self.states[0].float(),
            "answer_last": answer[-1].float(),
            "answer_mean": answer.mean(0, dtype=torch.float32),
        }
        if self.state_sum is not None and len(self.logprobs):
            pooled["answer_mean"] = self.state_sum / len(self.logprobs)
        states = torch.stack([pooled[position] for position in positions])
        return Features(states[None], self._statistics()[None])

    def _statistics(self) -> Tensor:
        length = len(self.logprobs)
        logprobs = self.logprobs.clamp(min=_LOWEST_LOGPROB) if length else self.entropies.new_zeros(1)
        entropies = self.entropies[: max(length, 1)]
        return torch.stack(
            [
                logprobs.sum(),
                logprobs.mean(),
                logprobs.min(),
                logprobs[0],
                entropies.mean(),
                entropies.max(),
                entropies[0],
                logprobs.new_tensor(length),
            ]
        )


def distribution(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Log-probabilities (..., vocabulary) and entropy (...) of raw logits, in float32."""
    logprobs = logits.to(torch.float32, copy=True)
    probabilities = logprobs.softmax(-1)
    # The likeliest token gives the normaliser. That is twice as fast as `log_softmax` and then `exp`.
    logprobs.sub_(logprobs.amax(-1, keepdim=True)).add_(probabilities.amax(-1, keepdim=True).log())
    # A masked token adds 0 * -inf.
    return logprobs, -probabilities.mul_(logprobs).nansum(-1)
