"""What the reader is asked about each claim. An adapter learns these words: a change needs a new one."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from i2_hf.claims.claim import SENTENCE, Claim, Path
from i2_hf.claims.evidence import find_evidence
from i2_hf.claims.fields import answer_fields
from i2_hf.claims.refusals import is_courtesy
from i2_hf.claims.sentences import split_sentences
from i2_hf.claims.thinking import answer_start, has_thinking
from i2_hf.claims.tool_calls import call_claims, find_tool
from i2_hf.data import values
from i2_hf.data.example import STOCK_REQUESTS, Call, Example, Json, Message
from i2_hf.data.tools import calls


@dataclass(frozen=True)
class Query:
    """A claim, and what tells the reader what it refers to. `question` and `before` are never evidence."""

    claim: str
    question: str = ""
    before: str = ""


class Check(NamedTuple):
    claim: Claim
    evidence: str
    query: Query


def find_checks(example: Example, text: str) -> list[Check]:
    """For the sentences or the fields of `text`, if there is a passage, and then for the example's calls."""
    checks = []
    if evidence := passages_evidence(find_evidence(example)):
        start = answer_start(text, opened=has_thinking(text))
        answer = "" if start is None else text[start:]
        checks += [Check(claim, evidence, query) for claim, query in _text_queries(example, answer)]
    if not example.tool_calls:
        return checks
    asked: list[Message] = [
        {"role": "user", "content": example.question},
        {"role": "tool", "content": example.context},
    ]
    conversation = conversation_evidence([*example.history, *asked, *example.steps], example.tools)
    for call in example.tool_calls:
        checks += [Check(claim, conversation, query) for claim, query in call_queries(call, example.tools)]
    return checks


def passages_evidence(passages: Sequence[str]) -> str:
    return "\n\n".join(passage.strip() for passage in passages)


def conversation_evidence(messages: Sequence[Message], tools: Sequence[Json]) -> str:
    """The evidence for a tool call. A parameter's schema is shown with its argument, and only there."""
    lines = [f"Tool {tool['name']}: {tool['description']}" for tool in tools]
    for message in messages:
        if message.get("content"):
            lines.append(f"{message['role'].capitalize()}: {message['content']}")
        lines += [f"Assistant called {call.name}: {call.arguments}" for call in calls(message)]
    return "\n".join(lines)


def call_queries(call: Call, tools: Sequence[Json]) -> Iterator[tuple[Claim, Query]]:
    whole, *arguments = call_claims(call, tools)
    yield whole, Query(f"The user wants {call.name} called now.")
    schema = find_tool(call.name, tools).get("parameters", {})
    for claim in arguments:
        yield claim, _value_query(claim, arguments, f"{call.name} argument? {_meaning(schema, claim.path)}")


def field_queries(fields: Sequence[Claim], question: str, schema: Json) -> Iterator[tuple[Claim, Query]]:
    for claim in fields:
        yield claim, _value_query(claim, fields, f"{question} {_meaning(schema, claim.path)}")


def _text_queries(example: Example, text: str) -> Iterator[tuple[Claim, Query]]:
    question = "" if example.question in STOCK_REQUESTS else example.question
    if (fields := answer_fields(text, example.schema)) is not None:
        yield from field_queries(fields, question, example.schema or {})
        return
    earlier = [turn["content"] for turn in example.history if turn["role"] == "assistant"]
    before = earlier[-1] if earlier else ""
    for start, end in split_sentences(text):
        sentence = text[start:end]
        yield (
            Claim(SENTENCE, 0, 0, sentence, is_courtesy=is_courtesy(sentence)),
            Query(sentence, question, before),
        )
        before = sentence


def _value_query(claim: Claim, others: Sequence[Claim], question: str) -> Query:
    """An index does not say which item of an array is meant. The item's first field does."""
    depth = max((depth for depth, key in enumerate(claim.path, 1) if isinstance(key, int)), default=0)
    first = next(other for other in others if other.path[:depth] == claim.path[:depth]) if depth else claim
    return Query(_assignment(claim), question.strip(), "" if first is claim else _assignment(first))


def _meaning(root: Json, path: Path) -> str:
    """The nearest description on the way to a value, and the values that it can take."""
    schema, description = root, ""
    for key in path:
        properties = schema.get("properties")
        child = schema.get("items") if isinstance(key, int) else properties and properties.get(key)
        schema = _resolved(child, root)
        description = str(schema.get("description", description))
    if isinstance(schema.get("enum"), list):
        return f"{description} ({', '.join(map(str, schema['enum']))})".strip()
    return description


def _resolved(schema: Any, root: Json) -> Json:
    """Pydantic puts an optional value under `anyOf`, and a nested model under `$defs`."""
    if not isinstance(schema, dict):
        return {}
    [first, *_] = schema.get("anyOf") or [schema]
    first = first if isinstance(first, dict) else {}
    target = root.get("$defs", {}).get(first.get("$ref", "").removeprefix("#/$defs/"))
    return (target if isinstance(target, dict) else {}) | first | schema


def _assignment(claim: Claim) -> str:
    name = "".join("[]" if isinstance(key, int) else f".{key}" for key in claim.path).removeprefix(".")
    return values.text(f"{name or 'answer'} = {json.dumps(claim.value, ensure_ascii=False)}")
