"""CSV and TSV. Every cell is text, so `007` and `None` stay what they are."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from i2_hf.data.readers.limits import MAX_ROW_CHARACTERS
from i2_hf.data.readers.streams import lines, open_text
from i2_hf.data.readers.table import HEADER_SEARCH_ROWS, HeaderTest, RawRow, header_score, name_cells
from i2_hf.errors import DataError

_QUOTING = "Put quotes around the whole value and double those inside it, or save the file as JSON Lines."


def read_delimited(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path) as file:
        text = lines(file, path)
        top = list(islice(text, 4 * HEADER_SEARCH_ROWS))
        delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
        # The header is the line that some delimiter splits into the most column names, or else the first.
        splits = [(d, next(csv.reader([line], delimiter=d))) for line in top or [""] for d in delimiters]
        if not any(is_column(cell) for _, cells in splits for cell in cells):
            splits = splits[: len(delimiters)]
        delimiter, header = max(splits, key=lambda split: header_score(split[1], is_column))
        yield from name_cells(_rows(chain(top, text), delimiter, len(header), path), is_column)


def _rows(text: Iterator[str], delimiter: str, width: int, path: Path) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True)
    origin = f"{path}, line 1"
    try:
        for cells in reader:
            if _joins_rows(cells, delimiter, width):
                raise DataError(f"{origin}: a quote joins lines that each look like a row. {_QUOTING}")
            yield origin, cells
            origin = f"{path}, line {reader.line_num + 1}"
    except csv.Error as error:
        raise DataError(f"{origin}: a quote is not closed, or has text after it. {_QUOTING}") from error


def _joins_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether each of its lines would be a whole row without the quotes. Prose has a space after a comma."""
    separator = rf"{re.escape(delimiter)}(?! )"
    counts = [len(re.split(separator, line)) for line in delimiter.join(cells).split("\n") if line.strip()]
    return width > 1 and len(counts) > 1 and set(counts) == {width}
