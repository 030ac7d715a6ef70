"""The fields of a JSON value, each with its JSON Pointer and with what its schema has against it."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from i2_hf.claims.claim import FIELD, Claim, Path, Scored
from i2_hf.data.example import Json
from i2_hf.errors import ContextError, DataError

MAX_CHARACTERS, MAX_DEPTH, MAX_FIELDS = 100_000, 20, 500
_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.S | re.I)
_LOOKS_LIKE_JSON = re.compile(r'(?:```(?:json)?\s*)?[\[\s]*\{\s*"', re.I)
_MAY_BECOME_JSON = re.compile(r"[{\[]|```(?:json)?\s*(?:[{\[]|$)", re.I)
# Python's names, as tools that were described from a function's signature have them.
_TYPE_NAMES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "str": "string"}
_TYPE_NAMES |= {"int": "integer", "bool": "boolean"}
_SHOWN_ERROR = 200  # characters


@dataclass(frozen=True)
class Field:
    """One value of a JSON answer, or one argument of a tool call."""

    path: str  # a JSON Pointer, such as "/items/0/price"
    value: Any
    confidence: float | None
    flagged: bool
    error: str | None = None  # why its confidence is 0 by rule


class InvalidJson(ValueError):
    pass


def field_results(scored: Sequence[Scored]) -> list[Field]:
    return [
        Field(pointer(claim.path), claim.value, confidence, flagged, claim.error)
        for claim, _, confidence, flagged in scored
    ]


def pointer(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def may_become_json(text: str) -> bool:
    """Of an answer that is still being written."""
    return bool(_MAY_BECOME_JSON.match(text))


def unfenced(text: str) -> str:
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[1] if fenced else text.strip()


def answer_fields(text: str, schema: Json | None) -> list[Claim] | None:
    """None for an answer that is text, and was not asked to be JSON."""
    written = unfenced(text)
    if not written or (schema is None and not written.startswith(("{", "["))):
        return None
    try:
        value = parse(written)
    except InvalidJson as error:
        if schema is None and not _LOOKS_LIKE_JSON.match(text.strip()):
            return None
        return [Claim(FIELD, 0, 0, error=str(error))]
    return value_claims(FIELD, value, schema)


def parse(text: str) -> Any:
    """Raises InvalidJson for text that is no JSON, and a ContextError for JSON past the limits."""
    if len(text) > MAX_CHARACTERS:
        raise ContextError(f"The JSON has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidJson(f"It is no valid JSON: {error}") from None


def value_claims(kind: str, value: Any, schema: Json | None) -> list[Claim]:
    """A claim for each leaf, and one for each object or array that breaks the schema as a whole."""
    found = dict(leaves(value))
    if len(found) > MAX_FIELDS:
        raise ContextError(f"The JSON has {len(found):,} values, and the limit is {MAX_FIELDS:,}.")
    errors = {}
    for path, broken, message in _violations(value, schema) if schema else ():
        found[path], errors[path] = broken, message
    return [Claim(kind, 0, 0, path=path, value=item, error=errors.get(path)) for path, item in found.items()]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """An empty object or array is a leaf too: it claims that there is nothing."""
    if len(path) > MAX_DEPTH:
        raise _too_deep()
    if value and isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def with_json_types(schema: Any) -> Any:
    """`schema` with JSON's own names for its types."""
    if isinstance(schema, list):
        return list(map(with_json_types, schema))
    if not isinstance(schema, dict):
        return schema
    is_data = ("enum", "const", "default", "examples")
    fixed = {key: item if key in is_data else with_json_types(item) for key, item in schema.items()}
    if fixed.get("type") == "any":
        del fixed["type"]
    elif isinstance(fixed.get("type"), str):
        fixed["type"] = _TYPE_NAMES.get(fixed["type"], fixed["type"])
    return fixed


def _violations(value: Any, schema: Json) -> list[tuple[Path, Any, str]]:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        # The empty registry keeps a `$ref` from being fetched.
        validator = Draft202012Validator(with_json_types(schema), registry=Registry())
        errors = [best_match([error]) for error in validator.iter_errors(value)]
    except Exception as error:  # A schema that is no schema fails in any way.
        raise DataError(f"The JSON Schema cannot be used: {str(error).splitlines()[0]}") from error
    return [(tuple(error.absolute_path), error.instance, error.message[-_SHOWN_ERROR:]) for error in errors]


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} is no finite number")
    return value


def _too_deep() -> ContextError:
    return ContextError(f"The JSON is nested more than {MAX_DEPTH} deep, which is the limit.")
