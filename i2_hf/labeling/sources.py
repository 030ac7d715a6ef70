"""Choose the source of labels, and label answers with it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from i2_hf.data.loading import Data
from i2_hf.labeling.agreement import Agreement
from i2_hf.labeling.base import Label, Labeler, Response, by_grader
from i2_hf.labeling.graders import Grader, GraderFunction
from i2_hf.labeling.judge import Judge
from i2_hf.labeling.passages import Passages
from i2_hf.labeling.structured import by_structure

GraderChoice = str | GraderFunction | Grader | Labeler

# Each is made from what follows the colon in its name.
_SOURCES: dict[str, Callable[[str], Labeler]] = {
    "agreement": Agreement,
    "judge": Judge,
    "entailment": Passages,
}


class References(Labeler):
    """Labels from a grader, which compares an answer with the references."""

    needs_references = True

    def __init__(self, grader: Grader) -> None:
        self.grader, self.name = grader, grader.name

    def label(self, responses: Sequence[Response], cache: Path, device: str | None) -> list[Label | None]:
        return [by_grader(self.grader, response) for response in responses]


def find_labeler(choice: GraderChoice) -> Labeler:
    """`choice` is what `--grader` takes, or a function of `(answer, references)`."""
    if isinstance(choice, Labeler):
        return choice
    if isinstance(choice, str):
        kind, _, argument = choice.partition(":")
        if kind in _SOURCES:
            return _SOURCES[kind](argument)
    return References(choice if isinstance(choice, Grader) else Grader(choice))


def usable_rows(labeler: Labeler, data: Data) -> Data:
    lacking = [example for example in data.examples if not example.gradable]
    return data if any(map(labeler.can_label, lacking)) else data.gradable()


def label_responses(
    labeler: Labeler, responses: Sequence[Response], cache: Path, device: str | None = None
) -> list[Label | None]:
    """The data's own marks come first, and then its reference calls or JSON."""
    known = list(map(_from_data, responses))
    unknown = [response for response, label in zip(responses, known, strict=True) if label is None]
    asked = iter(labeler.label(unknown, cache, device))
    return [label or next(asked) for label in known]


def _from_data(response: Response) -> Label | None:
    if response.example.mark is not None:
        return _marked(response)
    return by_structure(response) if response.example.has_structured_reference else None


def _marked(response: Response) -> Label:
    """A sentence is bad if a bad span touches it."""
    example, sentences = response.example, None
    if response.sentences is not None and example.bad_spans is not None:
        sentences = tuple(
            float(not any(start < high and low < end for low, high in example.bad_spans))
            for start, end in response.sentences
        )
    return Label(float(bool(example.mark)), "marks", sentences)
