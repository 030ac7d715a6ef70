"""The libraries that only some methods need."""

from importlib.util import find_spec


def require(library: str, purpose: str) -> None:
    if find_spec(library) is None:
        raise ImportError(f"{purpose} needs {library}: pip install {library}, or the extra i2-hf[methods].")
