"""What an output must never replace: a language model, or anything that was read to make it.

Each check looks at what a path resolves to, and returns the path to write to. `data` and `models` are
the arguments that may name an input. Those that name no file or folder are ignored.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from i2_hf.errors import OverwriteError
from i2_hf.ready_made import ready_made_probes
from i2_hf.storage import layout
from i2_hf.storage.layout import ADAPTER_CONFIG, CONFIG, MODEL_TYPE, probe_files, read_settings

# A model reads no such file, so the results of runs may lie beside it.
_RESULTS = (".jsonl", ".csv", ".html")


def check_file(path: Path, data: Iterable[object] = (), models: Iterable[object] = ()) -> Path:
    """For a file of results. A link stays unresolved, so that writing replaces it and not its target."""
    file = path.expanduser().resolve()
    if file.exists() and not file.is_file():
        raise OverwriteError(f"{path} exists, and is not a file.")
    if file.exists():
        _check_not_input(path, [file], data, models)
    _check_outside_hub_cache(file)
    if file.suffix not in _RESULTS and _holds_model(file.parent):
        raise OverwriteError(f"{path} is among the files of a language model. Choose another place.")
    return path.expanduser().parent.resolve() / path.name


def check_folder(path: Path, data: Iterable[object] = (), models: Iterable[object] = ()) -> Path:
    """For the folder of a probe, a method or a checkpoint."""
    folder = path.expanduser().resolve()
    if folder.is_dir():
        _check_not_input(path, [folder, *(folder / name for name in probe_files(folder))], data, models)
    check_cache_folder(path)
    is_probe = read_settings(folder / CONFIG).get("model_type") == MODEL_TYPE
    if (folder / CONFIG).exists() and not is_probe and not (folder / layout.LOADER).exists():
        raise OverwriteError(f"{path} holds a {CONFIG} that is no probe's. Choose another folder.")
    return folder


def check_cache_folder(path: Path) -> Path:
    """For a folder that only gets new files."""
    folder = path.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise OverwriteError(f"{path} exists, and is not a folder.")
    _check_outside_hub_cache(folder)
    if _holds_model(folder):
        raise OverwriteError(f"{path} holds a language model, which must not change. Choose another folder.")
    return folder


def _check_not_input(
    output: Path, replaced: list[Path], data: Iterable[object], models: Iterable[object]
) -> None:
    for source in _inputs(data, models):
        if source.exists() and any(map(source.samefile, replaced)):
            raise OverwriteError(
                f"Writing {output} would replace the input {source}. No output may replace an input, "
                "even with --overwrite. Choose another name."
            )


def _inputs(data: Iterable[object], models: Iterable[object]) -> Iterator[Path]:
    for source in _paths(data):
        yield source
        files = (*source.glob("*"), *source.glob("*/*"))  # As deep as a folder of data is read.
        yield from (file for file in files if file.is_file() and file.suffix != ".html")
    folders = _paths(models)
    folders += [folder for name, folder in ready_made_probes().items() if Path(name) in folders]
    for folder in folders:
        yield folder
        yield from (folder / name for name in probe_files(folder))
        yield from (file for file in folder.glob("*") if file.is_file() and file.suffix not in _RESULTS)
        bases = [read_settings(folder / f).get("base_model_name_or_path") for f in (CONFIG, ADAPTER_CONFIG)]
        folders += [base for base in _paths(bases) if base not in folders]
    # The code that runs is an input too: a grader, and whatever that imports.
    modules = list(sys.modules.values())
    yield from _paths(getattr(module, "__dict__", {}).get("__file__") for module in modules)


def _paths(names: Iterable[object]) -> list[Path]:
    return [Path(name).expanduser() for name in names if name and isinstance(name, str | os.PathLike)]


def _check_outside_hub_cache(path: Path) -> None:
    for folder in (path, *path.parents):
        if folder.name.startswith(("models--", "datasets--")) and (folder / "snapshots").is_dir():
            raise OverwriteError(f"{path} is in the Hub's cache. Choose another place.")


def _holds_model(folder: Path) -> bool:
    if read_settings(folder / CONFIG).get("model_type") not in (None, MODEL_TYPE):
        return True
    with suppress(OSError, SafetensorError), safe_open(folder / layout.WEIGHTS, "np") as tensors:
        if not all(name.startswith("probe.") for name in tensors.offset_keys()):
            return True
    return (folder / ADAPTER_CONFIG).exists()
