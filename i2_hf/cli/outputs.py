"""Check a command's output before its work starts, and not after."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from i2_hf.errors import DiskError, OverwriteError
from i2_hf.runtime import processes


def check_output(path: Path, overwrite: bool, *, folder: bool, inputs: Iterable[object] = ()) -> None:
    """`inputs` are the arguments that may name a file or folder. Only the first process writes."""
    from i2_hf.storage.protection import check_folder, check_not_input

    if not processes.is_main():
        return
    if path.exists() and not (path.is_dir() if folder else path.is_file()):
        raise OverwriteError(f"{path} exists, and is not a {'folder' if folder else 'file'}.")
    check_not_input(path, inputs, folder=folder)
    if folder:
        check_folder(path)
    if not overwrite and (path.is_file() or any(path.glob("[!.]*"))):
        raise OverwriteError(f"{path} exists already. Choose another name, or pass --overwrite.")
    nearest = next(parent for parent in (path, *path.resolve().parents) if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest.parent if nearest == path and not folder else nearest).close()
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error.strerror}.") from error
