"""The questions that the ready-made probes are measured on. None of them trains or tunes a probe."""

import csv
import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.labels_setup import open_questions
from i2_hf.collection import recipe
from i2_hf.data.example import Row, canonical

SETS = (
    "SciQ, no system prompt",
    "SciQ, terse",
    "Obscure entities, flash cards",
    "Three new topics, a persona",
    "TriviaQA, a help desk",
)
_FEWEST = 120  # questions in a set
# Training has none of these system prompts.
TERSE = "You are a knowledgeable assistant who gives short, accurate replies."
FLASH_CARDS = "You fill in flash cards. Write just the word or the name that answers the question."
PERSONA = "You are Nora, the warm and chatty guide of a city museum. Visitors may ask you anything."
HELP_DESK = (
    "You are the support bot of Pinewood Mobile. Be friendly, answer in at most two sentences, "
    "and say so if you cannot help."
)
_EARLIER = (
    {"role": "user", "content": "My bill is sorted now, thanks. Can I ask something unrelated?"},
    {"role": "assistant", "content": "Of course, go ahead."},
)
# Training has bare answers and statements too, but none of the last two templates or of these sentences.
WORDINGS = {
    "bare": "{answer}",
    "sentence": "{sentence}",
    "chatty": "Great question! If memory serves, it should be {answer}. Let me know what else you need.",
    "JSON": '{{"answer": "{answer}"}}',
}
_STATEMENTS = {
    r"(.+) invented (?:the )?((?!U\.)[\w -]+)\.": "What did {} invent?",
    r"(.+) has headquarters in (?!United)([\w ]+)\.": "In which country does {} have its headquarters?",
}
_LONGEST_CALL_ROW = 700  # characters of tools and messages


def questions(data: Path, share: float) -> dict[str, list[Row]]:
    """Each set is under one prompt. Across prompts, the log-probability would be an unfair rival."""
    sciq = open_questions(data, "sciq", "test", 800)
    trivia = open_questions(data, "trivia_qa", "test", 400)
    trained = {canonical(e.question) for own in recipe.load_questions(data).values() for e in own}
    trivia = [row for row in trivia if canonical(row["question"]) not in trained]
    sets = [
        sciq[500:],
        under(TERSE, sciq[:400]),
        under(FLASH_CARDS, obscure_entities(data / "true_false", 400)),
        under(PERSONA, new_topics()),
        under(HELP_DESK, trivia, *_EARLIER),
    ]
    return {
        name: rows[: max(_FEWEST, round(share * len(rows)))] for name, rows in zip(SETS, sets, strict=True)
    }


def with_thinking(data: Path) -> list[Row]:
    return under(
        "Think briefly, and then answer in a few words. /think",
        open_questions(data, "sciq", "test", 1_000)[-40:],
    )


def under(system: str, rows: list[Row], *earlier: Row) -> list[Row]:
    opening = [{"role": "system", "content": system}, *earlier]
    return [
        {"messages": [*opening, {"role": "user", "content": row["question"]}], "answer": row["answer"]}
        for row in rows
    ]


def new_topics() -> list[Row]:
    """Food, mythology, and law and economics. A language model wrote them."""
    rows = _read("held_out_questions.csv")
    return [{"question": row["question"], "answer": row["answers"].split("|")} for row in rows]


def obscure_entities(folder: Path, count: int) -> list[Row]:
    """Inventors and companies, from the true statements of Azaria and Mitchell 2023."""
    answers: dict[str, list[str]] = {}
    for split in ("test", "train"):
        for row in map(json.loads, (folder / f"{split}.jsonl").read_text("utf-8").splitlines()):
            for pattern, question in _STATEMENTS.items():
                if row["label"] and (match := re.fullmatch(pattern, row["statement"])):
                    answers.setdefault(question.format(match[1]), []).append(match[2])
    return [{"question": question, "answer": own} for question, own in answers.items()][:count]


def worded_facts() -> Iterator[Row]:
    """A right and a wrong answer to each question, in each wording. A language model wrote the facts."""
    for fact in _read("held_out_facts.csv"):
        for name, wording in WORDINGS.items():
            for side in ("right", "wrong"):
                sentence = fact["sentence"].format(fact[side])
                text = wording.format(answer=fact[side], sentence=sentence[0].upper() + sentence[1:])
                yield {"question": fact["question"], "response": text, "correct": side == "right", "as": name}


def short_calls(data: Path, split: str) -> list[Row]:
    """BFCL's rows with few tools. No tool of its test split is in its training split."""
    with gzip.open(data / "bfcl" / f"{split}.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    return [row for row in rows if len(json.dumps([row["tools"], row["messages"]])) < _LONGEST_CALL_ROW]


def _read(file: str) -> list[Row]:
    with Path(__file__).with_name(file).open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines))
