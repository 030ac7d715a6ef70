"""Open a file as bytes or text, gzipped or not, within the size limits."""

import codecs
import gzip
import io
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from i2_hf.data.readers import limits
from i2_hf.errors import DataError, DataWarning

_SAMPLE_BYTES = 1 << 20
_OLD_ENCODINGS = (
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp866 cp874 cp932 cp949 cp950 euc_jp gb18030 koi8_r "
    "iso8859_5 mac_roman"
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 is read as Windows-1252, since files get joined and edited."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("i2_hf.cp1252", _as_windows_1252)


class _Unpacked(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        limits.check_unpacked_size(Path(self.name), self.tell())
        return data


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path.open("rb")
    with _Unpacked(path) as unpacked:
        while path.stat().st_size < limits.SMALL_FILE_BYTES and unpacked.read(_SAMPLE_BYTES):
            pass
    return _Unpacked(path)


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


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with _open_bytes(path) as file:
        sample = file.read(_SAMPLE_BYTES)
        file.seek(0)
        encoding: str = json.detect_encoding(sample)  # which UTF, by the mark or the zero bytes
        if encoding == "utf-8" and not _mostly_utf_8(sample):
            encoding = _old_encoding(sample, path)
        yield io.TextIOWrapper(file, encoding, errors="i2_hf.cp1252", newline="")


def _mostly_utf_8(sample: bytes) -> bool:
    text = sample.decode(errors="replace")
    return 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))


def _old_encoding(sample: bytes, path: Path) -> str:
    """A short file fits many encodings, so a guess must be clear, and Windows-1252 wins a tie."""
    whole_lines = sample.splitlines(keepends=True)[: -1 if len(sample) == _SAMPLE_BYTES else None]
    sample = b"".join(line for line in whole_lines if not line.isascii()) or sample
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_OLD_ENCODINGS.split())
    best, *rivals = [*matches] or [None]
    is_clear = best and all(r.chaos > best.chaos + 0.05 or r.coherence < best.coherence - 0.1 for r in rivals)
    # Western accents come singly, and other scripts in runs.
    accents, runs = (len(re.findall(pattern, sample)) for pattern in (rb"[\x80-\xff]+", rb"[\x80-\xff]{3,}"))
    fits = any("cp1252" in match.could_be_from_charset for match in matches)
    if accents > 3 * runs and (fits or not is_clear):
        encoding = "cp1252"
    elif best and is_clear:
        encoding = best.encoding
    else:
        raise DataError(f"{path} is not UTF-8, and its encoding cannot be told. Save it as UTF-8.")
    if encoding != "cp1252" or str(best) != sample.decode(encoding, "replace"):
        message = f"{path} is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
        warnings.warn(message, DataWarning, stacklevel=2)
    return "utf-8" if encoding == "cp1252" else encoding  # `_as_windows_1252` then does it


def lines(file: IO[str], path: Path, longest: int = limits.MAX_ROW_CHARACTERS) -> Iterator[str]:
    """The lines of `file`. An oversized one is refused before it has been read whole."""
    blanks = 0
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
        if len(line) > longest:
            raise limits.row_too_long(f"{path}, line {number}")
        blanks += line.isspace()
        if blanks > limits.MAX_BLANK_ROWS:
            raise limits.too_many_blanks(str(path))
        yield line
