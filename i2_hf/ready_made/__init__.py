"""Probes that ship in the wheel."""

from pathlib import Path

from i2_hf.errors import SettingError


def ready_made_probes() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/config.json")}


def locate_probe(name: str) -> str:
    """A folder of that name comes before a ready-made probe. Any other name is left as it is."""
    return name if Path(name).exists() else str(ready_made_probes().get(name, name))


def probe_path(name: str) -> str:
    """The folder of a ready-made probe, for `pipeline` or `from_pretrained`."""
    folders = ready_made_probes()
    if name not in folders:
        raise SettingError(f"No ready-made probe is named {name!r}. There are: {', '.join(sorted(folders))}.")
    return str(folders[name].resolve())
