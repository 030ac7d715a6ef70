"""A file -> rows. Readers keep each value as the file has it and know nothing of questions."""

import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from i2_hf.data.readers.delimited import read_delimited
from i2_hf.data.readers.json_files import read_json
from i2_hf.data.readers.parquet import read_parquet
from i2_hf.data.readers.table import HeaderTest, Record
from i2_hf.data.readers.xlsx import read_xlsx

READERS: dict[str, Callable[[Path, HeaderTest], Iterator[Record]]] = {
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


def read_file(path: Path, is_column: HeaderTest) -> Iterator[Record]:
    """Stream a file's rows. `is_column` tells a header's cells from those of a title above it."""
    if file_format(path) not in READERS:
        raise ValueError(f"Cannot read {path}: save it as one of {', '.join(READERS)}, gzipped or not.")
    try:
        yield from READERS[file_format(path)](path, is_column)
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not what its name says: {error}") from error
