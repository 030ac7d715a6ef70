"""How large the input may be. docs/data.md states these limits."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from i2_hf.errors import DataError

if TYPE_CHECKING:
    from i2_hf.data.readers.table import RawRow

MAX_ROW_CHARACTERS = 4_000_000
MAX_NESTING = 32
MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_BLANK_ROWS = 2_000_000
# A packed file under this size is measured before it is read, so that a bomb never fills the memory.
SMALL_FILE_BYTES = 32 * 1024**2


def check_unpacked_size(path: Path, size: int, share: int = 1) -> None:
    """A format that takes more memory to read gets 1/`share` of the limit."""
    if size * share > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path} unpacks to more than {MAX_UNPACKED_BYTES / share / 1024**3:g} GiB. "
            "Split it, or save it as uncompressed JSON Lines or CSV."
        )


def check_row(record: "RawRow") -> "RawRow":
    level: list[Any] = [record.values]
    size = 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(value) for value in level if isinstance(value, str))
        if size > MAX_ROW_CHARACTERS:
            raise row_too_long(record.origin)
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return record
    raise too_deep(record.origin)


def row_too_long(where: str) -> DataError:
    return DataError(f"{where}: a row may hold at most {MAX_ROW_CHARACTERS:,} characters.")


def too_deep(where: str) -> DataError:
    return DataError(f"{where}: values may be nested at most {MAX_NESTING} levels deep.")


def too_many_blanks(where: str) -> DataError:
    return DataError(f"{where}: a file may hold at most {MAX_BLANK_ROWS:,} blank rows.")
