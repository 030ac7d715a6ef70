"""Public tool calls and fields as documents. The wrong values are rule-made."""

import random
import re
from pathlib import Path
from typing import Any

from i2_hf.checking.queries import conversation_evidence
from recipes.grounding.documents import Document, Record, Row, call_queries, field_queries, read_records


def bfcl(path: Path, longest: int = 600) -> list[Document]:
    """Single calls, each beside itself with one wrong argument. Every other wrong value was said."""
    documents: list[Document] = []
    for record in read_records(path):
        evidence = conversation_evidence(record["messages"], record["tools"])
        if len(record["calls"]) == 1 and len(evidence) <= longest:
            rows = _call_rows(record, said=len(documents) % 2 == 0)
            if rows:
                documents.append(Document(record["group"], evidence, rows))
    return documents


def _call_rows(record: Record, said: bool) -> list[Row]:
    choose = random.Random(record["id"]).choice
    call = record["calls"][0]
    function = next(tool for tool in record["tools"] if tool["name"] == call["name"])
    accepted = {name: values for name, values in call["arguments"].items() if values and "" not in values}
    arguments = {name: values[0] for name, values in accepted.items()}
    if not all(isinstance(value, str | int | float) for value in arguments.values()):
        return []
    changes = []
    for name, value in arguments.items():
        schema = function["parameters"]["properties"].get(name, {})
        others = [other for other in arguments.values() if type(other) is type(value) is not bool]
        changes += [
            (name, new) for new in (others if said else _unsaid(value, schema)) if new not in accepted[name]
        ]
    if not changes:
        return []
    name, value = choose(changes)
    rows = [Row(query, True, path=path) for path, query in call_queries(function, arguments).items()]
    wrong = call_queries(function, {name: value})[f"/{name}"]
    return [*rows, Row(wrong, False, "said" if said else "not said", f"/{name}")]


def _unsaid(value: Any, schema: Record) -> list[Any]:
    if "enum" in schema:
        return list(schema["enum"])
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value * 2, value * 10]
    return [re.sub(r"\d(?=\D*$)", lambda digit: str((int(digit[0]) + 3) % 10), value)]


def snips(path: Path) -> list[Document]:
    """A request's slots, and one wrong slot: with another slot's value, or with another request's."""
    records = [record for record in read_records(path) if len(record["fields"]) > 1]
    documents: list[Document] = []
    for record in records:
        choose = random.Random(record["text"]).choice
        answer = {slot: values[0] for slot, values in record["fields"].items()}
        slot = choose(list(answer))
        said = len(documents) % 2 == 0
        if said:
            values = [value for value in answer.values() if value != answer[slot]]
        else:
            values = [other["fields"][slot][0] for other in records if slot in other["fields"]]
            values = [value for value in values if value.lower() not in record["text"].lower()]
        if values:
            question = f"Fill the slots of {record['intent']}."
            rows = [Row(query, True, path=path) for path, query in field_queries(answer, question).items()]
            wrong = field_queries({slot: choose(values)}, question)[f"/{slot}"]
            rows.append(Row(wrong, False, "said" if said else "not said", f"/{slot}"))
            documents.append(Document(record["text"], record["text"], rows))
    return documents
