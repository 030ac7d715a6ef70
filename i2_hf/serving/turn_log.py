"""Write the log of turns and feedback, which `i2_hf.data.server_log` reads."""

import json
import logging
import os
import re
import secrets
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from i2_hf.data.server_log import LINE_START, VERSION, VERSION_KEY
from i2_hf.errors import DiskError, OverwriteError

if TYPE_CHECKING:
    from i2_hf.serving.worker import Update

logger = logging.getLogger(__name__)

OWN_ID = re.compile("chatcmpl-[0-9a-f]{32}")
LONGEST_ID = 256
_LINE_START = LINE_START.encode()
_TURN_START = re.compile(rb'"id": "([^"]*)", "choice": (\d+), "(?:messages|context)"')
_RECENT_TURNS, _TAIL_BYTES = 100_000, 2**26


def new_id() -> str:
    return f"chatcmpl-{secrets.token_hex(16)}"


@dataclass
class Turn:
    """What the choices of one completion have in common."""

    prompt: dict[str, Any]  # `messages`, and any `context`
    temperature: float = 0
    writer: str | None = None  # for the log, if that is not the `model` of the head
    began: int = field(default_factory=time.time_ns)
    head: dict[str, Any] = field(
        default_factory=lambda: {"created": int(time.time())}
    )  # `id` and `model` too
    usage: Counter[str] = field(default_factory=Counter)


class TurnLog:
    """The file is opened for each line, so it can be rotated. Only its owner may read a new one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._recent: OrderedDict[str, set[int]] = OrderedDict()  # for each id, the choices that take a mark
        with self._open() as file:
            file.seek(max(0, file.tell() - _TAIL_BYTES))
            for turn_id, choice in _TURN_START.findall(file.read()):
                self._choices(turn_id.decode(errors="replace")).add(int(choice))
            file.seek(0)
            lines = file.read(4096).splitlines()[:2]
        # A crash may have torn the first line down to "{", which is how any JSON file starts.
        if not all(line and _LINE_START.startswith(line[: len(_LINE_START)]) for line in lines):
            raise OverwriteError(f"{path} is not a log of `i2-hf serve`. Choose another name.")

    def claim(self, given: object) -> str:
        """An id for a turn: the upstream's, unless it has none or has used it before."""
        is_fit = isinstance(given, str) and 0 < len(given) <= LONGEST_ID and given not in self._recent
        turn_id = str(given) if is_fit else new_id()
        self._choices(turn_id)
        return turn_id

    def takes_mark(self, turn_id: str, choice: int) -> bool:
        """A turn that we do not know may be another replica's."""
        return choice in self._recent.get(turn_id, [choice])

    def add_turn(self, turn: Turn, update: "Update", held_back: bool) -> None:
        """With all that it takes to give the answer the same confidence again."""
        turn_id, choice, answer = turn.head["id"], update.number, update.answer
        assert answer is not None
        choices = self._choices(turn_id)
        codes = {caveat.code for caveat in answer.warnings}
        if "incomplete" in codes:  # Read back, it would pass for a whole answer.
            return
        if held_back:  # The user saw another text, so no mark may land on this one.
            turn_id += "-held-back"
        else:
            choices.add(choice)
        line = {"id": turn_id, "choice": choice, **turn.prompt, "response": answer.text}
        line["model"] = turn.writer or turn.head.get("model")
        line |= {"confidence": answer.confidence, "temperature": turn.temperature}
        rare = {
            "thinking": update.thinking,
            "tool_calls": update.calls,
            "truncated": answer.truncated,
            "calls_tool": "tool_call" in codes,
        }
        try:
            self._append(line | {name: value for name, value in rare.items() if value})
        except DiskError as error:  # The caller still gets the answer.
            logger.error("%s", error)

    def add_feedback(self, turn_id: str, choice: int, correct: bool | None) -> None:
        self._append({"id": turn_id, "choice": choice, "correct": correct})

    def _choices(self, turn_id: str) -> set[int]:
        if len(self._recent) > _RECENT_TURNS:
            self._recent.popitem(last=False)
        return self._recent.setdefault(turn_id, set())

    def _append(self, fields: Mapping[str, object]) -> None:
        line = json.dumps({VERSION_KEY: VERSION, **fields}).encode() + b"\n"
        with self._open() as file:
            file.seek(max(0, file.tell() - 1))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" + line if is_torn else line)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                yield file
        except OSError as error:
            raise DiskError(f"Cannot write the log {self.path}: {error.strerror or error}.") from error
