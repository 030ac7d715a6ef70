"""CSV and TSV. Every cell is text, so `007` and `None` stay what they are."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from i2_hf.data.readers.streams import MAX_ROW_CHARACTERS, lines, open_text, row_too_long
from i2_hf.data.readers.table import (
    HEADER_SEARCH_ROWS,
    HeaderTest,
    Record,
    header_score,
    name_cells,
)

DELIMITERS = ",;\t|"


def read_delimited(path: Path, is_column: HeaderTest) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path) as file:
        text = lines(file, path)
        top = list(islice(text, 4 * HEADER_SEARCH_ROWS))
        delimiter = _delimiter(top, is_column, "\t" if ".tsv" in path.name.lower() else ",")
        yield from name_cells(_rows(chain(top, text), delimiter, path), is_column)


def _delimiter(top: list[str], is_column: HeaderTest, usual: str) -> str:
    """The one that splits some line into the most column names; failing that, the first line."""

    def score(delimiter: str) -> tuple[int, int, bool]:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in top if line.strip()]
        scores = [header_score(row, is_column) for row in rows] or [(0, 0)]
        known, width = max(scores)
        return known, (width if known else scores[0][1]), delimiter == usual

    return max(DELIMITERS, key=score)


def _rows(text: Iterator[str], delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in text:
            taken.append(line)
            yield line

    reader = csv.reader(take(), delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        origin = f"{path}, line {reader.line_num + 1}"
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise row_too_long(origin) from error
            if delimiter != "\t" or len(taken) > 1:
                raise ValueError(
                    f"{origin}: a quote is not closed, or has text after it. Put quotes around "
                    "the whole value, and double those inside it."
                ) from error
            # Most TSV writers never quote, so a cell may start with a quote of its own.
            cells = taken[0].rstrip("\r\n").split("\t")
        yield origin, [cell.replace("\r\n", "\n") for cell in cells]
