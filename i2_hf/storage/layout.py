"""The names of a probe's files. Any other file in its folder is the user's."""

import json
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

MODEL_TYPE = "internal_inspector"
CONFIG, WEIGHTS, GENERATION = "config.json", "model.safetensors", "generation_config.json"
SEEN_ROWS, GRADED_ANSWERS, LOADER = "seen_rows.json", "graded_answers.jsonl", "auto_i2_hf.py"
CARD, DIAGRAM, ADAPTER_CONFIG = "README.md", "reliability.png", "adapter_config.json"
_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja"),
)
_OWN = (CONFIG, WEIGHTS, GENERATION, SEEN_ROWS, GRADED_ANSWERS, LOADER, CARD, DIAGRAM, *_TOKENIZER_FILES)


def read_settings(file: Path) -> dict[str, Any]:
    """The JSON object in `file`. Empty if there is none, or it is damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes()))
    return {}


def is_half_saved(folder: Path) -> bool:
    """Saving starts with the loader, and ends with the config."""
    return (folder / LOADER).exists() and not (folder / CONFIG).exists()


def own_files(names: Iterable[str], config: dict[str, Any]) -> list[str]:
    """Those of `names` that belong to the probe with this saved `config`."""
    listed = config.get("tokenizer_sha256") or ()
    return [name for name in names if name in listed or any(fnmatchcase(name, pattern) for pattern in _OWN)]


def probe_files(folder: Path) -> list[str]:
    """The files in `folder` that saving a probe there would replace or remove."""
    files = [*folder.glob("*"), *folder.glob("additional_chat_templates/*")]
    names = (file.relative_to(folder).as_posix() for file in files if file.is_file())
    return own_files(names, read_settings(folder / CONFIG))
