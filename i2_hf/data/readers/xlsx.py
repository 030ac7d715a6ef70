"""Excel workbooks: the sheet that holds the questions, with cells as the sheet shows them."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

from i2_hf.data.readers.cell_formats import shown
from i2_hf.data.readers.limits import check_unpacked_size
from i2_hf.data.readers.streams import open_bytes
from i2_hf.data.readers.table import HEADER_SEARCH_ROWS, HeaderTest, RawRow, header_score, name_cells
from i2_hf.errors import DataError, DataWarning

_MEMORY_FACTOR = 4  # openpyxl holds all of a workbook's text, and copies of the longest


def read_xlsx(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    from openpyxl.reader.excel import ExcelReader

    with open_bytes(path) as file:
        check_unpacked_size(path, sum(m.file_size for m in zipfile.ZipFile(file).infolist()), _MEMORY_FACTOR)
        try:
            reader = ExcelReader(file, read_only=True, data_only=True)
            reader.read()
            sheet = _question_sheet(reader.wb, is_column, path)
            member = next(
                rel.target for entry, rel in reader.parser.find_sheets() if entry.name == sheet.title
            )
            rows = _rows(sheet, _merged_cells(reader.archive.open(member)))
            yield from name_cells(((f"{path}, row {n}", cells) for n, cells in enumerate(rows, 1)), is_column)
        except (KeyError, ParseError, expat.ExpatError) as error:
            raise DataError(f"{path} is damaged, or is not an Excel workbook: {error}") from error


def _question_sheet(workbook: Any, is_column: HeaderTest, path: Path) -> Any:
    def known_columns(sheet: Any) -> int:
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows off.
        top = sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        return max((header_score(row, is_column)[0] for row in top), default=0)

    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    scores = {sheet: known_columns(sheet) for sheet in visible or workbook.worksheets}
    best = max(scores, key=scores.__getitem__)
    if others := [s.title for s, score in scores.items() if score and s is not best]:
        warnings.warn(f"{path}: read the sheet {best.title!r} and not {others}.", DataWarning, stacklevel=2)
    return best


def _merged_cells(xml: IO[bytes]) -> dict[tuple[int, int], int]:
    """The row and column of each merged cell -> its last row. A streamed sheet does not know them."""
    from openpyxl.utils import range_boundaries

    merged = {}

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            column, row, _, last_row = range_boundaries(attributes["ref"])
            merged[row, column] = last_row

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    parser.ParseFile(xml)
    return merged


def _rows(sheet: Any, merged: dict[tuple[int, int], int]) -> Iterator[list[Any]]:
    """A merged cell fills each row that it spans, unless the row holds nothing else."""
    spanning: dict[int, tuple[int, Any]] = {}  # column -> the last row, and the value
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = [_shown(cell.value, cell.number_format) for cell in cells]
        spanning = {column: span for column, span in spanning.items() if span[0] >= number}
        for column, (_, value) in spanning.items() if any(cell != "" for cell in row) else ():
            row += [""] * (column - len(row))
            row[column - 1] = value
        spanning |= {c: (merged[number, c], value) for c, value in enumerate(row, 1) if (number, c) in merged}
        yield row


def _shown(value: Any, code: str) -> Any:
    from openpyxl.utils.escape import unescape

    if value is None or isinstance(value, str):
        return unescape(value or "").replace("\r\n", "\n")
    return shown(value, code)
