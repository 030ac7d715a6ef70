"""A reply's tool calls: a claim for the choice of each tool, and one for each of its arguments."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from i2_hf.claims.claim import CALL, Claim, Scored
from i2_hf.claims.fields import Field, InvalidJson, field_results, parse, value_claims
from i2_hf.data.example import Call, Json

# How the chat templates of the main families start one. In backticks it is only talked about.
_OPENING = re.compile(
    r"(?<!`)(?:<\|?(?:tool_calls?|python_tag|function_calls?)\|?>|\[TOOL_CALLS\]|<function=)"
)


@dataclass(frozen=True)
class ToolCall:
    """Its confidence is that of its weakest part: the choice of the tool, or one of its `fields`."""

    name: str
    arguments: dict[str, Any]  # empty if they do not parse
    confidence: float | None
    flagged: bool
    fields: list[Field]  # one for each argument, or for each value inside one
    error: str | None = None  # why its confidence is 0 by rule

    @property
    def written(self) -> Call:
        return Call(self.name, json.dumps(self.arguments, ensure_ascii=False))


def calls_tool(text: str) -> bool:
    """`text` is as decoded, special tokens included."""
    return bool(_OPENING.search(text))


def call_claims(call: Call, tools: Sequence[Json]) -> list[Claim]:
    """The first has no path, and is about the whole call. Without `tools`, any name may be a tool's."""
    whole = Claim(CALL, 0, 0, call.name, value={})
    try:
        arguments = parse(call.arguments)
    except InvalidJson as error:
        return [whole._replace(error=str(error))]
    if not isinstance(arguments, dict):
        return [whole._replace(error="Its arguments are no JSON object")]
    whole = whole._replace(value=arguments)
    tool = find_tool(call.name, tools)
    if not call.name or (tools and not tool):
        return [whole._replace(error=f"There is no tool named {call.name!r}")]
    claims = value_claims(CALL, arguments, tool.get("parameters"))
    broken = next((claim.error for claim in claims if not claim.path), None)
    return [whole._replace(error=broken), *(claim for claim in claims if claim.path)]


def find_tool(name: str, tools: Sequence[Json]) -> Json:
    """Empty if there is none."""
    return next((tool for tool in tools if tool["name"] == name), {})


def call_results(scored: Sequence[Scored]) -> list[ToolCall]:
    groups: list[list[Scored]] = []
    for part in scored:
        if not part.claim.path:
            groups.append([])
        groups[-1].append(part)
    return list(map(_result, groups))


def _result(parts: list[Scored]) -> ToolCall:
    known = [part.confidence for part in parts if part.confidence is not None]
    return ToolCall(
        name=parts[0].claim.text,
        arguments=parts[0].claim.value,
        confidence=min(known, default=None),
        flagged=any(part.flagged for part in parts),
        fields=field_results(parts[1:]),
        error=next((part.claim.error for part in parts if part.claim.error), None),
    )
