"""The one definition of what a probe reads. Every path to a confidence ends in `Trace.pool`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from i2_hf.claims.claim import Claim, Completion
from i2_hf.claims.overlap import Overlap
from i2_hf.errors import DataError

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
# A probe for an answer's parts also reads how far each repeats the words of its prompt.
PART_STATISTICS = (*STATISTICS, *Overlap._fields)
NOT_FINITE = (
    "The language model's states are not finite, so there is no confidence to give. "
    "float16 can overflow: load the model in bfloat16 or float32."
)
_LOWEST_LOGPROB = -1e4  # in place of -inf, for a token that the model rules out


@dataclass(frozen=True)
class FeatureSpec:
    """Which states are read, in the order of the axes of `Features.states`."""

    positions: tuple[str, ...]
    layers: tuple[int, ...]
    state_types: tuple[str, ...]
    kinds: tuple[str, ...] = ()  # of the parts that are read beside the whole answer

    @property
    def reads_answer(self) -> bool:
        return self.positions != ("prompt",)

    def holds(self, other: "FeatureSpec") -> bool:
        within = all(set(wanted) <= set(held) for held, wanted in self._axes(other))
        return within and set(other.kinds) <= set(self.kinds)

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
    """The input of a probe: a row for each claim."""

    states: Tensor  # (rows, positions, layers, state types, hidden)
    statistics: Tensor  # (rows, len(STATISTICS)), or of PART_STATISTICS

    @classmethod
    def concat(cls, parts: Sequence["Features"]) -> Self:
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))

    def cpu(self) -> "Features":
        return Features(self.states.cpu(), self.statistics.cpu())

    def statistic(self, name: str) -> Tensor:
        return self.statistics[:, PART_STATISTICS.index(name)]

    @property
    def empty(self) -> Tensor:
        return self.statistic("length") == 0


class PooledAnswer(NamedTuple):
    """What the scorer takes."""

    completion: Completion
    features: Features  # a row for each of `completion.claims`


class Step(NamedTuple):
    """One row's decoding step: a position's states, and the token that was picked from there."""

    states: Tensor  # (layers, state types, hidden)
    entropy: float
    token: int | None  # None for a step after the last token, which only gives that token's states
    logprob: float


class Trace(NamedTuple):
    """One row's record over n tokens. Step 0 is the token before them; step i is token i."""

    states: Tensor  # (n + 1, layers, state types, hidden)
    entropies: Tensor  # (n + 1,), of the next-token distribution at each step
    logprobs: Tensor  # (n,), of each token under the step before it
    # A long answer keeps only the steps where a span starts or ends. `states` then has those alone.
    cuts: tuple[int, ...] | None = None
    sums: Tensor | None = None  # (len(cuts) - 1, ...): of the states after each cut, through the next

    def window(self, start: int, end: int) -> "Trace":
        """The trace of tokens `start:end` alone."""
        entropies, logprobs = self.entropies[start : end + 1], self.logprobs[start:end]
        if self.cuts is None or self.sums is None:
            return Trace(self.states[start : end + 1], entropies, logprobs)
        first, last = self.cuts.index(start), self.cuts.index(end)
        cuts = tuple(cut - start for cut in self.cuts[first : last + 1])
        return Trace(self.states[first : last + 1], entropies, logprobs, cuts, self.sums[first:last])

    def distance(self, expected: "Trace") -> float:
        """How far the states of a step lie from those that are expected at most, relative to their size."""
        states, others = self.states.flatten(1).float(), expected.states.flatten(1).float()
        return float(((states - others).norm(dim=1) / others.norm(dim=1)).max())

    def pool(self, spec: FeatureSpec, claims: Sequence[Claim]) -> Features:
        """A row of features for each of `claims`."""
        windows = [self.window(claim.start, claim.end) for claim in claims]
        states = torch.stack([_pooled_states(window, spec.positions, self.states[0]) for window in windows])
        statistics = torch.stack([_statistics(window) for window in windows])
        if spec.kinds:
            overlaps = statistics.new_tensor([claim.overlap for claim in claims])
            statistics = torch.cat([statistics, overlaps], dim=1)
        return Features(states, statistics)


def state_tolerance(dtype: torch.dtype) -> float:
    """The `Trace.distance` that rounding alone can put between two passes."""
    return 1e-3 if dtype == torch.float32 else 0.15


def _pooled_states(trace: Trace, positions: Sequence[str], prompt: Tensor) -> Tensor:
    """An empty answer repeats the prompt's states."""
    length = len(trace.logprobs)
    if trace.sums is not None and length:
        mean = trace.sums.sum(0) / length
    else:
        mean = (trace.states[1:] if length else trace.states).mean(0, dtype=torch.float32)
    pooled = {"prompt": prompt.float(), "answer_last": trace.states[-1].float(), "answer_mean": mean}
    return torch.stack([pooled[position] for position in positions])


def _statistics(trace: Trace) -> Tensor:
    length = len(trace.logprobs)
    logprobs = trace.logprobs.clamp(min=_LOWEST_LOGPROB) if length else trace.entropies.new_zeros(1)
    entropies = trace.entropies[: max(length, 1)]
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


def token_statistics(logits: Iterable[Tensor], following: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's entropy, and the log-probability of the token `following` it.

    `logits` come in parts, since a CPU is twice as fast on a few rows that fit its cache.
    """
    entropies, chosen = [], []
    for part in logits:
        logprobs, entropy = distribution(part)
        tokens, following = following.to(part.device).tensor_split([len(part)])
        entropies.append(entropy)
        chosen.append(logprobs.gather(-1, tokens[:, None])[:, 0])
    return torch.cat(entropies), torch.cat(chosen)


def distribution(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Log-probabilities (..., vocabulary) and entropy (...) of raw logits, in float32."""
    logprobs = logits.to(torch.float32, copy=True)
    probabilities = logprobs.softmax(-1)
    # The likeliest token gives the normaliser. That is twice as fast as `log_softmax` and then `exp`.
    logprobs.sub_(logprobs.amax(-1, keepdim=True)).add_(probabilities.amax(-1, keepdim=True).log())
    # A masked token adds 0 * -inf.
    return logprobs, -probabilities.mul_(logprobs).nansum(-1)


def concatenate(parts: Iterable[Tensor]) -> Tensor:
    """`torch.cat` for the results of many batches, which lets go of each at once.

    Small tensors that outlive their batch fragment the heap: kept in a list, those of 20,000 rows cost 2 GB.
    """
    buffer, last = bytearray(), None
    for last in parts:
        buffer += last.detach().cpu().numpy().tobytes()
    if last is None:
        raise DataError("There are no rows.")
    return torch.frombuffer(buffer, dtype=last.dtype).view(-1, *last.shape[1:]).to(last.device)
