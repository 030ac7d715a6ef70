"""Public sets as documents. Their files are shuffled, so a prefix is a random sample."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from i2_hf.checking.queries import Query
from i2_hf.claims.sentences import split_sentences
from recipes.grounding.documents import Document, Record, Row, read_records


def claims(path: Path, longest: int = 1200, column: str = "document") -> list[Document]:
    """A set with a `document` and a `claim` in each row. Claims about one document are read together."""
    rows = defaultdict(list)
    for record in read_records(path):
        if len(record[column]) <= longest:
            query = Query(record["claim"], record.get("question", ""))
            rows[record["group"], record[column]].append(Row(query, bool(record["supported"])))
    return [Document(group, evidence, found) for (group, evidence), found in rows.items()]


def ragtruth(path: Path, longest: int = 1700) -> list[Document]:
    """The sentences of all answers to a question. One that touches a marked span is unsupported."""
    rows = defaultdict(list)
    for record in read_records(path):
        source = record["source_info"]
        if len(source["passages"]) <= longest:
            rows[record["source_id"], source["passages"].strip()] += _answer_rows(record)
    return [Document(group, evidence, found) for (group, evidence), found in rows.items()]


def ragtruth_answers(path: Path) -> list[Document]:
    """Each answer with all its sentences."""
    return [
        Document(record["source_id"], record["source_info"]["passages"].strip(), list(_answer_rows(record)))
        for record in read_records(path)
    ]


def _answer_rows(record: Record) -> Iterator[Row]:
    before = ""
    for start, end in split_sentences(record["response"]):
        sentence = record["response"][start:end].strip()
        marked = any(span["start"] < end and start < span["end"] for span in record["labels"])
        yield Row(Query(sentence, record["source_info"]["question"], before), not marked)
        before = sentence


def biographies(path: Path, longest: int = 2000) -> list[Document]:
    documents = []
    for record in read_records(path):
        if len(record["wiki_bio_text"]) <= longest:
            sentences = record["gpt3_sentences"]
            labelled = zip(sentences, ["", *sentences], record["annotation"], strict=False)
            rows = [Row(Query(text, before=before), label == "accurate") for text, before, label in labelled]
            documents.append(Document(record["entity"], record["wiki_bio_text"], rows))
    return documents


def balanced(documents: Iterable[Document], each: int) -> list[Document]:
    """As many supported claims as unsupported ones from each document, and at most `each` of either."""
    kept = []
    for document in documents:
        rows = random.Random(document.group).sample(document.rows, len(document.rows))
        supported = [row for row in rows if row.supported]
        unsupported = [row for row in rows if not row.supported]
        count = min(each, len(supported), len(unsupported))
        if count:
            kept.append(Document(document.group, document.evidence, supported[:count] + unsupported[:count]))
    return kept


def first(documents: Iterable[Document], each: int) -> list[Document]:
    """The first `each` supported claims, and as many unsupported ones."""
    wanted = {True: each, False: each}
    kept = []
    for document in documents:
        rows = []
        for row in document.rows:
            if wanted[row.supported]:
                wanted[row.supported] -= 1
                rows.append(row)
        if rows:
            kept.append(Document(document.group, document.evidence, rows))
    return kept


def edited_summaries(path: Path) -> list[Document]:
    """Sentences of reference summaries, each beside itself with one small, model-written edit."""
    records = read_records(path)
    documents = []
    for edited in read_records(Path(__file__).with_name("summary_edits.jsonl")):
        record = records[edited["row"]]
        summary = record["right_summary"]
        sentences = [summary[start:end] for start, end in split_sentences(summary)]
        rows = []
        for old, new in edited["edits"]:
            index = next(index for index, sentence in enumerate(sentences) if old in sentence)
            before = sentences[index - 1] if index else ""
            rows.append(Row(Query(sentences[index], before=before), True))
            rows.append(Row(Query(sentences[index].replace(old, new), before=before), False))
        documents.append(Document(str(edited["row"]), record["document"].strip(), rows))
    return documents
