"""Whatever the user calls their data -> its records: a file, a folder, a Hub id, rows in memory."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from i2_hf.data.calibrated_math import generate_rows
from i2_hf.data.readers import READERS, file_format, read_file
from i2_hf.data.readers.table import HeaderTest, Record

BUILT_IN = "calibrated-math"
BUILT_IN_ROWS = 2_000
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval"),
}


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
    splits: Sequence[str],
    config: str | None = None,
    limit: int | None = None,
) -> Iterator[Record]:
    """Stream the records. Of a source with splits, read the first of `splits` that it has."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            return _read_folder(path, is_column, splits)
        if path.exists():
            return read_file(path, is_column)
        if source == BUILT_IN:
            # Each split has its own seed, so that `evaluate` does not ask the questions of `fit`.
            return _number(BUILT_IN, generate_rows(limit or BUILT_IN_ROWS, seed=splits[0]))
        return _number(str(source), _hub_rows(str(source), splits, config, limit))
    if isinstance(source, Mapping):
        source = source[_choose_split(list(source), splits, "The data")]
    if hasattr(source, "to_dict") and hasattr(source, "iloc"):
        source = source.to_dict("records")
    if not isinstance(source, Iterable):
        raise ValueError(f"Expected a path, a Hub dataset id, a Dataset or a list of dicts, got {source!r}.")
    return _number("the data", source)


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and not hasattr(item, "column_names")


def _number(name: str, rows: Iterable[Any]) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise ValueError(f"{name}, row {number}: expected a dict, got {type(row).__name__}.")
        yield Record(f"{name}, row {number}", dict(row))


def _read_folder(folder: Path, is_column: HeaderTest, splits: Sequence[str]) -> Iterator[Record]:
    if (folder / "dataset_dict.json").exists() or (folder / "dataset_info.json").exists():
        from datasets import load_from_disk

        return read_source(load_from_disk(str(folder)), is_column, splits)
    by_split: dict[str, list[Path]] = {}
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        relative = path.relative_to(folder)
        hidden = any(part.startswith((".", "~$")) for part in relative.parts)
        if path.is_file() and file_format(path) in READERS.keys() - {".txt"} and not hidden:
            split = _split_of(relative) or path.name.partition(".")[0]
            by_split.setdefault(split, []).append(path)
    if not by_split:
        raise FileNotFoundError(f"{folder} holds no data file ({', '.join(READERS)}).")
    files = by_split[_choose_split(list(by_split), splits, str(folder))]
    if len({(file.parent, file_format(file)) for file in files}) > 1:
        listed = ", ".join(str(file.relative_to(folder)) for file in files)
        raise ValueError(f"{folder} holds that split more than once ({listed}). Name one file.")
    return chain.from_iterable(read_file(file, is_column) for file in files)


def _split_of(path: Path) -> str | None:
    words = set(re.split(r"[^a-z]+", str(path).lower()))
    return next((split for split, names in _SPLIT_NAMES.items() if words & set(names)), None)


def _choose_split(available: list[str], wanted: Sequence[str], name: str) -> str:
    for split in wanted:
        if split in available:
            return split
    # A lone split serves any purpose, unless the user asked for another by name.
    if len(available) == 1 and len(wanted) > 1:
        return available[0]
    raise ValueError(
        f"{name} has no split named {wanted[0]!r}. It has: {', '.join(map(str, available))}. "
        "Choose one with --split."
    )


def _hub_rows(name: str, splits: Sequence[str], config: str | None, limit: int | None) -> Any:
    repo, _, own_config = name.partition(":")
    if file_format(Path(repo)) in READERS or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
        raise FileNotFoundError(f"No such file or folder: {name}")
    from datasets import load_dataset

    try:
        dataset = load_dataset(repo, own_config or config, streaming=limit is not None)
    except OSError as error:
        raise FileNotFoundError(
            f"{name} is no file or folder here, and no Hub dataset that can be reached: {error}"
        ) from error
    return dataset[_choose_split(list(dataset), splits, name)]
