"""Documents to retrieve from: strings, text files, or any data that has a column of passages."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from i2_hf.data.columns import ROLES, squash
from i2_hf.data.readers import READERS, file_format
from i2_hf.data.readers.streams import lines, open_text
from i2_hf.data.sources import FOR_TRAINING, read_source, source_name
from i2_hf.errors import DataError

_COLUMNS = ("text", "content", "body", "article", *" ".join(ROLES["context"]).split(), "support")
_PLAIN = (".txt", ".md")


def read_corpus(corpus: Any) -> list[str]:
    """The different documents of one source, or of a list of sources and documents."""
    is_rows = isinstance(corpus, list | tuple) and all(isinstance(row, dict) for row in corpus)
    several = isinstance(corpus, list | tuple) and not is_rows
    found = (
        text
        for source in (corpus if several else [corpus])
        for text in ([source] if several and _is_document(source) else _documents(source))
    )
    documents = list(dict.fromkeys(filter(None, (re.sub(r"\r\n?", "\n", text).strip() for text in found))))
    if not documents:
        raise DataError("The corpus holds no documents.")
    return documents


def _is_document(source: Any) -> bool:
    """Words with spaces between them, unless they name a file."""
    if not isinstance(source, str) or len(source.split()) == 1:
        return False
    return not os.path.exists(source) and file_format(Path(source)) not in (*READERS, *_PLAIN)  # noqa: PTH110


def _documents(source: Any) -> Iterator[str]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_file() and file_format(path) in _PLAIN:
            # Blank lines part a file's documents. Without any, each line is one.
            text = _read_plain(path)
            yield from re.split(r"\n\s*\n" if re.search(r"\n\s*\n", text) else r"\n", text)
            return
        files = [file for file in sorted(path.rglob("[!.]*")) if file.is_file()] if path.is_dir() else []
        plain = [file for file in files if file_format(file) in _PLAIN]
        if plain and not any(file_format(file) in READERS for file in files if file not in plain):
            yield from map(_read_plain, plain)
            return
    records, *_ = read_source(source, lambda name: squash(name) in _COLUMNS, FOR_TRAINING).values()
    for record in records:
        values = {squash(name): value for name, value in record.values.items()}
        if (column := next((name for name in _COLUMNS if name in values), None)) is None:
            raise DataError(
                f"{record.origin}: found no documents in {source_name(source)}, whose columns are "
                f"{list(record.values)}. Name theirs 'text'."
            )
        value = values[column]
        yield from (str(one) for one in (value if isinstance(value, list) else [value]) if one is not None)


def _read_plain(path: Path) -> str:
    try:
        with open_text(path) as file:
            return "".join(lines(file, path)).strip()
    except UnicodeError as error:
        raise DataError(f"{path} mixes encodings. Save it as UTF-8.") from error
