"""An answer is a list of claims: the whole answer, and the parts of it that get a confidence of their own."""

from dataclasses import dataclass
from typing import NamedTuple

from i2_hf.claims.overlap import Overlap
from i2_hf.claims.sentences import locate
from i2_hf.data.example import Span

ANSWER, SENTENCE = "answer", "sentence"


class Claim(NamedTuple):
    """The tokens `start:end` of an answer's content."""

    kind: str
    start: int
    end: int
    text: str = ""
    overlap: Overlap = Overlap(0, 0, 0.0, 0.0)
    prompt: list[int] | None = None  # what it is read after, if that is not the answer's own prompt


@dataclass(frozen=True, slots=True)
class Completion:
    """What followed a prompt: `tokens[start:end]` is the answer's content."""

    tokens: list[int]
    start: int
    end: int
    stopped: bool  # False when the length limit cut it off
    parts: tuple[Claim, ...] = ()

    @property
    def content(self) -> list[int]:
        return self.tokens[self.start : self.end]

    @property
    def claims(self) -> tuple[Claim, ...]:
        """An answer's features have a row for each of these."""
        return Claim(ANSWER, 0, self.end - self.start), *self.parts

    def context(self, prompt: list[int]) -> list[int]:
        return prompt + self.tokens[: self.start]

    def offsets(self, text: str) -> list[Span]:
        """Where the parts stand in `text`, which is the answer as it is shown."""
        return locate([part.text for part in self.parts], text)


def whole(tokens: list[int]) -> Completion:
    """A finished answer that is content throughout."""
    return Completion(tokens, 0, len(tokens), stopped=True)
