"""Read an upstream's reply as its caller would. What cannot be read leaves it without a confidence."""

import json
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from i2_hf.serving.probes import Draft
from i2_hf.serving.protocol import Json, objects

# Two line ends of any kind. After "\n\r", the next read may bring the rest of a "\r\n".
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}(?!(?<=\n\r)\Z)")
_CUT_OFF = ("length", "max_tokens", "model_length")
_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn")
_THINKING = ("thinking", "reasoning")


class UpstreamReply:
    def __init__(self) -> None:
        self.drafts: dict[int, Draft] = defaultdict(Draft)  # by the index of their choice
        self.usage: Json = {}
        self.done = False  # whether the stream has said so
        self.failure: str | None = None

    def add_whole(self, content: bytes) -> Json:
        completion = self._add(content, "message")
        for draft in self.drafts.values():
            draft.finished = True
        return completion

    def add_event(self, event: bytes) -> Json:
        """Returns the event's chunk, which is empty for a comment."""
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        self.done = data.startswith(b"[DONE]")
        return self._add(data, "delta") if data and not self.done else {}

    def fail(self, reason: str) -> None:
        self.failure = reason
        for draft in self.drafts.values():
            draft.problem = reason

    def _add(self, content: bytes, key: str) -> Json:
        chunk = json_object(content)
        if chunk is None or (chunk.get("choices") and not choices_of(chunk)):
            self.fail("A part of the upstream's reply cannot be read.")
            return {}
        for index, choice in choices_of(chunk, whole=key == "message"):
            _extend(self.drafts[index], choice.get(key) or {}, choice.get("finish_reason"))
            if choice.get("error"):
                self.fail("The upstream reported an error.")
        if chunk.get("error") or self.failure:
            self.fail(self.failure or "The upstream reported an error.")
        if isinstance(chunk.get("usage"), dict):
            self.usage = chunk["usage"]
        return chunk


async def events(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each as it came, but for a byte order mark: some clients would lose the event that has it."""
    rest = b""
    async for part in parts:
        rest = (rest + part).removeprefix(BOM_UTF8)
        while end := _EVENT_END.search(rest):
            yield rest[: end.end()]
            rest = rest[end.end() :].removeprefix(BOM_UTF8)
    if rest.strip():
        yield rest + b"\n\n"


def json_object(content: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(content), dict) else None
    return None


def choices_of(reply: Json, whole: bool = False) -> list[tuple[int, Json]]:
    """Each with its index. Where a `whole` reply repeats one, their order counts."""
    choices = objects(reply.get("choices"))
    indices = [_index(choice, place) for place, choice in enumerate(choices)]
    if whole and len(set(indices)) < len(indices):
        return list(enumerate(choices))
    return list(zip(indices, choices, strict=True))


def _index(item: Json, default: int) -> int:
    index = str(item.get("index"))
    return int(index) if re.fullmatch("[0-9]{1,9}", index) else default


def _extend(draft: Draft, message: Any, finish_reason: Any) -> None:
    try:
        content = message.get("content") or ""
        for part in content if isinstance(content, list) else [{"text": content}]:
            if part.get("type") not in _THINKING:
                draft.written += part["text"]
        for call in message.get("tool_calls") or ():
            _extend_call(draft.calls, call)
        if function := message.get("function_call"):
            _extend_call(draft.calls, {"type": "function_call", "function": function})
        if message.get("refusal") or message.get("audio"):
            draft.problem = "The reply is a refusal, or is spoken."
    except (AttributeError, KeyError, TypeError):
        draft.problem = "The reply holds something other than text and function calls."
    if reason := str(finish_reason or "").lower():
        draft.finished, draft.truncated = True, reason in _CUT_OFF
        if reason not in _FINISHED + _CUT_OFF:
            draft.problem = f"The upstream broke the answer off, with `{reason[:40]}`."


def _extend_call(calls: dict[int, Json], delta: Json) -> None:
    """Without an index, a delta with an id starts the next call."""
    index = _index(delta, len(calls) if delta.get("id") else max(calls, default=0))
    call = calls.setdefault(index, {"type": "function", "function": {"name": "", "arguments": ""}})
    call |= {key: value for key, value in delta.items() if value and key not in ("index", "function")}
    function, new = call["function"], delta.get("function") or {}
    if new.get("name") != function["name"]:  # Some servers repeat it in every delta.
        function["name"] += new.get("name") or ""
    arguments = new.get("arguments") or ""
    function["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
