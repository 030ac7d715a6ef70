"""The log of `i2-hf serve`: a line for each turn, and later lines that mark one right or wrong."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from i2_hf.data.readers.table import RawRow
from i2_hf.errors import DataError

VERSION_KEY, VERSION = "i2_hf_log", 1
LINE_START = f'{{"{VERSION_KEY}"'


def is_log(records: Iterable[RawRow]) -> bool:
    return any(VERSION_KEY in record.values or LINE_START in (record.broken_line or "") for record in records)


def read_turns(first_pass: Iterable[RawRow], second_pass: Iterable[RawRow]) -> Iterator[RawRow]:
    """Each turn, with the last feedback on it as `correct`. Only ids and marks are held in memory."""
    marks = _marks(_lines(first_pass))
    for position, line in enumerate(_lines(second_pass)):
        if line.problem:
            yield line
        elif not _is_feedback(line):
            turn = line.values | {"correct": marks.get(position, line.values.get("correct"))}
            if thinking := turn.pop("thinking", None):  # The answer's states depend on it.
                turn["response"] = f"{thinking}{turn.get('response') or ''}"
            yield RawRow(line.origin, turn)


def _marks(lines: Iterable[RawRow]) -> dict[int, object]:
    """By the position of their turn.

    An upstream server's ids may repeat, so feedback is on the nearest earlier turn with its id. In
    joined logs there may be none, and it is then on the next.
    """
    latest: dict[tuple[str, str], int] = {}
    waiting: dict[tuple[str, str], object] = {}
    marks = {}
    for position, line in enumerate(lines):
        turn = str(line.values.get("id")), str(line.values.get("choice") or 0)
        if _is_feedback(line):
            waiting[turn] = line.values["correct"]
        else:
            latest[turn] = position
        if turn in waiting and turn in latest:
            marks[latest[turn]] = waiting.pop(turn)
    return marks


def _lines(records: Iterable[RawRow]) -> Iterator[RawRow]:
    for record in records:
        if record.problem:
            yield RawRow(record.origin, {}, "it was cut off, as by a crash")
            # After a restart, the next entry may follow the torn one on its line.
            torn, start, rest = (record.broken_line or "").rpartition(LINE_START)
            record = RawRow(record.origin, {})
            with suppress(ValueError, RecursionError):
                record.values.update(json.loads(start + rest) if torn else {})
            if not record.values:
                continue
        version = record.values.get(VERSION_KEY)
        if version not in (None, VERSION, str(VERSION)):
            raise DataError(f"{record.origin} is a log of version {version}, from a later i2-hf. Upgrade it.")
        yield record


def _is_feedback(line: RawRow) -> bool:
    return "correct" in line.values and not line.values.get("messages")
