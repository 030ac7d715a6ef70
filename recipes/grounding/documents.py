"""The one form that every source is brought into: evidence, and labelled claims about it."""

import gzip
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from i2_hf.checking import queries
from i2_hf.checking.queries import Query
from i2_hf.claims.claim import FIELD
from i2_hf.claims.fields import pointer, value_claims
from i2_hf.data.example import Call

Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    query: Query
    supported: bool
    kind: str = ""
    path: str = ""  # of a field or an argument


@dataclass(frozen=True)
class Document:
    group: str  # documents of one group are resampled together
    evidence: str
    rows: list[Row]

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]


def call_queries(function: Record, arguments: Record) -> dict[str, Query]:
    """A query for each argument, by its JSON Pointer. The one at "" is about the choice of the tool."""
    found = queries.call_queries(Call(function["name"], json.dumps(arguments)), [function])
    return {pointer(claim.path): query for claim, query in found}


def field_queries(answer: Any, question: str) -> dict[str, Query]:
    found = queries.field_queries(value_claims(FIELD, answer, None), question, {})
    return {pointer(claim.path): query for claim, query in found}


def read_records(path: Path) -> list[Record]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]
