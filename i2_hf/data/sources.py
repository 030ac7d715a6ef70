"""Whatever the user calls their data -> its records: a file, a folder, a Hub id, rows in memory."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from i2_hf.data import server_log
from i2_hf.data.calibrated_math import generate_rows
from i2_hf.data.readers import READERS, file_format, limits, read_file
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.errors import DataError, DataWarning, NotFoundError

# Which split to read of a source that has several.
FOR_TRAINING = ("train", "validation", "test")
FOR_CALIBRATION = ("validation", "train", "test")
FOR_TESTING = ("test", "validation", "train")

BUILT_IN = "calibrated-math"
BUILT_IN_ROWS = 2_000
_ENOUGH_TO_CALIBRATE = 100
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val"),
    "dev": ("dev",),
    "test": ("test", "testing", "eval"),
}

Reader = Callable[[], Iterator[RawRow]]


def as_sources(data: Any) -> list[Any]:
    """`data` as a list of sources. A list of rows is one source; a list of paths is several."""
    if isinstance(data, list | tuple) and data and not any(map(_is_row, data)):
        return list(data)
    return [data]


def source_name(source: Any) -> str:
    """A name fit for a model card: it says nothing of where a file lives."""
    if not isinstance(source, str | os.PathLike):
        return getattr(getattr(source, "info", None), "dataset_name", None) or "rows in memory"
    path = Path(source)
    if not path.exists():
        return str(source)
    generic = path.is_file() and (_split_of(Path(path.name)) or path.name.startswith("data."))
    return f"{path.resolve().parent.name}/{path.name}" if generic else path.resolve().name


def read_source(
    source: Any,
    is_column: HeaderTest,
    wanted: Sequence[str],
    config: str | None = None,
    limit: int | None = None,
) -> dict[str, Iterator[RawRow]]:
    """The unread records of each `wanted` split that the source has, best first; under "" if it has none."""
    if isinstance(source, str) and source == BUILT_IN and not Path(source).exists():
        # Each split has its own seed, so that `evaluate` does not ask the questions of `fit`.
        return {"": _number(BUILT_IN, generate_rows(limit or BUILT_IN_ROWS, seed=wanted[0]))}
    name = str(source) if isinstance(source, str | os.PathLike) else "the data"
    readers = _open(source, name, is_column, config, streaming=limit is not None)
    splits = [""] if "" in readers else _rank(readers, wanted, name)
    return {split: _records(readers[split]) for split in splits}


def _open(
    source: Any, name: str, is_column: HeaderTest, config: str | None, streaming: bool
) -> dict[str, Reader]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if (path / "dataset_dict.json").exists() or (path / "dataset_info.json").exists():
            from datasets import load_from_disk

            source = load_from_disk(str(path))
        elif path.is_dir():
            return {
                split: partial(_read_files, path, files, is_column) for split, files in _list(path).items()
            }
        elif path.exists():
            return {"": partial(read_file, path, is_column)}
        else:
            source = _from_hub(name, config, streaming)
    splits = source if isinstance(source, Mapping) else {"": source}
    return {split: partial(_number, name, rows) for split, rows in splits.items()}


def _rank(readers: Mapping[str, Reader], wanted: Sequence[str], name: str) -> list[str]:
    lacks_train = {"validation", "test"} <= readers.keys() and "train" not in readers
    if lacks_train and tuple(wanted) == FOR_CALIBRATION:
        # As in MMLU: `fit` reads validation, so calibration needs other rows.
        if "dev" in readers and any(islice(readers["dev"](), _ENOUGH_TO_CALIBRATE - 1, None)):
            return ["dev"]
        warnings.warn(
            f"{name} has no train split, so `fit` reads validation and `calibrate` reads test. Evaluate on "
            "other rows, or choose with --split.",
            DataWarning,
            stacklevel=2,
        )
        return ["test", "validation"]
    if found := [split for split in wanted if split in readers]:
        return found
    # A lone split serves any purpose, unless the user asked for another by name.
    if len(readers) == 1 and len(wanted) > 1:
        return list(readers)
    raise DataError(
        f"{name} has no split named {wanted[0]!r}. It has: {', '.join(map(str, readers))}. "
        "Choose one with --split."
    )


def _records(read: Reader) -> Iterator[RawRow]:
    """A broken line is an error, except in a server's log, which a crash may have torn."""
    records = read()
    first = list(islice(records, 1))
    first += islice(records, 20 if first and first[0].problem else 0)
    is_log = server_log.is_log(first)
    for record in server_log.read_turns(chain(first, records), read()) if is_log else chain(first, records):
        if record.problem and not is_log:
            raise DataError(f"{record.origin}{record.problem}.")
        if limits.characters(record.values, record.origin) > limits.MAX_ROW_CHARACTERS:
            raise DataError(f"{record.origin}: {limits.TOO_LONG}.")
        yield record


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and not hasattr(item, "column_names")


def _number(name: str, rows: Any) -> Iterator[RawRow]:
    if hasattr(rows, "to_dict") and hasattr(rows, "iloc"):
        rows = rows.to_dict("records")
    if not isinstance(rows, Iterable):
        raise DataError(f"Expected a path, a Hub dataset id, a Dataset or a list of dicts, got {rows!r}.")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise DataError(f"{name}, row {number}: expected a dict, got {type(row).__name__}.")
        yield RawRow(f"{name}, row {number}", dict(row))


def _list(folder: Path) -> dict[str, list[Path]]:
    by_split: dict[str, list[Path]] = {}
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        relative = path.relative_to(folder)
        hidden = any(part.startswith((".", "~$")) for part in relative.parts)
        if path.is_file() and file_format(path) in READERS.keys() - {".txt"} and not hidden:
            split = _split_of(relative) or path.name.partition(".")[0]
            by_split.setdefault(split, []).append(path)
    if not by_split:
        raise NotFoundError(f"{folder} holds no data file ({', '.join(READERS)}).")
    if "validation" in by_split:
        return by_split
    return {"validation" if split == "dev" else split: files for split, files in by_split.items()}


def _read_files(folder: Path, files: list[Path], is_column: HeaderTest) -> Iterator[RawRow]:
    if len({(file.parent, file_format(file)) for file in files}) > 1:
        listed = ", ".join(str(file.relative_to(folder)) for file in files)
        raise DataError(f"{folder} holds that split more than once ({listed}). Name one file.")
    return chain.from_iterable(read_file(file, is_column) for file in files)


def _split_of(path: Path) -> str | None:
    words = set(re.split(r"[^a-z]+", str(path).lower()))
    return next((split for split, names in _SPLIT_NAMES.items() if words & set(names)), None)


def _from_hub(name: str, config: str | None, streaming: bool) -> Any:
    repo, _, named_config = name.partition(":")
    if file_format(Path(repo)) in READERS or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
        raise NotFoundError(f"No such file or folder: {name}")
    from datasets import load_dataset

    try:
        return load_dataset(repo, named_config or config, streaming=streaming)
    except OSError as error:
        raise NotFoundError(
            f"{name} is no file or folder here, and no Hub dataset that can be reached: {error}"
        ) from error
