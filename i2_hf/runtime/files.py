"""Writes that either happen whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LOCK = ".i2-hf.lock"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. On success it becomes `path`, with the mode that `path` had.

    A link is replaced and not followed, as it may lead into a model's folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    partial.touch(0o600 if path.exists() else 0o666)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding=encoding, errors="backslashreplace", newline="")


def files_in(folder: Path) -> list[str]:
    """At any depth, relative to `folder`."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time. The lock is in the folder, as the writers may share no other."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release.
                (folder / _LOCK).unlink()


def replace_files(folder: Path, staging: Path, old: Iterable[str], last: str) -> None:
    """Put the files of `staging` in place of the `old` ones of `folder`. The file `last` goes in last.

    All are copied before any is renamed, so a full disk leaves the old ones whole.
    """
    new = files_in(staging)
    with ExitStack() as renames:
        for name in sorted(new, key=lambda name: name != last):
            shutil.copyfile(staging / name, renames.enter_context(replacing(folder / name)))
    for file in (folder / name for name in set(old) - set(new)):
        file.unlink(missing_ok=True)
        if file.parent != folder and not any(file.parent.iterdir()):
            file.parent.rmdir()
