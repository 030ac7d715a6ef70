"""JSON Lines and JSON, told apart by their content. Lines and arrays are read a row at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from i2_hf.data.readers.streams import (
    MAX_BLANK_ROWS,
    MAX_ROW_CHARACTERS,
    open_text,
    row_too_long,
    too_deep,
    too_many_blanks,
)
from i2_hf.data.readers.table import HeaderTest, Record

# An object that wraps the rows, such as {"data": [...]}, has to be read whole.
MAX_DOCUMENT_CHARACTERS = 256_000_000
_CHUNK = 1 << 16
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")


def read_json(path: Path, is_column: HeaderTest) -> Iterator[Record]:
    with open_text(path) as file:
        values = _Values(file, path)
        if values.peek() != "[":
            # Only the first value of a .json file may be a wrapper.
            limit = MAX_ROW_CHARACTERS if "jsonl" in path.name.lower() else MAX_DOCUMENT_CHARACTERS
            first = values.take(limit) if values.peek() else None
            if first:
                yield from [first] if values.peek() else _unwrap(first, is_column)
            while values.peek():
                yield values.take(MAX_ROW_CHARACTERS)
            return
        values.skip()
        while values.peek() not in ("]", ""):
            yield values.take(MAX_ROW_CHARACTERS)
        closed = values.peek() == "]"
        values.skip()
        if not closed or values.peek():
            raise ValueError(f"{values.origin}: expected the file to end with its array's `]`.")


class _Values:
    """The JSON objects in a stream, with their line numbers."""

    def __init__(self, file: IO[str], path: Path) -> None:
        self.file, self.path = file, path
        self.text, self.at, self.line = "", 0, 1
        self.decoder = json.JSONDecoder()

    @property
    def origin(self) -> str:
        return f"{self.path}, line {self.line}"

    def peek(self) -> str:
        """The first character of the next value, or "" at the end."""
        skipped = 0
        while True:
            end = _BETWEEN_ROWS.match(self.text, self.at).end()  # type: ignore[union-attr]
            if (skipped := skipped + end - self.at) > 2 * MAX_BLANK_ROWS:
                raise too_many_blanks(self.origin)
            self._advance(end)
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def skip(self) -> None:
        self.at += 1

    def take(self, limit: int) -> Record:
        while True:
            try:
                value, end = self.decoder.raw_decode(self.text, self.at)
                break
            except RecursionError:
                raise too_deep(self.origin) from None
            except json.JSONDecodeError as error:
                # With a whole line after the fault, more text cannot mend it.
                cut_short = "\n" not in self.text[error.pos :]
                if cut_short and len(self.text) - self.at > limit:
                    raise row_too_long(self.origin) from None
                if not (cut_short and self._read_more()):
                    raise self._invalid(error) from None
        if not isinstance(value, dict):
            raise ValueError(
                f'{self.origin}: expected an object such as {{"question": ..., "answer": ...}}, '
                f"found {json.dumps(value)[:60]}."
            )
        record = Record(self.origin, value)
        self._advance(end)
        return record

    def _invalid(self, error: json.JSONDecodeError) -> ValueError:
        line = self.line + self.text.count("\n", self.at, error.pos)
        noticed = f" (noticed on line {line})" if line != self.line else ""
        return ValueError(f"{self.origin} is not valid JSON: {error.msg}{noticed}.")

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _read_more(self) -> bool:
        rest = self.text[self.at :]
        more = self.file.read(max(_CHUNK, len(rest)))
        self.text, self.at = rest + more, 0
        return bool(more)


def _unwrap(record: Record, is_column: HeaderTest) -> Iterator[Record]:
    """The rows of a file that is one object: wrapped rows, columns of values, or a single row."""
    document = record.values
    tables = [
        value
        for key, value in document.items()
        if isinstance(value, list)
        and value
        and all(isinstance(row, dict) for row in value)
        and not any("role" in row or "from" in row for row in value)
        and (not is_column(key) or len(document) == 1)
    ]
    rows: list[dict[str, Any]]
    if len(tables) > 1:
        raise ValueError(
            f"{record.origin} holds several lists of rows ({', '.join(document)}). "
            "Save each as a file of its own."
        )
    if tables:
        rows = tables[0]
    elif _is_columns(document):
        columns = [list(c.values()) if isinstance(c, dict) else c for c in document.values()]
        rows = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    else:
        yield record
        return
    name = record.origin.rpartition(", line")[0]
    yield from (Record(f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _is_columns(document: dict[str, Any]) -> bool:
    columns = document.values()
    return (
        all(isinstance(column, list | dict) for column in columns)
        and len({len(column) for column in columns}) == 1
        and "messages" not in document
    )
