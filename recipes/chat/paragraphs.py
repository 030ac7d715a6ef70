"""Paragraphs with no passage, whose false sentences are marked. All their marks are model-labelled.

    python -m recipes.chat.paragraphs NAME

prints what a model writes for `requests.jsonl`, ready to be labelled and kept in `paragraphs/`.
"""

import json
import random
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from i2_hf.data.example import LONG_ANSWER, Example, Row

_FOLDER = Path(__file__).parent
_SLOT = re.compile(r"\{(.*?)\|(.*?)\}")  # a sentence's true wording, and its false one
_ALL_TRUE_SHARE = 1 / 3
_TOKENS = 150


def written_by(name: str, split: str) -> Iterator[Example]:
    for row in _read(f"paragraphs/{name}.jsonl"):
        if row["split"] == split:
            spans = tuple(map(tuple, row["false"]))
            yield Example(row["question"], LONG_ANSWER, response=row["response"], bad_spans=spans)


def matched() -> Iterator[Example]:
    """Each paragraph twice, so that sentences that differ in one thing stand in the same place."""
    for row in _read("matched_paragraphs.jsonl"):
        rng = random.Random(row["question"])
        slots = [number for number, sentence in enumerate(row["sentences"]) if _SLOT.search(sentence)]
        if rng.random() < _ALL_TRUE_SHARE:
            first, second = [], [rng.choice(slots)]
        else:
            first = rng.sample(slots, len(slots) // 2)
            second = [number for number in slots if number not in first]
        for false in (first, second):
            yield _paragraph(row["question"], row["sentences"], false, row["topic"])


def _paragraph(question: str, sentences: Sequence[str], false: Sequence[int], topic: str) -> Example:
    separator = "\n" if any(re.match(r"- |\d\. ", sentence) for sentence in sentences) else " "
    text, spans = "", []
    for number, sentence in enumerate(sentences):
        written = _SLOT.sub(r"\2" if number in false else r"\1", sentence)
        if number in false:
            spans.append((len(text), len(text) + len(written)))
        text += written + separator
    return Example(question, LONG_ANSWER, response=text.strip(), bad_spans=tuple(spans), source=topic)


def _read(file: str) -> list[Row]:
    return list(map(json.loads, (_FOLDER / file).read_text("utf-8").splitlines()))


if __name__ == "__main__":
    from i2_hf import InternalInspectorForCausalLM, probe_path

    model, requests = (
        InternalInspectorForCausalLM.from_pretrained(probe_path(sys.argv[1])),
        _read("requests.jsonl"),
    )
    answers = model.answer([row["question"] for row in requests], max_new_tokens=_TOKENS)
    for row, answer in zip(requests, answers, strict=True):
        ended = answer.sentences[:-1] if answer.truncated else answer.sentences
        print(json.dumps(row | {"response": answer.text[: ended[-1].end], "false": []}))
