"""What a backend is asked for, and what it gives back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from i2_hf.backends.sampling import Sampling
from i2_hf.claims.claim import Completion
from i2_hf.claims.transcript import Stops
from i2_hf.features.trace import PooledAnswer, Trace


@dataclass(frozen=True)
class _Request:
    prompt: list[int]
    # Where a template writes today's date: the prompt as of a fixed day, by which the cache knows it.
    undated_prompt: list[int] | None = field(default=None, kw_only=True, repr=False)


@dataclass(frozen=True)
class Write(_Request):
    """Let the model write the answer."""

    stops: Stops
    max_new_tokens: int
    sampling: Sampling | None = None
    # Options of `generate` that change which tokens are picked, such as `suppress_tokens`.
    settings: Mapping[str, object] = field(default_factory=dict)
    grammar: str | None = None  # that the answer is held to

    @property
    def size(self) -> int:
        return len(self.prompt) + self.max_new_tokens


@dataclass(frozen=True)
class Choose(_Request):
    """Take the option with the highest log-probability per character, or draw one by its probability."""

    options: list[list[int]]
    characters: list[int]
    sampling: Sampling | None = None

    @property
    def size(self) -> int:
        return len(self.prompt) + max(map(len, self.options)) + 1

    def scores(self, traces: Sequence[Trace]) -> list[float]:
        return [float(t.logprobs.sum()) / n for t, n in zip(traces, self.characters, strict=True)]


@dataclass(frozen=True)
class Replay(_Request):
    """Read an answer that already exists."""

    completion: Completion

    @property
    def size(self) -> int:
        return len(self.prompt) + self.completion.end


Request = Write | Choose | Replay


def replay_of(request: Request, completion: Completion) -> Replay:
    return Replay(request.prompt, completion, undated_prompt=request.undated_prompt)


class Backend(Protocol):
    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, PooledAnswer]]:
        """Yield the answers as they are done, by their request's index."""
