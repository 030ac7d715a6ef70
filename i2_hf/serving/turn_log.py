"""Write the log of turns and feedback, which `i2_hf.data.server_log` reads."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from i2_hf.data.server_log import LINE_START, VERSION, VERSION_KEY
from i2_hf.errors import DiskError, OverwriteError

if TYPE_CHECKING:
    from i2_hf.inference.outputs import Answer

logger = logging.getLogger(__name__)

_LINE_START = LINE_START.encode()


@dataclass(frozen=True)
class Turn:
    """What the choices of one completion have in common."""

    id: str
    prompt: Mapping[str, object]  # `messages`, and any `context`
    writer: str | None
    temperature: float


class TurnLog:
    """The file is opened for each line, so it can be rotated. Only its owner may read a new one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            file.seek(0)
            lines = file.read(4096).splitlines()[:2]
        # A crash may have torn the first line down to "{", which is how any JSON file starts.
        if not all(line and _LINE_START.startswith(line[: len(_LINE_START)]) for line in lines):
            raise OverwriteError(f"{path} is not a log of `i2-hf serve`. Choose another name.")

    def add_turn(self, turn: Turn, choice: int, answer: "Answer", thinking: str = "") -> None:
        """With all that it takes to give the answer the same confidence again."""
        line = {"id": turn.id, "choice": choice, **turn.prompt, "response": answer.text, "model": turn.writer}
        line |= {"confidence": answer.confidence, "temperature": turn.temperature}
        rare = {
            "thinking": thinking,
            "truncated": answer.truncated,
            "calls_tool": any(caveat.code == "tool_call" for caveat in answer.warnings),
        }
        try:
            self._append(line | {name: value for name, value in rare.items() if value})
        except DiskError as error:  # The caller still gets the answer.
            logger.error("%s", error)

    def add_feedback(self, turn_id: str, choice: int, correct: bool | None) -> None:
        self._append({"id": turn_id, "choice": choice, "correct": correct})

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
