"""How large the input may be. docs/data.md states these limits."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from i2_hf.errors import DataError

MAX_ROW_CHARACTERS = 4_000_000
MAX_NESTING = 32
MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_BLANK_ROWS = 2_000_000

TOO_LONG = f"a row may hold at most {MAX_ROW_CHARACTERS:,} characters"
TOO_DEEP = f"values may be nested at most {MAX_NESTING} levels deep"
TOO_MANY_BLANKS = f"a file may hold at most {MAX_BLANK_ROWS:,} blank rows"


def check_unpacked_size(path: Path, size: int, share: int = 1) -> None:
    """A format that takes more memory to read gets 1/`share` of the limit."""
    if size * share > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path} unpacks to more than {MAX_UNPACKED_BYTES / share / 1024**3:g} GiB. "
            "Split it, or save it as uncompressed JSON Lines or CSV."
        )


def characters(value: Any, origin: str, depth: int = 0) -> int:
    """How much text a row holds. One that is nested too deep is an error."""
    if depth > MAX_NESTING:
        raise DataError(f"{origin}: {TOO_DEEP}.")
    if isinstance(value, dict | list):
        inner: Iterable[Any] = value.values() if isinstance(value, dict) else value
        return sum(characters(item, origin, depth + 1) for item in inner)
    return len(value) if isinstance(value, str) else 0
