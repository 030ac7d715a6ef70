"""Chats and replies, out of whatever an API or a tracing tool wrapped them in."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from i2_hf.data import values
from i2_hf.data.example import Message
from i2_hf.errors import DataError

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {
    "developer": "system",
    "human": "user",
    "ai": "assistant",
    "gpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function": "tool",
    "observation": "tool",
}
# The way to the messages in a request or a response.
_CHAT_KEYS = (
    "messages",
    "message",
    "body",
    "choices",
    "generations",
    "candidates",
    "contents",
    "input",
    "output",
)
_TEXT_KEYS = (
    "output",
    "answer",
    "response",
    "result",
    "completion",
    "text",
    "content",
    "choices",
    "generations",
)


def find_turns(cell: Any) -> list[Message] | None:
    """The messages that a cell is or wraps; of several choices, the first. None if it has none."""
    value = values.structure(cell)
    if isinstance(value, list) and value:
        if any(_role(turn) in _ROLES for turn in value):
            return turns([turn for turn in value if not _is_thinking(turn)])
        return None if isinstance(value[0], str) else find_turns(value[0])
    if _role(value) in _ROLES:
        return turns([value])
    inner = (value.get(key) for key in _CHAT_KEYS) if isinstance(value, Mapping) else ()
    return next(filter(None, map(find_turns, inner)), None)


def turns(cell: Any) -> list[Message]:
    """Chat turns, each with a `role` and text `content`."""
    listed = values.structure(cell)
    if not isinstance(listed, list) or not all(isinstance(turn, Mapping) for turn in listed):
        raise DataError("expected messages as a list of {'role': ..., 'content': ...}")
    if listed and _ROLES.get(_role(listed[-1])) == "assistant":
        last = _fields(listed[-1])
        if last.get("tool_calls") is not None and len(last["tool_calls"]) and not _content(last):
            raise DataError("its reply is only a tool call")
        if _content(last) is None:
            raise DataError("it has no response")
    return [_message(turn) for turn in listed]


def reply(cell: Any, nested: bool) -> list[Message]:
    """The turns after the user's last. Text that is JSON stays text, unless it is `nested` or a chat."""
    found = find_turns(cell)
    if found and found[-1]["role"] == "assistant":
        return found[last_user_turn(found) + 1 :]
    value = unwrap(cell) if nested else cell
    if isinstance(value, Mapping) and value.get("error"):
        raise DataError("its request failed")
    text = _wrapped_text(value)
    if text is None and nested and not isinstance(cell, str):
        text = json.dumps(cell, ensure_ascii=False, default=str)
    return [{"role": "assistant", "content": values.text(cell if text is None else text)}]


def unwrap(cell: Any) -> Any:
    """Tracing tools write even a plain text as JSON."""
    if isinstance(cell, str) and cell[:1] == cell[-1:] == '"':
        quoted = values.structure(f"[{cell}]")
        return quoted[0] if isinstance(quoted, list) and len(quoted) == 1 else cell
    return values.structure(cell)


def last_user_turn(chat: Sequence[Message]) -> int:
    return max((index for index, turn in enumerate(chat) if turn["role"] == "user"), default=-1)


def _wrapped_text(value: Any) -> Any:
    if isinstance(value, list):
        return _wrapped_text(value[0]) if value and isinstance(value[0], list | Mapping) else None
    if isinstance(value, Mapping):
        return next((_wrapped_text(value[key]) for key in _TEXT_KEYS if value.get(key) is not None), None)
    return value


def _fields(turn: Mapping[str, Any]) -> Mapping[str, Any]:
    """LangChain keeps a message's fields one level down."""
    return next((turn[key] for key in ("kwargs", "data") if isinstance(turn.get(key), Mapping)), turn)


def _role(turn: Any) -> str:
    if (
        not isinstance(turn, Mapping)
        or not {"content", "value", "parts", "tool_calls"} & _fields(turn).keys()
    ):
        return ""
    kind = turn["id"][-1:] if isinstance(turn.get("id"), list) else []  # [..., "HumanMessage"]
    names = (*map(_fields(turn).get, ("role", "from", "type")), *kind, turn.get("type"))
    name = next((name for name in names if isinstance(name, str) and name), "")
    return name.lower().removesuffix("chunk").removesuffix("message")


def _is_thinking(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("thinking", "redacted_thinking", "reasoning")


def _content(turn: Mapping[str, Any]) -> str | None:
    content = next((turn[key] for key in ("content", "value", "parts") if turn.get(key) is not None), None)
    if not isinstance(content, str):
        content = values.structure(content)
    if not isinstance(content, list):
        return None if content is None else values.text(content)
    parts = [part if isinstance(part, Mapping) else {"text": part} for part in content]
    texts = [part.get("text") for part in parts if not _is_thinking(part)]
    if None in texts:
        raise DataError("a message holds something other than text")
    return "\n".join(map(values.text, texts))


def _message(turn: Mapping[str, Any]) -> Message:
    if not (role := _role(turn)):
        raise DataError("a message lacks its `role` or its `content`")
    fields = {key: v if isinstance(v, str) else values.structure(v) for key, v in _fields(turn).items()}
    extra = {
        k: v for k, v in fields.items() if k not in ("from", "value", "parts") and v not in (None, [], {})
    }
    return extra | {"role": _ROLES.get(role, role), "content": _content(fields) or ""}
