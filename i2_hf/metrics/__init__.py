"""How good a confidence is: ECE and its relatives, and the `evaluate` module."""

from pathlib import Path

from i2_hf.errors import SettingError


def metric_path(name: str) -> str:
    """The folder that `evaluate.load` takes for one of this package's metrics."""
    folders = {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/README.md")}
    if name not in folders:
        raise SettingError(f"Unknown metric {name!r}. The metrics are: {', '.join(sorted(folders))}.")
    return str(folders[name].resolve())
