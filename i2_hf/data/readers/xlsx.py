"""Excel workbooks: the sheet that holds the questions, with cells as the sheet shows them."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from i2_hf.data.readers.streams import check_unpacked_size, open_seekable
from i2_hf.data.readers.table import (
    HEADER_SEARCH_ROWS,
    HeaderTest,
    Record,
    header_score,
    name_cells,
)


def read_xlsx(path: Path, is_column: HeaderTest) -> Iterator[Record]:
    import openpyxl

    with open_seekable(path) as file:
        check_unpacked_size(path, sum(m.file_size for m in zipfile.ZipFile(file).infolist()))
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _question_sheet(workbook, is_column, path)
            rows = (
                (f"{path}, row {number}", [_shown(cell) for cell in cells])
                for number, cells in enumerate(sheet.iter_rows(), 1)
            )
            yield from name_cells(rows, is_column)
        except (KeyError, ParseError) as error:
            raise ValueError(f"{path} is damaged, or is not an Excel workbook: {error}") from error


def _question_sheet(workbook: Any, is_column: HeaderTest, path: Path) -> Any:
    def known_columns(sheet: Any) -> int:
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows off.
        top = sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        return max((header_score(row, is_column)[0] for row in top), default=0)

    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    scores = {sheet: known_columns(sheet) for sheet in visible or workbook.worksheets}
    best = max(scores, key=scores.__getitem__)
    if others := [s.title for s, score in scores.items() if score and s is not best]:
        warnings.warn(f"{path}: read the sheet {best.title!r} and not {others}.", stacklevel=2)
    return best


def _shown(cell: Any) -> Any:
    """A cell's value, keeping the formats that change what a number says."""
    value, style = cell.value, cell.number_format or ""
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if re.fullmatch("00+", style) and value == int(value):
            return str(int(value)).zfill(len(style))
        if style.endswith("%"):
            return f"{value * 100:.12g}%"
    return value
