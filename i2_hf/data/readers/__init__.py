"""A file -> rows. Readers keep each value as the file has it and know nothing of questions."""

import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from i2_hf.data.readers.delimited import read_delimited
from i2_hf.data.readers.json_files import read_json
from i2_hf.data.readers.limits import TOO_DEEP
from i2_hf.data.readers.parquet import read_parquet
from i2_hf.data.readers.streams import open_bytes
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.data.readers.xlsx import read_xlsx
from i2_hf.errors import DataError

FileReader = Callable[[Path, HeaderTest], Iterator[RawRow]]

READERS: dict[str, FileReader] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".xlsx": read_xlsx,
    ".parquet": read_parquet,
}


def file_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    """Stream a file's rows. `is_column` tells a header's cells from those of a title above it."""
    try:
        yield from (READERS.get(file_format(path)) or _by_content(path))(path, is_column)
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path} is damaged, or is not what its name says: {error}") from error
    except UnicodeError as error:
        raise DataError(f"{path} mixes encodings, or has an unknown one. Save it as UTF-8.") from error
    except RecursionError:
        raise DataError(f"{path}: {TOO_DEEP}.") from None


def _by_content(path: Path) -> FileReader:
    """A log may have any name, such as `turns.log.1`."""
    with open_bytes(path) as file:
        if file.read(1) != b"{":
            raise DataError(f"Cannot read {path}: save it as one of {', '.join(READERS)}, gzipped or not.")
    return read_json
