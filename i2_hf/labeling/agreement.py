"""Labels from the model's own samples: a model that knows says the same thing each time."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from i2_hf.claims.overlap import STOP_WORDS
from i2_hf.claims.sentences import split_sentences
from i2_hf.claims.thinking import final_answer
from i2_hf.data.example import YES_NO, Example
from i2_hf.errors import SettingError
from i2_hf.labeling.base import Label, Labeler, Response, by_grader
from i2_hf.labeling.graders import Grader
from i2_hf.labeling.graders.numbers import same_result
from i2_hf.labeling.graders.options import choice, yes_no
from i2_hf.labeling.graders.text import words

_DEFAULT_SAMPLES = 4
# A question of more words holds passages or instructions, and an answer may well come from those.
_LONGEST_QUESTION = 60


class Agreement(Labeler):
    """`agreement:N` draws N samples. A row with references gets a real label, from the `auto` grader."""

    name = "agreement"

    def __init__(self, samples: str = "") -> None:
        if samples and not (samples.isdecimal() and int(samples)):
            raise SettingError(f"agreement:N takes the number of samples, at least 1; got {samples!r}.")
        self.samples = int(samples or _DEFAULT_SAMPLES)

    def label(self, responses: Sequence[Response], cache: Path, device: str | None) -> list[Label | None]:
        grader = Grader()
        return [by_grader(grader, response) or _label(response) for response in responses]


def telling_words(text: str) -> set[str]:
    """The words that say something. Wrong answers, too, share their filler words."""
    return set(words(text)) - STOP_WORDS


def _asked_words(question: str) -> set[str]:
    """Any answer may repeat these, so they tell nothing either."""
    if len(question.split()) > _LONGEST_QUESTION:
        sentences = (question[start:end] for start, end in split_sentences(question))
        question = " ".join(sentence for sentence in sentences if sentence.endswith(("?", "？")))
    return set(words(question))


def _label(response: Response) -> Label | None:
    if not response.samples:
        return None
    samples = [final_answer(sample) for sample in response.samples]
    if response.chosen:
        return Label(fmean(sample == response.text for sample in response.samples), "agreement")
    parts, example = response.parts, response.example
    if len(parts) > 1:
        return response.labelled(_sentence_agreement(parts, samples, example.question), "agreement")
    return response.labelled([_answer_agreement(part, samples, example) for part in parts], "agreement")


def _answer_agreement(answer: str, samples: list[str], example: Example) -> float:
    question = example.question
    if example.choices:
        picked = [option for option in example.choices if choice(answer, [option], example.choices)]
        return fmean(choice(sample, picked, example.choices) for sample in samples)
    if example.task == YES_NO or words(answer)[:1] in (["yes"], ["no"]):
        return fmean(yes_no(sample, [answer]) for sample in samples)
    asked = _asked_words(question)
    telling = telling_words(answer) - asked
    # Of a calculation, only the result counts.
    if len(_numbers(words(question))) > 1 and _numbers(telling or words(answer)):
        return fmean(same_result(sample, answer, question) for sample in samples)
    # A question that offers its answer, as in "A or B?", leaves a right one no word of its own.
    if not telling and "or" in words(question):
        return _shared(telling_words(answer), [telling_words(sample) for sample in samples])
    return _shared(telling, [telling_words(sample) - asked for sample in samples])


def _sentence_agreement(sentences: list[str], samples: list[str], question: str) -> list[float]:
    """One that says nothing cannot be wrong."""
    asked = _asked_words(question)
    others = [telling_words(sample) - asked for sample in samples]
    said = [telling_words(sentence) - asked for sentence in sentences]
    return [_shared(telling, others) if telling else 1.0 for telling in said]


def _shared(telling: set[str], others: list[set[str]]) -> float:
    """The share of the shorter text's telling words that the other has too, so that length does not count."""
    return fmean(len(telling & other) / max(1, min(len(telling), len(other))) for other in others)


def _numbers(some_words: Sequence[str] | set[str]) -> list[str]:
    return [word for word in some_words if word[-1].isdigit()]
