"""Tools, their calls and an answer's format, out of the shapes that the main APIs give them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from i2_hf.data import values
from i2_hf.data.example import OMITTED, Call, Json, OneOf
from i2_hf.errors import DataError

CALL_KEYS = ("tool_calls", "function_call", "functionCall", "toolUse")
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters")


def calls(turn: Any) -> tuple[Call, ...]:
    """Those of a message, or of a row that has them in a column."""
    if not isinstance(turn, Mapping):
        return ()
    for key in CALL_KEYS:
        if not values.empty(turn.get(key)):
            found = values.exact(turn[key])
            return tuple(map(_call, found if isinstance(found, list) else [found]))
    return calls(turn.get("additional_kwargs"))


def _call(item: Any) -> Call:
    """One that cannot be read has no name, so it is never taken for a right one."""
    if not isinstance(item, Mapping):
        return Call("", str(item))
    if inner := item.get("function") or item.get("custom"):
        return _call(inner)
    if wrapped := calls(item):
        return wrapped[0]
    arguments: Any = next((item[key] for key in _ARGUMENT_KEYS if not values.blank(item.get(key))), {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return Call(values.text(item.get("name")), values.text(text))


def reference_calls(cell: Any, alternatives: bool) -> tuple[tuple[str, Json], ...] | None:
    """With `alternatives`, as in BFCL, each value is a list of the accepted ones, where "" is none at all."""
    if values.blank(cell):
        return None
    found = [(name, values.exact(arguments)) for name, arguments in calls({"tool_calls": cell})]
    if not all(name and isinstance(arguments, dict) for name, arguments in found):
        raise DataError("expected its reference calls as a list of {'name': ..., 'arguments': {...}}")
    return tuple((name, _alternatives(arguments) if alternatives else arguments) for name, arguments in found)


def _alternatives(value: Any) -> Any:
    if isinstance(value, dict):
        listed = {key: options if isinstance(options, list) else [options] for key, options in value.items()}
        return {key: OneOf(map(_alternatives, options)) for key, options in listed.items()}
    if isinstance(value, list):
        return list(map(_alternatives, value))
    return OMITTED if value == "" else value


def functions(cell: Any) -> tuple[Json, ...]:
    """Each tool's `name`, `description` and `parameters`."""
    listed = [] if values.blank(cell) else _without_nulls(values.exact(cell))
    if not isinstance(listed, list) or not all(isinstance(tool, Mapping) for tool in listed):
        raise DataError("expected `tools` as a list of {'type': 'function', 'function': {'name': ...}}")
    found = []
    for tool in listed:
        function = tool.get("function", tool)
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise DataError("one of its `tools` is no function with a `name`")
        parameters = function.get("parameters", function.get("input_schema", {}))
        if not isinstance(parameters, Mapping):
            raise DataError(f"the `parameters` of the tool {function['name']!r} are no JSON Schema")
        description = values.text(function.get("description"))
        found.append({"name": function["name"], "description": description, "parameters": parameters})
    return tuple(found)


def must_call(cell: Any, tools: Sequence[Json]) -> tuple[str, ...]:
    """The tools that a `tool_choice` asks for one of. None of them, where the model may answer in text."""
    names = tuple(tool["name"] for tool in tools)
    match values.exact(cell):
        case None | "auto" | "none" | {"type": "auto" | "none"}:
            return ()
        case "required" | {"type": "any"} if names:
            return names
        case {"function": {"name": name}} | {"name": name} if name in names:
            return (name,)
    raise DataError("expected `tool_choice` as auto, none, required or one of its `tools`")


def answer_schema(cell: Any) -> Json | None:
    """The JSON Schema that a `response_format` asks for. None for text."""
    asked = {"type": "text"} if values.blank(cell) else _without_nulls(values.exact(cell))
    match asked:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {**described}}:
            if isinstance(schema := described.get("schema", {}), dict):
                return schema
    raise DataError("expected `response_format` as {'type': 'json_schema', 'json_schema': {'schema': ...}}")


def _without_nulls(value: Any) -> Any:
    """A table gives each record the keys of all others."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
