"""The recipe's own questions. They are model-written and model-labelled."""

import csv
from collections.abc import Iterator
from functools import cache
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

from i2_hf.data.example import Example


class Fact(NamedTuple):
    topic: str
    question: str
    right: tuple[str, ...]
    wrong: str


@cache
def facts(file: str) -> list[Fact]:
    """The topics take turns, so that any start of the list has them all."""
    with Path(__file__).with_name(file).open(encoding="utf-8") as lines:
        rows = [
            Fact(row["topic"], row["question"], tuple(row["answers"].split("|")), row["wrong"])
            for row in csv.DictReader(lines)
        ]
    topics = [list(same) for _, same in groupby(rows, lambda fact: fact.topic)]
    return list(filter(None, chain.from_iterable(zip_longest(*topics))))


def questions(file: str) -> Iterator[Example]:
    for fact in facts(file):
        yield Example(fact.question, references=fact.right, source=fact.topic)
