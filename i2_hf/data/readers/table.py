"""Rows of cells -> records: find the header below any title, and name the cells by it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from i2_hf.data.example import Row
from i2_hf.data.readers.limits import MAX_BLANK_ROWS, TOO_MANY_BLANKS
from i2_hf.data.values import blank
from i2_hf.errors import DataError

HeaderTest = Callable[[str], bool]
HEADER_SEARCH_ROWS = 30
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.I)


class RawRow(NamedTuple):
    origin: str  # the file and line, for messages
    values: Row
    problem: str = ""  # why it could not be read, as it follows `origin` in a message
    broken_line: str | None = None


def header_score(cells: Sequence[Any], is_column: HeaderTest) -> tuple[int, int]:
    """Higher for a likelier header: the cells that name a column, then the cells with a value."""
    filled = [str(cell) for cell in cells if not blank(cell)]
    known = sum(map(is_column, filled))
    return known, len(filled)


def name_cells(rows: Iterable[tuple[str, Sequence[Any]]], is_column: HeaderTest) -> Iterator[RawRow]:
    """`rows` are (origin, cells). Blank rows, totals and repeats of the header hold no data."""
    filled = _without_blank_rows(rows)
    top = list(islice(filled, HEADER_SEARCH_ROWS))
    if not top:
        return
    scores = [header_score(cells, is_column) for _, cells in top]
    # A data row can hold a cell that reads like a column name, so the earliest fair match wins.
    enough = min(2, max(scores)[0])
    widest = max(scores)[1]
    at = next(
        (i for i, (known, width) in enumerate(scores) if known >= enough and 2 * width > widest),
        scores.index(max(scores)),
    )
    header = top[at][1]
    names = _column_names(header, top[at][0], is_column)
    for origin, cells in chain(top[at + 1 :], filled):
        if not all(map(blank, cells[len(names) :])):
            raise DataError(
                f"{origin} has {len(cells)} cells, but the header has {len(names)}. "
                "Put quotes around a value that holds the separator, or name the extra column."
            )
        if list(cells) != list(header) and not _is_total(cells):
            padded = chain(cells, [""] * len(names))
            named = zip(names, header, padded, strict=False)
            yield RawRow(origin, {n: v for n, h, v in named if not (blank(h) and blank(v))})


def _is_total(cells: Sequence[Any]) -> bool:
    label, *sums = (str(cell).strip() for cell in cells if not blank(cell))
    return bool(_TOTAL.fullmatch(label)) and all(re.search(r"\d", cell) for cell in sums)


def _column_names(header: Sequence[Any], origin: str, is_column: HeaderTest) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if blank(cell) else str(cell).strip()
        if name in names and is_column(name):
            raise DataError(f"{origin}: two columns are named {name!r}. Rename one.")
        names.append(f"{name} (column {number})" if name in names else name)
    return names


def _without_blank_rows(rows: Iterable[tuple[str, Sequence[Any]]]) -> Iterator[tuple[str, Sequence[Any]]]:
    blanks = 0
    for origin, cells in rows:
        is_fence = len(cells) == 1 and re.fullmatch(r"```\w*", str(cells[0]))  # as pasted from a chat
        if not (is_fence or all(map(blank, cells))):
            yield origin, cells
        elif (blanks := blanks + 1) > MAX_BLANK_ROWS:
            raise DataError(f"{origin}: {TOO_MANY_BLANKS}.")
