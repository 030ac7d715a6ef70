"""The libraries that only some methods need."""

from importlib.util import find_spec

from i2_hf.errors import MissingExtraError


def require(library: str, purpose: str) -> None:
    if find_spec(library) is None:
        raise MissingExtraError(f"{purpose} needs {library}: pip install {library}, or the extra `methods`.")
