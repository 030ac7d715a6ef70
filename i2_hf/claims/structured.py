"""The tool calls or the JSON in a model's own text, and where each of their claims stands."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from i2_hf.claims.claim import Claim
from i2_hf.claims.fields import answer_fields
from i2_hf.claims.tool_calls import call_claims
from i2_hf.data.example import Call, Example, Json
from i2_hf.data.tools import calls
from i2_hf.errors import DataError

OPEN_TAG, CLOSE_TAG = "<tool_call>", "</tool_call>"
# What Granite, Qwen and SmolLM write, as the `tool_calls` of a response template in `transformers`.
JSON_IN_TAGS = {"open": OPEN_TAG, "close": CLOSE_TAG, "repeats": True, "content": "json"}


def call_format(tokenizer: Any) -> Json | None:
    """How this model writes a call, if that is known."""
    declared = (getattr(tokenizer, "response_template", None) or {}).get("fields", {}).get("tool_calls")
    template = str(tokenizer.chat_template)
    has_tags = OPEN_TAG in template and '"arguments"' in template.replace("\\", "")
    return JSON_IN_TAGS if has_tags and "<function=" not in template else declared


@dataclass(frozen=True)
class Structure:
    """What a request asks for beyond text. A reply's text ends where its first call starts."""

    tools: tuple[Json, ...]
    schema: Json | None
    parallel: bool
    calls_as: Json | None  # None without tools
    tokenizer: Any = field(repr=False)

    @classmethod
    def of(cls, example: Example, tokenizer: Any) -> "Structure | None":
        if not example.is_structured:
            return None
        calls_as = call_format(tokenizer) if example.tools else None
        if example.tools and not calls_as:
            raise DataError(
                f"{example.origin or 'The question'} has tools, but this model's chat template shows no way "
                "to call them, and its tokenizer has no `response_template`. Use a model that calls tools."
            )
        return cls(example.tools, example.schema, example.parallel_calls, calls_as, tokenizer)

    def text_end(self, text: str, start: int = 0) -> int:
        return next(iter(self._call_starts(text, start)), len(text))

    def may_open_call(self, text: str) -> bool:
        """Whether `text` ends in what may be the start of a call's opening."""
        return bool(self.calls_as and re.search(r"[<\[][^\s]{0,30}\s*(?:<[^>]{0,80})?$", text[-120:]))

    def calls(self, text: str) -> tuple[Call, ...]:
        return tuple(self._parse(text[begin:end]) for begin, end in self._call_spans(text, 0))

    def claims(self, text: str, start: int) -> Iterator[Claim]:
        """With their spans in characters."""
        spans = self._call_spans(text, start)
        end = self.text_end(text, start)
        if self.schema is not None:
            yield from _located(answer_fields(text[start:end], self.schema) or [], text, start, end)
        for begin, end in spans:
            whole, *arguments = call_claims(self._parse(text[begin:end]), self.tools)
            yield whole._replace(start=begin, end=end)
            yield from _located(
                arguments, text, max(begin, text.find(whole.text, begin, end) + len(whole.text)), end
            )

    def _call_starts(self, text: str, start: int) -> list[int]:
        if not self.calls_as:
            return []
        literal = self.calls_as.get("open", ())
        pattern = self.calls_as.get("open_pattern") or "|".join(
            map(re.escape, [literal] if isinstance(literal, str) else literal)
        )
        return [found.start() for found in re.compile(pattern).finditer(text, start)]

    def _call_spans(self, text: str, start: int) -> list[tuple[int, int]]:
        starts = self._call_starts(text, start)
        spans = list(zip(starts, [*starts[1:], len(text)], strict=False))
        return spans if self.parallel else spans[:1]

    def _parse(self, written: str) -> Call:
        """A call that does not parse keeps its text, and so fails its check."""
        template = {
            "start_anchor": "\0",
            "fields": {"tool_calls": self.calls_as, "content": {"content": "text"}},
        }
        tools = [{"type": "function", "function": tool} for tool in self.tools]
        try:
            [call] = calls(self.tokenizer.parse_response(written, template, prefix="", tools=tools))
        except (ValueError, KeyError, TypeError, RecursionError):
            named = re.search(r'"name":\s*"([^"]*)"', written)
            return Call(named[1] if named else "", written)
        return call


def _located(claims: Sequence[Claim], text: str, start: int, end: int) -> Iterator[Claim]:
    """Each runs from its key, or from an item's value, to the next one's."""
    starts = []
    at = start
    for claim in claims:
        last = claim.path[-1] if claim.path else 0
        value = claim.value if isinstance(claim.value, str) else json.dumps(claim.value)
        found = text.find(last if isinstance(last, str) else value, at, end)
        starts.append(found if found >= 0 else min(at, end - 1))
        if found >= 0:
            after_key = found + (len(last) if isinstance(last, str) else 0)
            value_at = text.find(value, after_key, end)
            at = value_at + len(value) if value_at >= 0 else after_key
    for claim, begin, until in zip(claims, starts, [*starts[1:], end], strict=False):
        yield claim._replace(start=begin, end=max(until, begin + 1))
