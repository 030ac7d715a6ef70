"""Rows -> a JSON Lines or CSV file."""

import csv
import json
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from i2_hf.data.example import Row
from i2_hf.errors import SettingError
from i2_hf.runtime.files import replacing

FORMATS = (".jsonl", ".csv")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise SettingError(f"Cannot write {path}: its name must end in {' or '.join(FORMATS)}.")


def write_rows(path: Path, rows: Iterable[Row], columns: Sequence[str] = ()) -> None:
    """Write all of `rows` or nothing, holding one at a time. A CSV header starts with `columns`."""
    check_format(path)
    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # Excel needs the BOM to see UTF-8.
    with replacing(path) as partial, partial.open("w", -1, encoding, "backslashreplace", "") as file:
        if not is_csv:
            file.writelines(as_json(row) + "\n" for row in rows)
            return
        # The header is known only after the last row.
        header = dict.fromkeys(map(str, columns))
        with tempfile.TemporaryFile("w+", dir=path.parent) as held:
            for row in rows:
                header |= dict.fromkeys(map(str, row))
                print(json.dumps({str(name): _cell(v) for name, v in row.items()}, default=str), file=held)
            held.seek(0)
            writer = csv.writer(file)
            writer.writerow(map(_cell, header))
            writer.writerows(map(json.loads(line).get, header) for line in held)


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
