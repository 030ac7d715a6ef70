"""Chats and replies, out of whatever an API or a tracing tool wrapped them in."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from i2_hf.data import values
from i2_hf.data.example import Message
from i2_hf.data.tools import CALL_KEYS, calls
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
# The ways to the messages in a request or a response, to a reply's text, and to the settings beside them.
_REQUEST_KEYS = ("messages", "message", "body", "contents", "input")
_RESPONSE_KEYS = ("choices", "generations", "candidates", "content", "output")
_TEXT_KEYS = ("output", "answer", "response", "result", "completion", "text", *_RESPONSE_KEYS)
_SETTINGS_KEYS = ("kwargs", "data", "response_metadata", "generationConfig", "incomplete_details")
_CHAT_KEYS = _REQUEST_KEYS + _RESPONSE_KEYS
_THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
_CALL_TYPES = ("tool_use", "tool_call", "function_call", "custom_tool_call")


def find_turns(cell: Any) -> list[Message] | None:
    """The messages that a cell is or wraps; of several choices, the first. None if it has none."""
    value = values.structure(cell)
    if isinstance(value, list) and value:
        if any(_role(turn) in _ROLES for turn in value):
            return turns(value)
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
    chat: list[Message] = []
    for turn in listed:
        if turn.get("type") in _CALL_TYPES:  # OpenAI's Responses API lists a call beside its message.
            if not chat or chat[-1]["role"] != "assistant":
                chat.append({"role": "assistant", "content": ""})
            chat[-1]["tool_calls"] = [*chat[-1].get("tool_calls", ()), turn]
        elif turn.get("type") not in _THINKING_TYPES:
            chat.append(message(turn))
    is_text = bool(chat) and chat[-1]["role"] == "assistant" and not calls(chat[-1])
    if is_text and not chat[-1]["content"].strip() and _content(_fields(listed[-1])) is None:
        raise DataError("it has no response")
    return chat


def message(turn: Mapping[str, Any]) -> Message:
    """One turn. Calls among the parts of its content become its `tool_calls`."""
    if not (role := _role(turn)):
        raise DataError("a message lacks its `role` or its `content`")
    fields = {key: v if isinstance(v, str) else values.structure(v) for key, v in _fields(turn).items()}
    extra = {
        k: v for k, v in fields.items() if k not in ("from", "value", "parts") and v not in (None, [], {})
    }
    content = _content(fields)
    parts = content if isinstance(content, list) else [content]
    texts, called = [], []
    for part in parts:
        if not isinstance(part, Mapping):
            texts.append(values.text(part))
        elif part.get("type") in _CALL_TYPES or calls(part):
            called.append(part)
        elif part.get("type") not in _THINKING_TYPES:
            if part.get("text") is None:
                raise DataError("a message holds something other than text")
            texts.append(values.text(part["text"]))
    if called:
        extra.setdefault("tool_calls", called)
    return extra | {"role": _ROLES.get(role, role), "content": "\n".join(texts)}


def setting(cell: Any, *names: str) -> Any:
    """The value that a logged request or response has under one of `names`; None without one."""
    value = values.structure(cell)
    if isinstance(value, list) and value:
        return setting(value[-1] if _role(value[-1]) else value[0], *names)
    if not isinstance(value, Mapping):
        return None
    found = [value.get(name) for name in names]
    found += [setting(value.get(key), *names) for key in (*_CHAT_KEYS, *_SETTINGS_KEYS) if key != "content"]
    return next((one for one in found if not values.blank(one)), None)


def reply(cell: Any, nested: bool) -> list[Message]:
    """The turns after the user's last. Text that is JSON stays text, unless it is `nested` or a chat."""
    found = find_turns(cell)
    if found and found[-1]["role"] == "assistant":
        return found[last_user_turn(found) + 1 :]
    value = unwrap(cell) if nested else cell
    if isinstance(value, Mapping) and value.get("error"):
        raise DataError("its request failed")
    text = _wrapped_text(value)
    if text is None and isinstance(value, Mapping):
        raise DataError("its response is a record; give its text's path to --response-column")
    turn = {"role": "assistant", "content": values.text(cell if text is None else text)}
    return [turn | {"tool_calls": setting(value, *CALL_KEYS)}]


def unwrap(cell: Any) -> Any:
    """Tracing tools write even a plain text as JSON, and some write JSON twice."""
    if isinstance(cell, str) and cell[:1] == cell[-1:] == '"':
        with suppress(ValueError):
            cell = json.loads(cell)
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
    if not isinstance(turn, Mapping):
        return ""
    if turn.get("type") in _CALL_TYPES and "call_id" in turn:
        return "assistant"
    if not {"content", "value", "parts", *CALL_KEYS} & _fields(turn).keys():
        return ""
    kind = turn["id"][-1:] if isinstance(turn.get("id"), list) else []  # [..., "HumanMessage"]
    names = (*map(_fields(turn).get, ("role", "from", "type")), *kind, turn.get("type"))
    name = next((name for name in names if isinstance(name, str) and name), "")
    return name.lower().removesuffix("chunk").removesuffix("message")


def _content(turn: Mapping[str, Any]) -> Any:
    content = next((turn[key] for key in ("content", "value", "parts") if turn.get(key) is not None), None)
    return content if isinstance(content, str) else values.structure(content)
