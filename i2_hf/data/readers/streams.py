"""Open a file as bytes or text, gzipped or not, within the size limits."""

import gzip
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from i2_hf.data.readers import limits
from i2_hf.errors import DataError, DataWarning

_SAMPLE_BYTES = 1 << 20
# A short text fits many encodings, so only those that Windows and spreadsheets write are in the running.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (*range(1250, 1257), 874, 932, 949)
_KNOWN = (*_UNICODE, *(f"cp{page}" for page in _CODE_PAGES), "big5", "gb18030", "koi8-r")


def unpacked_size(path: Path) -> int:
    """Of a gzipped file, counted no further than the limit; 0 for any other."""
    with path.open("rb") as file, gzip.open(path) as unpacked:
        return unpacked.seek(limits.MAX_UNPACKED_BYTES + 1) if file.read(2) == b"\x1f\x8b" else 0


def open_bytes(path: Path) -> Any:
    limits.check_unpacked_size(path, size := unpacked_size(path))
    return gzip.open(path) if size else path.open("rb")


def open_text(path: Path) -> IO[str]:
    file = open_bytes(path)
    sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_KNOWN, compat_names=False)
    encoding = "utf-8" if found["encoding"] in (None, "ascii") else found["encoding"]
    if encoding not in _UNICODE and _is_mostly_utf_8(sample):
        raise UnicodeError("UTF-8 that was joined with text in another encoding")
    if encoding not in (*_UNICODE, "cp1252"):
        message = f"{path} is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
        warnings.warn(message, DataWarning, stacklevel=2)
    file.seek(0)
    return io.TextIOWrapper(file, encoding)


def _is_mostly_utf_8(sample: bytes) -> bool:
    text = sample.decode(errors="replace")
    return 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))


def lines(file: IO[str], path: Path, longest: int = limits.MAX_ROW_CHARACTERS) -> Iterator[str]:
    """The lines of `file`. An oversized one is refused before it has been read whole."""
    blanks = 0
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
        if len(line) > longest:
            raise DataError(f"{path}, line {number}: {limits.TOO_LONG}.")
        blanks += line.isspace()
        if blanks > limits.MAX_BLANK_ROWS:
            raise DataError(f"{path}: {limits.TOO_MANY_BLANKS}.")
        yield line
