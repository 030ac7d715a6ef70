"""Open a file as bytes or text, gzipped or not, within the size limits."""

import codecs
import gzip
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

MAX_ROW_CHARACTERS = 4_000_000
MAX_NESTING = 32
MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_BLANK_ROWS = 2_000_000


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 is read as Windows-1252, so that one pass serves both encodings."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("i2_hf.cp1252", _as_windows_1252)


class _Unpacked(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        check_unpacked_size(Path(self.name), self.tell())
        return data


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{path} unpacks to more than {MAX_UNPACKED_BYTES // 1024**3} GiB. "
            "Split it, or save it as uncompressed JSON Lines or CSV."
        )


def row_too_long(where: str) -> ValueError:
    return ValueError(f"{where}: a row may hold at most {MAX_ROW_CHARACTERS:,} characters.")


def too_deep(where: str) -> ValueError:
    return ValueError(f"{where}: values may be nested at most {MAX_NESTING} levels deep.")


def too_many_blanks(where: str) -> ValueError:
    return ValueError(f"{where}: a file may hold at most {MAX_BLANK_ROWS:,} blank rows.")


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return _Unpacked(path) if gzipped else path.open("rb")


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are read out of order, where seeking in a gzip stream would be slow."""
    with _open_bytes(path) as file:
        if not isinstance(file, _Unpacked):
            yield file
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            yield unpacked


def open_text(path: Path) -> IO[str]:
    file = _open_bytes(path)
    start = file.peek(4)[:4]
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in start[:2]:
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    return io.TextIOWrapper(file, encoding, errors="i2_hf.cp1252", newline="")


def lines(file: IO[str], path: Path) -> Iterator[str]:
    """The lines of `file`. An oversized one is refused before it has been read whole."""
    blanks = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise row_too_long(f"{path}, line {number}")
        blanks += line.isspace()
        if blanks > MAX_BLANK_ROWS:
            raise too_many_blanks(str(path))
        yield line
