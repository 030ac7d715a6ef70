"""JSON Lines and JSON, told apart by their content."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import ijson

from i2_hf.data.example import Row
from i2_hf.data.readers import limits
from i2_hf.data.readers.streams import lines, open_text
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.errors import DataError

# Up to this size, a file that is not a row to a line is read whole, and may hold Python's NaN.
MAX_DOCUMENT_CHARACTERS = 256_000_000
_MAX_WRITTEN_ROW = 12 * limits.MAX_ROW_CHARACTERS  # "\ud83d\ude00" is one character
_BETWEEN_ROWS = re.compile(r"(?:[\s,\ufeff]++|(?:#|//|```).*+)*+")  # comments and Markdown's fences too
_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*[}\]])')
_DECODER = json.JSONDecoder()


def read_json(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    with open_text(path) as file:
        is_array = (top := file.read(10_000)).startswith("[", _next_value(top, 0))
        file.seek(0)
        if is_array:
            yield from _array(file, path)
            return
        records = _lines(file, path) if _is_lines(file, path) else _document(file, path)
        first = list(islice(records, 2))
        is_one_object = len(first) == 1 and not first[0].problem
        yield from _unwrap(first[0], is_column) if is_one_object else chain(first, records)


def _is_lines(file: IO[str], path: Path) -> bool:
    """Whether an early line is a whole row. In a .json file the first must be, or it may wrap the rows."""
    top = islice(iter(lambda: file.readline(_MAX_WRITTEN_ROW), ""), 30)
    first = next(filter(str.strip, top), "")
    is_json = ".json" in map(str.lower, path.suffixes)
    if len(first) == _MAX_WRITTEN_ROW and not is_json:
        raise limits.row_too_long(str(path))
    found = not first or any(
        line.startswith("{") and not next(_objects(line, path, 1)).problem
        for line in chain([first], () if is_json else top)
    )
    file.seek(0)
    return found


def _lines(file: IO[str], path: Path) -> Iterator[RawRow]:
    for number, line in enumerate(lines(file, path, _MAX_WRITTEN_ROW), 1):
        yield from (r._replace(broken_line=line) if r.problem else r for r in _objects(line, path, number))


def _document(file: IO[str], path: Path) -> Iterator[RawRow]:
    text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise DataError(
            f"{path}: a JSON object may hold at most {MAX_DOCUMENT_CHARACTERS:,} characters. "
            "Save its rows as JSON Lines, each on one line."
        )
    return _objects(text, path, 1)


def _array(file: IO[str], path: Path) -> Iterator[RawRow]:
    text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        del text
        file.seek(0)
        yield from _large_array(file, path)
        return
    opens, closes = _next_value(text, 0), text.rfind("]")
    is_closed = closes > opens and _next_value(text, closes + 1) == len(text)
    yield from _objects(text[opens + 1 : closes if is_closed else None], path, text.count("\n", 0, opens) + 1)
    if not is_closed:
        raise DataError(f"{path}: expected the file to end with its array's `]`.")


def _objects(text: str, path: Path, line: int, mended: bool = False) -> Iterator[RawRow]:
    """The objects in `text`, which starts on this `line`, up to the first fault."""
    at = 0
    while (start := _next_value(text, at)) < len(text):
        line += text.count("\n", at, start)
        origin = f"{path}, line {line}"
        try:
            value, at = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise limits.too_deep(origin) from None
        except ValueError as error:
            if not mended:  # People leave a comma after the last item.
                yield from _objects(_LAST_COMMA.sub(r"\1", text[start:]), path, line, mended=True)
                return
            later = text.count("\n", start, min(getattr(error, "pos", start), len(text) - 1))
            noticed = f" (noticed on line {line + later})" if later else ""
            yield RawRow(origin, {}, f" is not valid JSON: {getattr(error, 'msg', error)}{noticed}")
            return
        yield _record(origin, value)
        line += text.count("\n", start, at)


def _next_value(text: str, at: int) -> int:
    return _BETWEEN_ROWS.match(text, at).end()  # type: ignore[union-attr]


def _record(origin: str, value: Any) -> RawRow:
    if isinstance(value, dict):
        return RawRow(origin, value)
    expected = '{"question": ..., "answer": ...}'
    return RawRow(origin, {}, f": expected an object such as {expected}, found {str(value)[:60]}")


def _large_array(file: IO[str], path: Path) -> Iterator[RawRow]:
    source = _RowBytes(file, path)

    def events() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event, value in ijson.basic_parse(source, buf_size=1 << 20):
            depth += event.startswith("start") - event.startswith("end")
            if depth > limits.MAX_NESTING + 1:
                raise limits.too_deep(str(path))
            yield event, float(value) if isinstance(value, Decimal) else value

    try:
        for number, value in enumerate(ijson.items(ijson.parse(events()), "item"), 1):
            source.since_last_row = 0
            yield _record(f"{path}, row {number}", value)
    except (ijson.JSONError, UnicodeError) as error:
        raise DataError(f"{path} is not valid JSON: {error}") from error


class _RowBytes:
    """A text file as the UTF-8 that ijson wants, refused where one row goes on for too long."""

    def __init__(self, file: IO[str], path: Path) -> None:
        self.file, self.path, self.since_last_row = file, path, 0

    def read(self, size: int) -> bytes:
        self.since_last_row += size
        if self.since_last_row > _MAX_WRITTEN_ROW:
            raise limits.row_too_long(str(self.path))
        return self.file.read(size).encode()


def _unwrap(record: RawRow, is_column: HeaderTest) -> Iterator[RawRow]:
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
    rows: list[Row]
    if len(tables) > 1:
        raise DataError(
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
    yield from (RawRow(f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _is_columns(document: Row) -> bool:
    columns = document.values()
    return (
        all(isinstance(column, list | dict) for column in columns)
        and len({len(column) for column in columns}) == 1
        and "messages" not in document
    )
