"""Check a command's output before its work starts, and not after. Only the first process writes."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from filelock import Timeout
from typer import Context, Option

from i2_hf.cli.options import Overwrite
from i2_hf.cli.printing import note, print_results
from i2_hf.data.example import Row
from i2_hf.errors import DiskError, OverwriteError
from i2_hf.runtime import processes
from i2_hf.runtime.files import locked

_EXISTS = "{} exists already. Choose another name, or pass --overwrite."


def reserve_file(
    command: Context, path: Path, overwrite: bool, data: Iterable[object], models: Iterable[object]
) -> Path:
    """The path to write to. No other run can have it until the `command` ends."""
    from i2_hf.storage.protection import check_file

    file = check_file(path, data, models)
    if processes.is_main():
        _check_writable(file.parent, path)
        try:
            command.with_resource(locked(file.parent, f".{file.name}", wait=False))
        except Timeout:
            raise OverwriteError(f"Another run is writing {path}. Choose another name.") from None
        if file.exists() and not overwrite:
            raise OverwriteError(_EXISTS.format(path))
    return file


@dataclass
class ProbeOutput:
    out: Annotated[Path, Option(help="The folder to save the probe in.")]
    overwrite: Overwrite = False

    def check(self, data: Iterable[object], models: Iterable[object], cache: Path | None = None) -> None:
        """What a stopped run has left there, its `cache` or part of its probe, needs no --overwrite."""
        from i2_hf.collection.cache import default_folder
        from i2_hf.storage.layout import is_half_saved
        from i2_hf.storage.protection import check_folder

        folder = check_folder(self.out, data, models)
        cache = (cache or default_folder()).expanduser().resolve()
        cached = {*cache.glob("v[0-9]"), cache / "verdicts", cache, *cache.parents}
        if processes.is_main():
            if not self.overwrite and not is_half_saved(folder) and set(folder.glob("[!.]*")) - cached:
                raise OverwriteError(_EXISTS.format(self.out))
            _check_writable(folder, self.out)

    def save(self, model: Any, graded_answers: Iterable[Row] | None = None) -> None:
        from i2_hf.sharing.saving import save_probe

        save_probe(model, self.out, graded_answers, self.overwrite)
        print_results(model.config.results, model.config.abstention)
        note(f"Saved the probe in {self.out}.")


def _check_writable(folder: Path, output: Path) -> None:
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise DiskError(f"Cannot write {output}: {error.strerror}.") from error
