"""Probes that ship in the wheel."""

from pathlib import Path


def ready_made_probes() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/config.json")}


def probe_path(name: str) -> str:
    """The folder of a ready-made probe, for `pipeline` or `from_pretrained`."""
    folders = ready_made_probes()
    if name not in folders:
        raise ValueError(f"No ready-made probe is named {name!r}. There is: {', '.join(folders)}.")
    return str(folders[name].resolve())
