"""A method's folder: `method.json`, and the files of the method's own."""

import json
import os
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired

import numpy as np
from pydantic import TypeAdapter
from safetensors.numpy import load_file, save_file
from typing_extensions import TypedDict

from i2_hf.backends.identity import check_match, describe
from i2_hf.errors import FormatError, NotFoundError, OverwriteError, SettingError
from i2_hf.runtime.files import files_in, locked, replace_files
from i2_hf.runtime.model_record import ModelRecord
from i2_hf.storage.layout import read_settings
from i2_hf.storage.protection import check_folder

if TYPE_CHECKING:
    from i2_hf.methods.base import Method

METHOD_VERSION = 1
RECORD, _ARRAYS = "method.json", "learned.safetensors"
# A method keeps what it took from these in its own folder.
_UNSAVED_OPTIONS = ("corpus", "start_from")
_NOT_LEARNED = ("model", "reader", "name", "options", "fitted")
# Of a record that does not list its files, as those of the first release.
_USUAL_FILES = ("probe/*", "adapter/adapter_*", "trees.json", "corpus.jsonl")


class SavedMethod(TypedDict):
    format_version: int
    name: str
    options: dict[str, Any]
    base_model: str | None
    language_model: ModelRecord
    learned: dict[str, Any]  # its attributes, by name
    files: NotRequired[list[str]]


def save_method(method: "Method", folder: Path) -> None:
    folder = check_folder(folder)
    names = method.saved_attributes
    names = [name for name in vars(method) if name not in _NOT_LEARNED] if names is None else names
    learned = {name: getattr(method, name) for name in names}
    arrays = {name: value.copy() for name, value in learned.items() if isinstance(value, np.ndarray)}
    options = {key: value for key, value in method.options.items() if key not in _UNSAVED_OPTIONS}
    with tempfile.TemporaryDirectory() as temporary:
        staging = Path(temporary)
        method.save_files(staging)
        if arrays:
            save_file(arrays, staging / _ARRAYS)
        record = SavedMethod(
            format_version=METHOD_VERSION,
            name=method.name,
            options={key: _plain(value, f"option {key!r}") for key, value in options.items()},
            base_model=method.model.config.base_model_name_or_path,
            language_model=describe(method.model.language_model),
            learned={k: _plain(value, f"attribute {k!r}") for k, value in learned.items() if k not in arrays},
            files=files_in(staging),
        )
        (staging / RECORD).write_text(json.dumps(record))
        with locked(folder):
            old = _saved_files(folder)
            if taken := [name for name in record["files"] if name not in old and (folder / name).exists()]:
                raise OverwriteError(f"{folder / taken[0]} is no part of a method. Choose another folder.")
            replace_files(folder, staging, old, last=RECORD)


def read_saved_method(folder: Path, language_model: Any) -> SavedMethod:
    if not (folder / RECORD).is_file():
        raise NotFoundError(f"{folder} holds no saved method: it has no {RECORD}.")
    settings = read_settings(folder / RECORD)
    if isinstance(version := settings.get("format_version"), int) and version > METHOD_VERSION:
        raise FormatError(f"{folder} was saved in a newer format. Upgrade i2-hf to open it.")
    try:
        record = TypeAdapter(SavedMethod).validate_python(settings)
    except ValueError as error:
        raise FormatError(f"{folder / RECORD} is damaged: {error}") from error
    if missing := [name for name in record.get("files", ()) if not (folder / name).is_file()]:
        raise NotFoundError(f"{folder} is no whole method: it has no {missing[0]}.")
    check_match(record["language_model"], record["base_model"], language_model)
    return record


def restore(method: "Method", record: SavedMethod, folder: Path) -> None:
    """Give a new `method` what the saved one had learned."""
    learned = record["learned"] | (load_file(folder / _ARRAYS) if _ARRAYS in record.get("files", ()) else {})
    wanted = learned if method.saved_attributes is None else method.saved_attributes
    vars(method).update({name: learned[name] for name in wanted if name in learned})
    method.load_files(folder)
    method.fitted = True


def _saved_files(folder: Path) -> list[str]:
    """Those of the method that is in `folder`, if any is."""
    listed = read_settings(folder / RECORD).get("files")
    if listed is None and (folder / RECORD).is_file():
        return [name for name in files_in(folder) if any(fnmatchcase(name, usual) for usual in _USUAL_FILES)]
    return [name for name in files_in(folder) if name in (listed or ())]


def _plain(value: Any, what: str) -> Any:
    """`value` as JSON holds it. A key that is no string would come back as one, and so is refused."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(inner, what) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, what) for inner in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise SettingError(
        f"Cannot save the {what}: its {type(value).__name__} is no JSON value. Name the attributes to "
        "save in `saved_attributes`, and write the rest in `save_files`."
    )
