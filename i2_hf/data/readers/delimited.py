"""CSV and TSV. Every cell is text, so `007` and `None` stay what they are."""

import csv
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from i2_hf.data.readers.limits import MAX_ROW_CHARACTERS, row_too_long
from i2_hf.data.readers.streams import lines, open_text
from i2_hf.data.readers.table import (
    HEADER_SEARCH_ROWS,
    HeaderTest,
    RawRow,
    header_score,
    name_cells,
)
from i2_hf.errors import DataError, DataWarning

DELIMITERS = ",;\t|"


def read_delimited(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path) as file:
        text = lines(file, path)
        top = list(islice(text, 4 * HEADER_SEARCH_ROWS))
        delimiter, width = _delimiter(top, is_column, "\t" if ".tsv" in path.name.lower() else ",")
        yield from name_cells(_rows(chain(top, text), delimiter, width, path), is_column)


def _delimiter(top: list[str], is_column: HeaderTest, usual: str) -> tuple[str, int]:
    """The one that splits some line into the most column names, or else the first line; and into how many."""

    def score(delimiter: str) -> tuple[int, int, bool]:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in top if line.strip()]
        scores = [header_score(row, is_column) for row in rows] or [(0, 0)]
        known, width = max(scores)
        return known, (width if known else scores[0][1]), delimiter == usual

    best = max(DELIMITERS, key=score)
    header = max(top, key=lambda line: header_score(line.split(best), is_column)[0], default="")
    return best, header.count(best) + 1


def _rows(text: Iterator[str], delimiter: str, width: int, path: Path) -> Iterator[tuple[str, list[str]]]:
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in text:
            taken.append(line)
            yield line

    reader = csv.reader(take(), delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        first = reader.line_num + 1
        taken.clear()
        cells = None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error) and delimiter != "\t":
                raise row_too_long(f"{path}, line {first}") from error
        # A stray quote joins lines, or cells, that were each whole.
        were_whole = width > 1 and all(line.count(delimiter) == width - 1 for line in taken if line.strip())
        is_stray = cells is None or (were_whole and (len(taken) > 1 or len(cells) != width))
        if is_stray and delimiter == "\t" and (were_whole or len(taken) == 1):
            # Most TSV writers never quote, so a cell may start with a quote of its own.
            yield from (
                (f"{path}, line {n}", line.rstrip("\r\n").split("\t")) for n, line in enumerate(taken, first)
            )
        elif cells is not None and not (is_stray and len(taken) > 1 and len(cells) != width):
            if is_stray and len(taken) > 2:
                message = f"{path}, line {first}: a quote joins {len(taken)} lines that each look like a row."
                warnings.warn(message, DataWarning, stacklevel=2)
            yield f"{path}, line {first}", [cell.replace("\r\n", "\n") for cell in cells]
        else:
            raise DataError(
                f"{path}, line {first}: a quote is not closed, or has text after it. Put quotes around "
                "the whole value, and double those inside it."
            )
