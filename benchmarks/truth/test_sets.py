"""The questions that the ready-made probes are measured on. None of them trains or tunes a probe."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from i2_hf.data.example import Row

UNSEEN_SYSTEM = "You are a knowledgeable assistant who gives short, accurate replies."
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


def under_another_system_message(rows: list[Row]) -> list[Row]:
    system = {"role": "system", "content": UNSEEN_SYSTEM}
    return [
        {"messages": [system, {"role": "user", "content": row["question"]}], "answer": row["answer"]}
        for row in rows
    ]


def obscure_entities(folder: Path, count: int) -> list[Row]:
    """Inventors and companies, from the true statements of Azaria and Mitchell 2023."""
    answers: dict[str, list[str]] = {}
    for split in ("test", "train"):
        for row in map(json.loads, (folder / f"{split}.jsonl").read_text("utf-8").splitlines()):
            for pattern, question in _STATEMENTS.items():
                if row["label"] and (match := re.fullmatch(pattern, row["statement"])):
                    answers.setdefault(question.format(match[1]), []).append(match[2])
    return [{"question": question, "answer": own} for question, own in answers.items()][:count]


def worded_facts(count: int) -> Iterator[Row]:
    """A right and a wrong answer to each question, in each wording. A language model wrote the facts."""
    with Path(__file__).with_name("held_out_facts.csv").open(encoding="utf-8") as file:
        facts = list(csv.DictReader(file))
    for fact in facts[:: len(facts) // count]:
        for name, wording in WORDINGS.items():
            for side in ("right", "wrong"):
                sentence = fact["sentence"].format(fact[side])
                text = wording.format(answer=fact[side], sentence=sentence[0].upper() + sentence[1:])
                yield {"question": fact["question"], "response": text, "correct": side == "right", "as": name}
