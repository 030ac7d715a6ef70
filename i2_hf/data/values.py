"""A cell -> the value it stands for, whether the file kept its type or wrote it out as text."""

import ast
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from i2_hf.data.example import Message

_YES = {"yes", "y", "true", "t", "1", "+1", "right", "correct", "good", "positive", "pass", "👍"}
_YES |= {"up", "thumbsup", "like", "upvote", "✓", "✔", "✅"}
_NO = {"no", "n", "false", "f", "0", "-1", "wrong", "incorrect", "bad", "negative", "fail", "👎"}
_NO |= {"down", "thumbsdown", "dislike", "downvote", "✗", "✘", "❌"}
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def text(value: Any) -> str:
    """A single value as text; "" where it is missing. The text `None` is not missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return format(Decimal(repr(value)).normalize(), "f")
    if isinstance(value, list | tuple | Mapping):
        raise ValueError(f"expected text, found {str(value)[:60]}")
    # JSON can spell half of a surrogate pair, which no tokenizer accepts.
    return str(value).encode(errors="replace").decode()


def structure(value: Any) -> Any:
    """A list or dict that was written out as JSON, Python or NumPy text; other values unchanged."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if not (isinstance(value, str) and re.fullmatch(r"\s*(\[.*\]|\{.*\})\s*", value, re.S)):
        return value
    written = value.strip()
    try:
        return json.loads(written, parse_float=str)
    except (ValueError, RecursionError):
        pass
    # NumPy leaves the commas out, and Python would join the neighbouring strings into one.
    written = re.sub(rf"({_QUOTED})(\s+(?=['\"]))?", lambda m: m[1] + "," * bool(m[2]), written)
    written = re.sub(r"array\((\[.*?\])(?:,\s*dtype=\w+)?\)", r"\1", written, flags=re.S)
    try:
        parsed = ast.literal_eval(written)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    return parsed if isinstance(parsed, list | dict) else value


def references(value: Any) -> tuple[str, ...]:
    """Every accepted answer: of a string, a number, a list, or TriviaQA's or SQuAD's dict."""
    value = structure(value)
    if isinstance(value, Mapping):
        known = [value[key] for key in ("value", "text", "aliases") if key in value]
        if not known:
            raise ValueError(f"the answer has keys {list(value)}, and no `text` or `value`")
        value = known
    if isinstance(value, list | tuple):
        nested = (references(v) if isinstance(v, list | Mapping) else (text(v),) for v in value)
        return tuple(dict.fromkeys(r.strip() for group in nested for r in group if r.strip()))
    written = text(value).strip()
    if solution := re.search(r"####\s*(\S.*)\Z", written):  # GSM8K's worked solutions
        written = solution[1]
    return (written,) if written else ()


def passage(value: Any) -> str:
    """A context passage. Several retrieved passages become paragraphs."""
    parts = structure(value)
    if not isinstance(parts, list | tuple) or (
        isinstance(value, str) and not all(isinstance(part, str) for part in parts)
    ):
        return text(value).strip()
    return "\n\n".join(text(p.get("text", p) if isinstance(p, Mapping) else p) for p in parts)


def mark(value: Any) -> bool | None:
    """A rating as right, wrong, or None for unrated."""
    written = text(value).strip().casefold()
    word = re.sub("[\\s_:\ufe0f\U0001f3fb-\U0001f3ff]|(?<=[a-z])-|(?<=\\d)[.,]0+$", "", written)
    if word in ("", "unrated"):
        return None
    if word not in _YES | _NO:
        raise ValueError(
            f"cannot read the mark {written!r}; use 1/0, yes/no, true/false or thumbs up/down, "
            "and leave it blank for unrated"
        )
    return word in _YES


def messages(value: Any) -> list[Message]:
    """Chat turns, each with a `role` and text `content`."""
    turns = structure(value)
    if not isinstance(turns, list | tuple) or not all(isinstance(t, Mapping) for t in turns):
        raise ValueError("expected messages as a list of {'role': ..., 'content': ...}")
    return [_message(turn) for turn in turns]


def _message(turn: Mapping[str, Any]) -> Message:
    role = text(turn.get("role", turn.get("from"))).lower()
    if not role:
        raise ValueError("a message has no `role`")
    content = turn.get("content", turn.get("value"))
    if isinstance(content, list):
        if not all(isinstance(part, Mapping) and "text" in part for part in content):
            raise ValueError("a message holds something other than text")
        content = "".join(part["text"] for part in content)
    extra = {k: v for k, v in turn.items() if k not in ("from", "value") and v is not None}
    return extra | {"role": _ROLES.get(role, role), "content": text(content)}
