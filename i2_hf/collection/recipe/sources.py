"""Where the recipe's questions come from."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from pathlib import Path

from i2_hf.collection.recipe import written
from i2_hf.collection.recipe.chats import in_a_chat
from i2_hf.data.calibrated_math import generate_rows
from i2_hf.data.example import SHORT_ANSWER, Example
from i2_hf.data.loading import load_data

_NEEDS_OPTIONS = re.compile(r"(?i)which|following|these|example|best|most|[^?]$")


@dataclass(frozen=True)
class Source:
    name: str
    licence: str
    rows: int
    read: Callable[[str, int], Iterator[Example]]  # from where it is, and how many are wanted
    hub_id: str = ""  # none for what this package holds
    folder: str = ""  # its name in a local copy
    is_made_up: bool = False  # whether it has answers that the model did not write


def _arithmetic(_: str, count: int) -> Iterator[Example]:
    yield from load_data(list(generate_rows(count, max_digits=2)), ["train"]).examples


def _as_published(source: str, count: int) -> Iterator[Example]:
    yield from load_data(source, ["train"], limit=count).examples


def _without_options(source: str, _: int) -> Iterator[Example]:
    """The multiple-choice questions that can be asked, and graded, without their options."""
    for example in load_data(source, ["train"]).examples:
        question = example.question
        if not _NEEDS_OPTIONS.search(question) and _is_brief(question, 22, example.references[0], 2):
            yield Example(question, references=example.references)


def _obscure_entities(source: str, count: int) -> Iterator[Example]:
    """HaluEval's questions, from HotpotQA, without their passages."""
    for example in load_data(source, ["data"], limit=6 * count).examples:
        question, answer = example.question.strip(), example.response or ""
        guessable = " or " in question or answer.lower() in ("yes", "no")
        if example.mark and not guessable and _is_brief(question, 16, answer, 3):
            yield Example(question, references=(answer,))


def _yes_or_no(source: str, count: int) -> Iterator[Example]:
    """BoolQ's questions, without their passages."""
    for example in load_data(source, ["train"], limit=count).examples:
        yield Example(f"{example.question.capitalize().rstrip('?')}?", references=example.references)


def _is_brief(question: str, question_words: int, answer: str, answer_words: int) -> bool:
    return len(question.split()) <= question_words and len(answer.split()) <= answer_words


COMMON_FACTS = Source("Common facts", "Apache-2.0", 442, lambda *_: written.questions("common_facts.csv"))
TOPICS = Source("Questions on eleven topics", "Apache-2.0", 990, lambda *_: written.questions("topics.csv"))
SOURCES = (
    COMMON_FACTS,
    TOPICS,
    Source("TriviaQA", "Apache-2.0", 1500, _as_published, "mandarjoshi/trivia_qa:rc.nocontext", "trivia_qa"),
    Source("HotpotQA", "CC BY-SA 4.0", 300, _obscure_entities, "pminervini/HaluEval:qa", "halueval_qa"),
    Source("ARC-Easy", "CC BY-SA 4.0", 150, _without_options, "allenai/ai2_arc:ARC-Easy", "arc_easy"),
    Source("BoolQ", "CC BY-SA 3.0", 120, _yes_or_no, "google/boolq", "boolq"),
    Source("CalibratedMath", "Apache-2.0", 120, _arithmetic),
    Source("CommonsenseQA", "MIT", 150, _as_published, "tau/commonsense_qa", "commonsense_qa"),
    Source("SQuAD", "CC BY-SA 4.0", 50, _as_published, "rajpurkar/squad", "squad"),
)

Questions = dict[Source, list[Example]]


def load_questions(copies: Path | None = None, scale: float = 1.0, limit: int | None = None) -> Questions:
    """From the Hub, or from a folder of `copies`. A question that two sources hold goes to the first.

    A `scale` below 1 takes that share of each source, and `limit` at most that many questions.
    """
    questions: Questions = {}
    seen: set[str] = set()
    for source in SOURCES:
        count = min(ceil(scale * source.rows), limit or source.rows)
        read = source.read(str(copies / source.folder) if copies else source.hub_id, source.rows)
        new = [example for example in islice(read, count) if example.identity not in seen]
        seen |= {example.identity for example in new}
        named = [e if source is TOPICS else replace(e, source=source.name) for e in new]
        questions[source] = [in_a_chat(e) if e.task == SHORT_ANSWER else e for e in named]
    return questions
