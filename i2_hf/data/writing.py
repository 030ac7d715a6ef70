"""Rows -> a JSON Lines or CSV file."""

import csv
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from i2_hf.files import write_text

FORMATS = (".jsonl", ".csv")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"Cannot write {path}: its name must end in {' or '.join(FORMATS)}.")


def write_rows(path: Path, rows: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> None:
    """`columns` is the CSV header, if not the rows' keys as they come."""
    check_format(path)
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(as_json(row) + "\n" for row in rows))
        return
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    table = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text).writerows([_cell(value) for value in line] for line in table)
    write_text(path, text.getvalue(), "utf-8-sig")  # Excel needs the BOM to see UTF-8.


def as_json(value: Any) -> str:
    """One line, also for readers that break lines at Unicode's separators."""
    text = json.dumps(_without_nan(value), ensure_ascii=False, default=str)
    return text.translate({code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)})


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return as_json(value)
    if not isinstance(value, str) or _is_plain_number(value):
        return value
    # A leading apostrophe makes a spreadsheet show the text and not run it.
    runs = value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    return "'" + value if runs else value


def _is_plain_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()
