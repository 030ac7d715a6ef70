"""An answer is a list of claims: the whole answer, and the parts of it that get a confidence of their own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from i2_hf.claims.overlap import Overlap
from i2_hf.claims.sentences import locate
from i2_hf.data.example import Span

ANSWER, SENTENCE, FIELD, CALL = "answer", "sentence", "field", "call"
PARTS = (SENTENCE, FIELD, CALL)
Path = tuple[str | int, ...]  # the keys and indexes that lead to a value in JSON


class Claim(NamedTuple):
    """The tokens `start:end` of an answer's content."""

    kind: str
    start: int
    end: int
    text: str = ""
    overlap: Overlap = Overlap(0, 0, 0.0, 0.0)
    prompt: list[int] | None = None  # what it is read after, if that is not the answer's own prompt
    path: Path = ()  # of a field or an argument
    value: Any = None
    error: str | None = None  # why it is wrong by rule. Such a claim has no tokens.
    is_courtesy: bool = False  # to a checker, which passes it by rule


class Scored(NamedTuple):
    claim: Claim
    span: Span  # in the answer's text, for a sentence
    confidence: float | None
    flagged: bool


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
        """Where each part stands in `text`, the answer as it is shown. Only sentences have a place."""
        spans = iter(locate([part.text for part in self.parts if part.kind == SENTENCE], text))
        return [next(spans) if part.kind == SENTENCE else (0, 0) for part in self.parts]


def whole(tokens: list[int]) -> Completion:
    """A finished answer that is content throughout."""
    return Completion(tokens, 0, len(tokens), stopped=True)
