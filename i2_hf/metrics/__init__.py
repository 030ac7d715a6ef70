"""How good a confidence is: ECE and its relatives, and the `evaluate` module."""

from pathlib import Path

from i2_hf.errors import SettingError


def metric_path(name: str) -> str:
    """The folder that `evaluate.load` takes for one of this package's metrics."""
    if name != "ece":
        raise SettingError(f"Unknown metric {name!r}. The metrics are: ece.")
    return str(Path(__file__).resolve().with_name(name))
