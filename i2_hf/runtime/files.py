"""Writes that either happen whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LEFT_OVER = re.compile(r"(\..+\.[0-9a-f]{32})\.(?:partial|i2-hf\.lock)")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. On success it becomes `path`, with the mode that `path` had.

    A link is replaced and not followed, as it may lead into a model's folder.
    """
    for other in path.parent.glob(".*"):
        if match := _LEFT_OVER.fullmatch(other.name):
            # If its lock is free, its writer was killed.
            with suppress(OSError), locked(path.parent, match[1], wait=False):
                other.unlink()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with locked(path.parent, partial.stem):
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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def files_in(folder: Path) -> list[str]:
    """At any depth, relative to `folder`."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


@contextmanager
def locked(folder: Path, name: str = "", wait: bool = True) -> Iterator[None]:
    """One writer at a time for each `name`. The lock is in the folder, as writers may share no other."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / f"{name}.i2-hf.lock"
    with FileLock(lock, blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release.
                lock.unlink()


def replace_files(folder: Path, staging: Path, old: Collection[str], last: str) -> None:
    """Put the files of `staging` in place of the `old` ones of `folder`. The file `last` goes in last.

    All are copied before any is renamed, so a full disk leaves the old ones whole.
    """
    new = files_in(staging)
    for subfolder in {folder / Path(name).parts[0] for name in (*new, *old) if "/" in name}:
        if subfolder.is_symlink():
            subfolder.unlink()
    with ExitStack() as renames:
        for name in sorted(new, key=lambda name: name != last):
            shutil.copyfile(staging / name, renames.enter_context(replacing(folder / name)))
    for file in (folder / name for name in set(old) - set(new)):
        file.unlink(missing_ok=True)
        if file.parent != folder and file.parent.exists() and not any(file.parent.iterdir()):
            file.parent.rmdir()
