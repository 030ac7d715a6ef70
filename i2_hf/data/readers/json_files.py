"""JSON Lines, and JSON that holds rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from i2_hf.data.readers import limits
from i2_hf.data.readers.streams import lines, open_text, unpacked_size
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.errors import DataError

_MAX_WRITTEN_ROW = 12 * limits.MAX_ROW_CHARACTERS  # "\ud83d\ude00" is one character
_MEMORY_FACTOR = 8  # of a document that is held whole
# A string, or what people leave outside one: a last comma, a comment, Markdown's fence, a joined file's BOM.
_STRING_OR_EXTRA = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|,(?=\s*+[}\]])|(?:#|//|```).*|\ufeff')
_VALUE_START = re.compile(r"[^\s,]")
_DECODER = json.JSONDecoder()


def read_json(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    with open_text(path) as file:
        top = file.read(200).lstrip()
        file.seek(0)
        is_document = ".json" in map(str.lower, path.suffixes) or top.startswith(("[", "{\n"))
        if is_document and "i2_hf_log" not in top:  # A server's log is read by line, as one may be torn.
            limits.check_unpacked_size(path, unpacked_size(path), _MEMORY_FACTOR)
            yield from _document(file, path, is_column)
            return
        for number, line in enumerate(lines(file, path, _MAX_WRITTEN_ROW), 1):
            origin = f"{path}, line {number}"
            try:
                yield from (_row(origin, value) for value in _parse(line))
            except json.JSONDecodeError as error:
                yield RawRow(origin, {}, f" is not valid JSON: {error.msg}", line)


def _document(file: IO[str], path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    """An array of rows, rows one after another, or an object that holds them."""
    try:
        rows = list(_parse(file.read()))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}.") from None
    if len(rows) == 1:
        rows = _unwrap(rows[0], path, is_column)
    return (_row(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _parse(text: str) -> Iterator[Any]:
    text = _STRING_OR_EXTRA.sub(r"\1", text)
    end = 0
    while start := _VALUE_START.search(text, end):
        value, end = _DECODER.raw_decode(text, start.start())
        yield value


def _row(origin: str, value: Any) -> RawRow:
    if isinstance(value, dict):
        return RawRow(origin, value)
    expected = '{"question": ..., "answer": ...}'
    return RawRow(origin, {}, f": expected an object such as {expected}, found {str(value)[:60]}")


def _unwrap(document: Any, path: Path, is_column: HeaderTest) -> list[Any]:
    """The rows of an array, of an object that wraps one, of an object of columns, or of a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    tables = [
        value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if any(map(is_column, value[0])) and (len(document) == 1 or not is_column(key))
    ]
    if len(tables) > 1:
        raise DataError(f"{path} holds several lists of rows. Save each as a file of its own.")
    if tables:
        return tables[0]
    columns = [list(column.values()) if isinstance(column, dict) else column for column in document.values()]
    are_lists = all(isinstance(column, list) for column in columns)
    if are_lists and len(set(map(len, columns))) == 1 and "messages" not in document:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]
