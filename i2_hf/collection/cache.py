"""Answers and features on disk, keyed by content, so that nothing is computed twice or mixed up.

A folder per language model holds `answers/` (token ids) and `states/` (features). Each batch is one
shard in each, named by its checksum and never changed, so runs can share a folder without a lock.
"""

import hashlib
import json
import math
import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.constants import HF_HOME
from rich.filesize import decimal
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, Replay, Request, Write
from i2_hf.claims.claim import PARTS, Completion
from i2_hf.errors import DiskError, FormatError, NotFoundError, StorageWarning
from i2_hf.features.trace import STATISTICS, Features, FeatureSpec
from i2_hf.runtime.files import replacing
from i2_hf.storage.protection import check_cache_folder

CACHE_VERSION = 2
_WITHOUT_CHECKSUMS = "v1"
_ANSWER_FIELDS = ("tokens", "start", "end", "stopped")
_AXES = ("positions", "layers", "state_types")


def default_folder() -> Path:
    return Path(os.environ.get("I2_HF_CACHE") or Path(HF_HOME) / "i2-hf")


def _answer_key(request: Write | Choose, stopped: bool) -> str:
    """All that decides an answer, given the model.

    The length limit has no say in an answer that ended with a stop token, so raising the limit
    redoes only the answers that were cut off.
    """
    prompt = request.undated_prompt or request.prompt
    drawn = [astuple(request.sampling)] if request.sampling else []
    if isinstance(request, Choose):
        return _hash([prompt, request.options, request.characters, *drawn])
    stops, settings = request.stops, [repr(sorted(request.settings.items()))] if request.settings else []
    limit = None if stopped and not stops.strings and not settings else request.max_new_tokens
    grammar = [request.grammar] if request.grammar else []
    return _hash([prompt, sorted(stops.token_ids), stops.strings, limit, *drawn, *settings, *grammar])


def states_key(request: Replay) -> str:
    """All that decides an answer's features, given the model."""
    answer = request.completion
    parts = [[part.start, part.end, part.text, part.overlap, *(part.prompt or ())] for part in answer.parts]
    return _hash([answer.context(request.undated_prompt or request.prompt), answer.content, *parts])


def row_bytes(reader: StateReader) -> int:
    """The disk that one claim's states take."""
    spec, hidden = reader.spec, reader.model.config.get_text_config().hidden_size
    values = math.prod(map(len, (spec.positions, spec.layers, spec.state_types))) * hidden
    return int(values * _stored_dtype(reader.model.dtype).itemsize)


def _stored_dtype(model_dtype: torch.dtype) -> torch.dtype:
    """Never float16: it ends at 65,504, and some activations are larger."""
    return torch.float32 if model_dtype == torch.float32 else torch.bfloat16


@dataclass(frozen=True, slots=True)
class StoredRow:
    """Where one answer's features are. They are read when needed, so memory stays flat."""

    shard: Path
    start: int
    size: int  # a row for each of its claims
    spec: FeatureSpec  # what the shard holds

    def load(self, wanted: FeatureSpec, rows: slice = slice(None)) -> Features:
        claims = range(self.start, self.start + (self.size if wanted.kinds else 1))[rows]
        file = _open(self.shard)
        states, statistics = (file.get_slice(name)[claims.start : claims.stop] for name in Features._fields)
        statistics = statistics if wanted.kinds else statistics[:, : len(STATISTICS)]
        return Features(self.spec.select(states, wanted).to(torch.float32, copy=True), statistics.clone())


@lru_cache(maxsize=32)
def _open(shard: Path) -> Any:
    """Not every shard stays open, as the pages that were read of it count as this process's memory."""
    try:
        return safe_open(shard, "pt")
    except FileNotFoundError:
        raise NotFoundError(
            f"The cache file {shard} was deleted while its states were in use. Run the same command, or "
            "`collect_states`, again to make it anew."
        ) from None


class StateCache:
    """It writes the latest version of the format, and reads the earlier ones too."""

    def __init__(self, root: Path, model_digest: str) -> None:
        root = check_cache_folder(root)
        self._folders = [root / f"v{number + 1}" / model_digest[:24] for number in range(CACHE_VERSION)]
        self.root, self.folder = root, self._folders[-1]

    def check_room(self, size: int) -> None:
        nearest = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        if size > (free := shutil.disk_usage(nearest).free):
            raise DiskError(
                f"These rows need {decimal(size)} in the cache {self.folder}, which has {decimal(free)} "
                "free. Make room, or choose another folder with --cache-dir."
            )

    def find_answers(self, requests: Sequence[Write | Choose]) -> list[Completion | None]:
        keys = [(_answer_key(r, stopped=True), _answer_key(r, stopped=False)) for r in requests]
        wanted = {key for pair in keys for key in pair}
        found: dict[str, Completion] = {}
        for shard in self._shards("answers/*.json") if requests else ():
            with _reading(shard):
                _verify(shard)
                answers = json.loads(shard.read_bytes())["answers"]
                for key in wanted & answers.keys():
                    found[key] = Completion(*(answers[key][name] for name in _ANSWER_FIELDS))

        def answer(request: Write | Choose, whole: str, cut: str) -> Completion | None:
            fits = whole in found and len(request.prompt) + found[whole].end < request.size
            completion = found[whole] if fits else found.get(cut)
            if completion and isinstance(request, Write):
                return request.stops.with_parts(request.prompt, completion)
            return completion

        return [answer(request, *pair) for request, pair in zip(requests, keys, strict=True)]

    def find_states(self, keys: Collection[str], wanted: FeatureSpec) -> dict[str, StoredRow]:
        found: dict[str, StoredRow] = {}
        for shard in self._shards("states/*.safetensors"):
            with _reading(shard):
                with safe_open(shard, "pt") as file:
                    header = json.loads(file.metadata()["i2_hf"])
                kinds = PARTS if header["spec"].get("sentences") else ()
                spec = FeatureSpec(**{name: tuple(header["spec"][name]) for name in _AXES}, kinds=kinds)
                rows = _rows(shard, header["keys"], header.get("sizes", [1] * len(header["keys"])), spec)
                held = {key: row for key, row in rows.items() if key in keys}
                if held and spec.holds(wanted):
                    _verify(shard)
                    found |= held
        return found

    def add_answers(self, answers: Iterable[tuple[Request, Completion]]) -> None:
        """A replayed answer was given, or is here already."""
        rows = {
            _answer_key(request, c.stopped): {name: getattr(c, name) for name in _ANSWER_FIELDS}
            for request, c in answers
            if not isinstance(request, Replay)
        }
        if rows:
            content = json.dumps({"format_version": CACHE_VERSION, "answers": rows})
            self._write("answers", content.encode(), ".json")

    def add_states(
        self, answers: Mapping[str, Features], spec: FeatureSpec, model_dtype: torch.dtype
    ) -> dict[str, StoredRow]:
        keys, sizes = list(answers), [len(features.states) for features in answers.values()]
        held = {name: getattr(spec, name) for name in _AXES} | {"sentences": bool(spec.kinds)}
        header = {"format_version": CACHE_VERSION, "spec": held, "keys": keys, "sizes": sizes}
        states, statistics = Features.concat(list(answers.values()))
        tensors = {"states": states.to(_stored_dtype(model_dtype)), "statistics": statistics}
        shard = self._write("states", save(tensors, metadata={"i2_hf": json.dumps(header)}), ".safetensors")
        return _rows(shard, keys, sizes, spec)

    def has_lost(self, rows: Iterable[StoredRow]) -> bool:
        """Whether any has been deleted since it was found or added. The user is told."""
        if lost := not all(shard.exists() for shard in {row.shard for row in rows}):
            message = f"Files were deleted from the cache {self.root} during this run; their rows are redone."
            warnings.warn(message, StorageWarning, stacklevel=3)
        return lost

    def _shards(self, pattern: str) -> list[Path]:
        return [shard for folder in self._folders for shard in sorted(folder.glob(pattern))]

    def _write(self, kind: str, content: bytes, suffix: str) -> Path:
        shard = self.folder / kind / (hashlib.sha256(content).hexdigest()[:32] + suffix)
        # If the folder is deleted meanwhile, the shard is as lost as the others, and is redone with them.
        with suppress(FileNotFoundError), replacing(shard) as partial:
            partial.write_bytes(content)
        return shard


def _rows(shard: Path, keys: list[str], sizes: list[int], spec: FeatureSpec) -> dict[str, StoredRow]:
    starts = accumulate(sizes, initial=0)
    return {
        key: StoredRow(shard, start, size, spec)
        for key, size, start in zip(keys, sizes, starts, strict=False)
    }


def _is_damaged(shard: Path) -> bool:
    if shard.parents[2].name == _WITHOUT_CHECKSUMS:
        return False
    with shard.open("rb") as file:
        return not hashlib.file_digest(file, "sha256").hexdigest().startswith(shard.stem)


def _verify(shard: Path) -> None:
    if _is_damaged(shard):
        raise FormatError("its checksum is not its name")


@contextmanager
def _reading(shard: Path) -> Iterator[None]:
    """A shard that cannot be read is passed over. It may be a later release's, so only damage deletes it."""
    with suppress(FileNotFoundError):  # Another run has found it damaged.
        try:
            yield
        except (SafetensorError, ValueError, KeyError, TypeError, AttributeError):
            if _is_damaged(shard):
                shard.unlink()
                _open.cache_clear()
                warnings.warn(f"The cache file {shard} is damaged; its rows are redone.", StorageWarning, 3)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
