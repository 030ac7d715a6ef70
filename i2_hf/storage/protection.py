"""What an output must never replace: a language model, or anything that was read to make it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from i2_hf.errors import OverwriteError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.ready_made import ready_made_probes
from i2_hf.storage.layout import ADAPTER_CONFIG, CONFIG, LOADER, WEIGHTS, probe_files, read_settings

# A model reads no such file, so the results of earlier runs may lie beside it.
_RESULTS = (".jsonl", ".csv", ".html")


def check_folder(folder: Path) -> None:
    """Refuse to save a probe or a method in a file, in the Hub's cache, or among a model's files."""
    if folder.is_file():
        raise OverwriteError(f"{folder} is a file, and saving needs a folder.")
    _check_outside_hub_cache(folder)
    kind = read_settings(folder / CONFIG).get("model_type")
    damaged_probe = kind is None and (folder / LOADER).exists()
    foreign = {
        CONFIG: (folder / CONFIG).exists()
        and kind != InternalInspectorConfig.model_type
        and not damaged_probe,
        ADAPTER_CONFIG: (folder / ADAPTER_CONFIG).exists(),
        WEIGHTS: _has_other_weights(folder / WEIGHTS),
    }
    if found := next((name for name in foreign if foreign[name]), None):
        raise OverwriteError(
            f"{folder} holds a language model, or something else that is no probe: see its {found}. "
            "Saving there could destroy it. Choose another folder."
        )


def check_not_input(output: Path, inputs: Iterable[object], *, folder: bool = False) -> None:
    """Refuse an `output` that would replace one of `inputs`, by whatever name or link they are reached."""
    _check_outside_hub_cache(output)
    replaced = [output, *(output / name for name in probe_files(output))] if output.exists() else []
    identities = set(map(_identity, replaced))
    for source in _paths(inputs) if replaced else ():
        if any(_identity(file) in identities for file in _read_from(source, nested=not folder)):
            raise OverwriteError(
                f"Writing {output} would replace the input {source}, or part of it. No output may replace "
                "an input, even with --overwrite. Choose another name."
            )


def _paths(inputs: Iterable[object]) -> list[Path]:
    """The files and folders that `inputs` name, and the base models of the probes and adapters among them."""
    found: list[Path] = []
    waiting = list(inputs)
    for name in waiting:
        if not isinstance(name, str | os.PathLike):
            continue
        path = Path(name).expanduser()
        path = path if path.exists() else ready_made_probes().get(str(name), path)
        if path.exists() and path not in found:
            found.append(path)
            for file in (CONFIG, ADAPTER_CONFIG):
                waiting.append(read_settings(path / file).get("base_model_name_or_path"))
    return found


def _read_from(source: Path, nested: bool) -> Iterator[Path]:
    """`source`, and the files in it that may be read."""
    yield source
    is_model = (source / CONFIG).exists() or (source / ADAPTER_CONFIG).exists()
    own = probe_files(source) if is_model else []
    for file in [*source.glob("*"), *(source.glob("*/*") if nested else ())]:
        if file.is_file() and (file.name in own or file.suffix not in (_RESULTS if is_model else (".html",))):
            yield file


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_outside_hub_cache(output: Path) -> None:
    for folder in (output.resolve(), *output.resolve().parents):
        if folder.name.startswith(("models--", "datasets--")) and (folder / "snapshots").is_dir():
            raise OverwriteError(
                f"{output} is in the Hub's cache, whose models and datasets must not change. "
                "Choose another place."
            )


def _has_other_weights(file: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(file, "pt") as tensors:
        return not all(name.startswith("probe.") for name in tensors.offset_keys())
    return False
