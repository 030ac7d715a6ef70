"""Answers and features on disk, keyed by content, so that nothing is computed twice or mixed up.

A folder per language model holds `answers/` (token ids) and `states/` (features). Each batch is one
shard in each, written atomically and never changed, so runs can share a folder without a lock.
"""

import hashlib
import json
import math
import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.constants import HF_HOME
from rich.filesize import decimal
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from i2_hf.capture.content import Completion
from i2_hf.capture.features import Features, FeatureSpec
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Choose, Replay, Request, Write
from i2_hf.files import replacing, write_text

CACHE_VERSION = 1


def default_folder() -> Path:
    return Path(os.environ.get("I2_HF_CACHE") or Path(HF_HOME) / "i2-hf")


def _answer_key(request: Write | Choose, stopped: bool) -> str:
    """All that decides an answer, given the model.

    The length limit has no say in an answer that ended with a stop token, so raising the limit
    redoes only the answers that were cut off.
    """
    if isinstance(request, Choose):
        return _hash([request.prompt, request.options, request.characters])
    stops = request.stops
    limit = None if stopped and not stops.strings else request.max_new_tokens
    return _hash([request.prompt, sorted(stops.token_ids), stops.strings, limit])


def states_key(request: Replay) -> str:
    """All that decides an answer's features, given the model."""
    return _hash([request.completion.context(request.prompt), request.completion.content])


def row_bytes(reader: StateReader) -> int:
    """The disk that one row's states take."""
    values = math.prod(map(len, astuple(reader.spec))) * reader.model.config.get_text_config().hidden_size
    return int(values * _stored_dtype(reader.model.dtype).itemsize)


def _stored_dtype(model_dtype: torch.dtype) -> torch.dtype:
    """Never float16: it ends at 65,504, and some activations are larger."""
    return torch.float32 if model_dtype == torch.float32 else torch.bfloat16


@dataclass(frozen=True, slots=True)
class StoredRow:
    """Where one row's features are. They are read when needed, so memory stays flat."""

    shard: Path
    index: int
    spec: FeatureSpec  # what the shard holds

    def load(self, wanted: FeatureSpec) -> Features:
        with safe_open(self.shard, "pt") as file:
            states, statistics = (
                file.get_slice(name)[self.index : self.index + 1] for name in Features._fields
            )
        return Features(self.spec.select(states, wanted).float(), statistics)


class StateCache:
    def __init__(self, root: Path, model_digest: str) -> None:
        self.folder = root.expanduser().resolve() / f"v{CACHE_VERSION}" / model_digest[:24]
        self.states_folder = self.folder / "states"

    def check_room(self, size: int) -> None:
        nearest = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        if size > (free := shutil.disk_usage(nearest).free):
            raise OSError(
                f"These rows need {decimal(size)} in the cache {self.folder}, which has {decimal(free)} "
                "free. Make room, or choose another folder with --cache-dir."
            )

    def find_answers(self, requests: Sequence[Write | Choose]) -> list[Completion | None]:
        keys = [(_answer_key(r, stopped=True), _answer_key(r, stopped=False)) for r in requests]
        wanted = {key for pair in keys for key in pair}
        found: dict[str, Completion] = {}
        for shard in sorted(self.folder.glob("answers/*.json")):
            with _skipping_if_damaged(shard):
                answers = json.loads(shard.read_bytes())["answers"]
                found |= {key: Completion(**row) for key, row in answers.items() if key in wanted}
        return [
            found[whole]
            if whole in found and len(request.prompt) + found[whole].end < request.size
            else found.get(cut)
            for request, (whole, cut) in zip(requests, keys, strict=True)
        ]

    def find_states(self, keys: Collection[str], wanted: FeatureSpec) -> dict[str, StoredRow]:
        found: dict[str, StoredRow] = {}
        for shard in sorted(self.states_folder.glob("*.safetensors")):
            with _skipping_if_damaged(shard), safe_open(shard, "pt") as file:
                header = json.loads(file.metadata()["i2_hf"])
                spec = FeatureSpec(**{name: tuple(axis) for name, axis in header["spec"].items()})
                if spec.holds(wanted):
                    rows = enumerate(header["keys"])
                    found |= {key: StoredRow(shard, i, spec) for i, key in rows if key in keys}
        return found

    def add_answers(self, answers: Iterable[tuple[Request, Completion]]) -> None:
        """A replayed answer was given, or is here already."""
        if rows := {_answer_key(r, c.stopped): asdict(c) for r, c in answers if not isinstance(r, Replay)}:
            shard = self.folder / "answers" / f"{_hash(list(rows))}.json"
            write_text(shard, json.dumps({"format_version": CACHE_VERSION, "answers": rows}))

    def add_states(
        self, rows: Mapping[str, Features], spec: FeatureSpec, model_dtype: torch.dtype
    ) -> dict[str, StoredRow]:
        header = {"format_version": CACHE_VERSION, "spec": asdict(spec), "keys": list(rows)}
        shard = self.states_folder / f"{_hash(header)}.safetensors"
        states, statistics = Features.concat(list(rows.values()))
        tensors = {"states": states.to(_stored_dtype(model_dtype)), "statistics": statistics}
        with replacing(shard) as partial:
            partial.write_bytes(save(tensors, metadata={"i2_hf": json.dumps(header)}))
        return {key: StoredRow(shard, index, spec) for index, key in enumerate(rows)}


@contextmanager
def _skipping_if_damaged(shard: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, KeyError, TypeError):
        warnings.warn(f"The cache file {shard} is damaged; its rows are redone.", stacklevel=2)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
