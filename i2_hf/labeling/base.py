"""A label is the probability that an answer is right, with where it came from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from i2_hf.claims.claim import Claim
from i2_hf.claims.thinking import final_answer
from i2_hf.data.example import Example, Span
from i2_hf.labeling.graders import Grader

# The first two are real: people stand behind the marks and the references. The rest are a model's.
Source = Literal["marks", "references", "agreement", "judge", "passages"]


@dataclass(frozen=True, slots=True)
class Label:
    probability: float
    source: Source
    sentences: tuple[float, ...] | None = None  # for each part, where the source can tell

    @property
    def real(self) -> bool:
        return self.source in ("marks", "references")


@dataclass(frozen=True, slots=True)
class Response:
    """An answer to be labelled."""

    example: Example
    text: str
    sentences: Sequence[Span] | None = None  # offsets into `text`, where each sentence wants a label
    chosen: bool = False  # it is an option's text, and never a letter
    samples: Sequence[str] = ()  # more answers to the question, for a labeler that asks for them
    claims: Sequence[Claim] = ()  # its parts, where each call or field wants a label

    @property
    def parts(self) -> list[str]:
        """The texts that want a label: each sentence, or else the whole answer. An empty one has none."""
        if self.sentences:
            return [self.text[start:end] for start, end in self.sentences]
        return [answer] if (answer := final_answer(self.text)) else []

    def labelled(self, chances: Sequence[float], source: Source) -> Label:
        """From a chance for each of `parts`. An answer is as good as its worst sentence."""
        return Label(min(chances, default=0.0), source, tuple(chances) if self.sentences else None)


class Labeler(ABC):
    """A source of labels. It is given only answers that the data has not marked."""

    name: str  # for the probe's record, so without any address or key
    samples = 0  # how many sampled answers it needs with each answer that has no reference
    needs_references = False

    def can_label(self, example: Example) -> bool:
        """Whether it could label an answer to `example`, had that no reference."""
        return not self.needs_references

    def uses_evidence(self, example: Example) -> bool:
        """Whether its label says that the evidence supports the answer, and not that it is true."""
        return False

    @abstractmethod
    def label(self, responses: Sequence[Response], cache: Path, device: str | None) -> list[Label | None]:
        """None where it cannot tell. Costly verdicts are kept in the folder `cache`, as they come.

        `device` is the language model's, if there is one, for a labeler that runs a model of its own.
        """


def by_grader(grader: Grader, response: Response) -> Label | None:
    """None without references."""
    right = grader(response.example, response.text, chosen=response.chosen)
    return None if right is None else Label(float(right), "references")
