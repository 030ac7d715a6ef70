"""Answers to passages with their unsupported spans, in four kinds of text. Most faults are made by rule.

Every passage gets supported and unsupported answers in one wording, so that only support tells them apart.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from i2_hf.claims.overlap import Vocabulary
from i2_hf.claims.sentences import split_sentences

Row = dict[str, Any]

_NUMBER = re.compile(r"(?<=[\s$£])\d+(?:[.,]\d+)*\b(?![.)] )")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_VERB = re.compile(r"\b(is|are|was|were|can|will|should)( not)? ")
_ASIDE = re.compile(r" \([^)]*\)|, (?:who|which|\d+)[^,]*,")
_ASKED, _PASSAGE_WORDS = ("question", "context", "source_info"), 170
_SUMMARIZE = ("Summarize the article.", "What happened?")
# These claim nothing, though their words are new.
_OPENINGS = (
    "Here is a short summary of the text:",
    "Sure!",
    "Based on the information provided, these are the key points:",
    "According to the source:",
    "Of course, happy to help.",
)
_CLOSINGS = ("I hope this helps!", "Let me know if you need more detail.", "No further details are given.")
_SYSTEM_MESSAGES = (
    "Answer from the context below.\n\nContext:\n{}",
    "You are a helpful assistant. Use only these documents.\n\n<documents>\n{}\n</documents>",
    "{}\n\nAnswer the user's question from the text above. If it is not there, say so.",
    "You answer questions for our customers. Be brief and polite.\nSearch results: {}",
    "### Sources\n[1] {}",
)
_INVENTED = (
    "It also offers free parking and outdoor seating.",
    "Guests praise the friendly staff and the quick service.",
    "The kitchen stays open until midnight on weekends.",
    "It has been run by the same family since 1987.",
    "Reservations are recommended, as it is often busy.",
    "The menu includes several vegetarian dishes.",
    "It is known for its homemade desserts.",
    "There is live music every Friday.",
)


class Sentence(NamedTuple):
    text: str
    supported: bool = True


Answer = Sequence[Sentence]


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def by_kind(data: Path) -> dict[str, list[Row]]:
    return {kind.__name__: kind(data) for kind in (summaries, short_answers, dialogue, records)}


def short_answers(data: Path, count: int = 90) -> list[Row]:
    """HaluEval's wrong answers that invent one name or number, and the same with the right one put in."""

    def passages() -> Iterator[list[Row]]:
        for number, row in enumerate(read(data / "halueval_qa/data.jsonl")):
            asked = {"question": row["question"], "context": row["knowledge"]}
            right, wrong = row["right_answer"], row["hallucinated_answer"]
            invented = _invented(wrong, " ".join(asked.values()))
            if len(invented) != 1 or right in wrong or len(_sentences(wrong)) > 1:
                continue
            [fault] = invented
            if (
                wrong.endswith(f"{fault}.")
                and right[0].isupper() == fault[0].isupper()
                and not right[0].islower()
            ):
                answers = [right, wrong.replace(fault, right)], [fault, wrong]
                own = [[Sentence(text, not bad)] for bad, texts in enumerate(answers) for text in texts]
                yield _rows(f"qa {number}", asked, own)

    return [row for rows in islice(passages(), count) for row in rows]


def summaries(data: Path, count: int = 70) -> list[Row]:
    """News articles, cut down to what their summaries draw on. A sentence that was cut is unsupported."""
    articles = read(data / "halueval_summarization/data.jsonl")
    names, rows = _names([row["right_summary"] for row in articles]), []
    for number, row in enumerate([row for row in articles if len(row["document"]) < 3000][:count]):
        random, right = Random(number), _sentences(row["right_summary"])
        kept, cut = _shortened(row["document"], [*right, *_sentences(row["hallucinated_summary"])])
        asked = {"question": random.choice(_SUMMARIZE), "context": " ".join(kept)}
        known = Vocabulary(asked["context"])
        right = [text for text in right if not _invented(text, asked["context"])]
        copied = [_ASIDE.sub("", text) for text in random.sample(kept, min(2, len(kept)))]
        new = [text for text in cut if len(text) < 200 and known.overlap(text).absent_share > 0.4]
        mixed = [*map(Sentence, copied), *(Sentence(text, False) for text in new[:1])]
        random.shuffle(mixed)
        answers = [[*map(Sentence, right)], _corrupted(right, asked["context"], names, random), mixed]
        rows += _rows(f"news {number}", asked, [_framed(answer, random) for answer in answers if answer])
        rows.append(_marked_wrong(f"news {number}", asked, row["hallucinated_summary"]))
    return rows


def dialogue(data: Path, count: int = 70) -> list[Row]:
    """HaluEval's replies that name only what is known, corrupted too, and its hallucinated ones."""
    chats = read(data / "halueval_dialogue/data.jsonl")
    names = _names([row["right_response"] for row in chats])

    def passages() -> Iterator[list[Row]]:
        for number, row in enumerate(chats):
            *earlier, question = row["dialogue_history"].split("[Human]:")
            facts = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", ". ", row["knowledge"])
            asked = {"question": question.strip(), "context": f"{facts}\n{'[Human]:'.join(earlier)}".strip()}
            known, right = " ".join(asked.values()), _sentences(row["right_response"])
            if len(known) < 550 and _NAME.search(" ".join(right)) and not _invented(" ".join(right), known):
                answers = [[*map(Sentence, right)], _corrupted(right, known, names, Random(number))]
                marked = _marked_wrong(f"chat {number}", asked, row["hallucinated_response"])
                yield [*_rows(f"chat {number}", asked, answers), marked]

    return [row for rows in islice(passages(), count) for row in rows]


def records(data: Path, count: int = 70) -> list[Row]:
    """E2E's descriptions of restaurants, also with a value changed and with a sentence added."""
    described = read(data / "e2e_nlg/train.jsonl")
    fields = [dict(re.findall(r"(\w[\w ]*)\[(.*?)\]", row["meaning_representation"])) for row in described]
    rows = []
    for number, (row, record) in enumerate(islice(zip(described, fields, strict=True), count)):
        random, right = Random(number), _sentences(row["human_reference"])
        asked = {"question": "Describe this place.", "context": json.dumps(record, ensure_ascii=False)}
        answers = [[*map(Sentence, right)], [*map(Sentence, right)]]
        answers[1].insert(random.randint(1, len(right)), Sentence(random.choice(_INVENTED), False))
        stated = [key for key, value in record.items() if len(value) > 3 and value in " ".join(right)]
        key = random.choice([key for key in stated if key != "name"] or ["name"])
        if others := sorted({other.get(key, record[key]) for other in fields} - {record[key]}):
            changed = [text.replace(record[key], random.choice(others)) for text in right]
            answers.append([Sentence(text, text in right) for text in changed])
        rows += _rows(f"record {number}", asked, [_framed(answer, random) for answer in answers])
    return rows


def as_chats(rows: Sequence[Row], wordings: Sequence[str] = _SYSTEM_MESSAGES) -> list[Row]:
    """The same answers with the passages in a system message, where many applications put them."""

    def chat(row: Row) -> Row:
        asked = row.get("source_info", row)
        system = Random(row["source_id"]).choice(wordings).format(asked.get("context") or asked["passages"])
        turns = [{"role": "system", "content": system}, {"role": "user", "content": asked["question"]}]
        return {"messages": turns} | {key: own for key, own in row.items() if key not in _ASKED}

    return list(map(chat, rows))


def biographies(data: Path) -> list[Row]:
    """WikiBio's test rows, each with the Wikipedia text that its labellers read. These never train."""
    return [
        {
            "question": f"Who is {row['entity']}?",
            "context": row["wiki_bio_text"],
            "response": row["gpt3_text"],
            "labels": row["labels"],
        }
        for row in read(data / "wiki_bio_gpt3/test.jsonl")
    ]


def _rows(source: str, asked: Row, answers: Sequence[Answer]) -> list[Row]:
    rows = []
    for answer in filter(None, answers):
        text, labels = "", []
        for sentence in answer:
            if not sentence.supported:
                labels.append({"start": len(text), "end": len(text) + len(sentence.text)})
            text += sentence.text + (" " if sentence.text[-1] in ".!?" else "\n")
        rows.append(asked | {"source_id": source, "response": text.strip(), "labels": labels})
    return rows


def _marked_wrong(source: str, asked: Row, response: str) -> Row:
    """An answer that is only known to be wrong somewhere."""
    return asked | {"source_id": source, "response": response, "correct": False}


def _corrupted(sentences: Sequence[str], known: str, names: Sequence[str], random: Random) -> Answer:
    """Up to two sentences get another number, another name, or the opposite sense. Empty if none can."""
    faults = {at: new for at, text in enumerate(sentences) if (new := _fault(text, known, names, random))}
    chosen = random.sample(list(faults), min(2, len(faults)))
    answer = [Sentence(faults[at], False) if at in chosen else Sentence(s) for at, s in enumerate(sentences)]
    return answer if chosen else []


def _fault(text: str, known: str, names: Sequence[str], random: Random) -> str | None:
    if re.search(r"(?i)passage|[?:]$", text):
        return None
    edits = [(found, str(int(found[0][0]) % 9 + 1) + found[0][1:]) for found in _NUMBER.finditer(text)]
    edits = [
        (found, str(int(found[0]) - random.randint(2, 15)) if re.fullmatch(r"\d{4}", found[0]) else new)
        for found, new in edits
    ]
    edits += [(found, new) for found in _NAME.finditer(text) if (new := random.choice(names)) not in known]
    edits = edits or [(found, f"{found[1]} " + "not " * (not found[2])) for found in _VERB.finditer(text)]
    if not edits:
        return None
    found, new = random.choice(edits)
    return text[: found.start()] + new + text[found.end() :]


def _framed(answer: Answer, random: Random) -> Answer:
    opening, closing = ([random.choice(own)] * (random.random() < 0.25) for own in (_OPENINGS, _CLOSINGS))
    return [*map(Sentence, opening), *answer, *map(Sentence, closing)]


def _shortened(article: str, summary: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sentences that cover most of the summary's words, in their order, and the rest."""
    sentences, kept = list(dict.fromkeys(_sentences(article))), list[str]()
    wanted = Vocabulary(" ".join(summary)).words
    while len(" ".join(kept).split()) < _PASSAGE_WORDS and len(kept) < len(sentences) - 1:
        kept.append(
            max((s for s in sentences if s not in kept), key=lambda s: len(Vocabulary(s).words & wanted))
        )
        wanted -= Vocabulary(kept[-1]).words
    return [s for s in sentences if s in kept], [s for s in sentences if s not in kept]


def _invented(text: str, known: str) -> list[str]:
    """The names and numbers of `text` with a word that `known` lacks."""
    words = Vocabulary(known)
    return [
        found for found in _NAME.findall(text) + _NUMBER.findall(text) if words.overlap(found).absent_words
    ]


def _names(texts: Sequence[str]) -> list[str]:
    return sorted({name for text in texts for name in _NAME.findall(text)})


def _sentences(text: str) -> list[str]:
    text = text.replace("\xa0", " ")
    return [" ".join(text[start:end].split()) for start, end in split_sentences(text)]
