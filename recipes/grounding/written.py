"""The model-written, model-labelled files beside this one, as documents."""

import copy
from pathlib import Path
from typing import Any

from i2_hf.checking.queries import Query, conversation_evidence, passages_evidence
from recipes.grounding.documents import Document, Record, Row, call_queries, field_queries, read_records

FOLDER = Path(__file__).parent


def names(folder: str) -> list[str]:
    """Such as "pairs/refunds"."""
    return sorted(f"{folder}/{path.stem}" for path in FOLDER.glob(f"{folder}/*.jsonl"))


def documents(name: str) -> list[Document]:
    convert = {"calls": call_document, "fields": fields_document}.get(name.split("/")[0], pairs_document)
    return [convert(record) for record in read_records(FOLDER / f"{name}.jsonl")]


def pairs_document(record: Record) -> Document:
    rows = [row for pair in record["pairs"] for row in _pair_rows(pair)]
    rows += [Row(Query(text), True, "no claim") for text in record.get("no_claims", ())]
    return Document(record["id"], passages_evidence(record["passages"]), rows)


def flipped(name: str) -> list[Document]:
    """Each document with all its flips made, and the pairs whose labels they swap."""
    found = []
    for record in read_records(FOLDER / f"{name}.jsonl"):
        evidence = passages_evidence(record["passages"])
        rows = []
        for pair in record["pairs"]:
            if pair.get("flip") and evidence.count(pair["flip"][0]) == 1:
                evidence = evidence.replace(*pair["flip"])
                rows += _pair_rows(
                    {**pair, "supported": pair["unsupported"], "unsupported": pair["supported"]}
                )
        if rows:
            found.append(Document(record["id"], evidence, rows))
    return found


def _pair_rows(pair: Record) -> list[Row]:
    question = pair.get("question") or ""
    before = pair.get("before") or ""
    return [
        Row(Query(pair["supported"], question, before), True, pair["kind"]),
        Row(Query(pair["unsupported"], question, before), False, pair["kind"]),
    ]


def call_document(record: Record) -> Document:
    """Where no call is right, `call` is null."""
    functions = {tool["function"]["name"]: tool["function"] for tool in record["tools"]}
    call = record["call"]
    rows = []
    if call:
        function = functions[call["name"]]
        rows += [
            Row(query, True, path=path) for path, query in call_queries(function, call["arguments"]).items()
        ]
        for wrong in record["wrong"]:
            rows += _wrong_rows(wrong, rows, call_queries(function, _changed(call["arguments"], wrong)))
    for other in record.get("wrong_calls", ()):
        path = other.get("path", "")
        query = call_queries(functions[other["name"]], other["arguments"]).get(path)
        if query:
            rows.append(Row(query, False, other["kind"], path))
    return Document(record["id"], conversation_evidence(record["messages"], list(functions.values())), rows)


def fields_document(record: Record) -> Document:
    question = record.get("question", "")
    rows = [Row(query, True, path=path) for path, query in field_queries(record["answer"], question).items()]
    for wrong in record["wrong"]:
        rows += _wrong_rows(wrong, rows, field_queries(_changed(record["answer"], wrong), question))
    return Document(record["id"], passages_evidence(record["passages"]), rows)


def _wrong_rows(wrong: Record, right: list[Row], queries: dict[str, Query]) -> list[Row]:
    """The first claim that the change made, if it made one. Shortening an array makes none."""
    known = {row.query.claim for row in right if row.supported and row.path.startswith(wrong["path"])}
    changed = [path for path in queries if f"{path}/".startswith(f"{wrong['path']}/")]
    rows = [Row(queries[path], False, wrong["kind"], path) for path in changed]
    return [row for row in rows if row.query.claim not in known][:1]


def _changed(root: Any, wrong: Record) -> Any:
    root = copy.deepcopy(root)
    *parents, last = [key.replace("~1", "/").replace("~0", "~") for key in wrong["path"].split("/")[1:]]
    node = root
    for key in parents:
        node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
    if isinstance(node, list):
        node[int(last) : int(last) + 1] = [wrong["value"]]
    else:
        node[last] = wrong["value"]
    return root
