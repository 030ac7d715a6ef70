"""Hold what a model writes to a JSON Schema, or to a call of one of its tools."""

import json
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor

from i2_hf.claims.fields import with_json_types
from i2_hf.claims.structured import CLOSE_TAG, JSON_IN_TAGS, OPEN_TAG, call_format
from i2_hf.claims.transcript import Stops
from i2_hf.data.example import Example, Json
from i2_hf.errors import DataError, ModelError

# With free white space, a small model may write nothing else. What is lenient here is still checked after.
_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def grammar_for(example: Example, stops: Stops, closing: str) -> str | None:
    """None where the model is free. `closing` ends a thinking section that the prompt has opened."""
    if example.schema is None and not example.must_call:
        return None
    from llguidance import LLMatcher

    def tokens(text: str) -> str:
        return " ".join(f"<[{token}]>" for token in stops.tokenizer.encode(text, add_special_tokens=False))

    options, rules = [], []
    if example.schema is not None and not example.must_call:
        options.append(_json(example.schema))
    if example.tools:
        if call_format(stops.tokenizer) != JSON_IN_TAGS:
            raise DataError(
                f"{example.origin or 'The question'}: this model does not write calls as JSON in tags, so "
                "it takes tools only with a `tool_choice` of auto, and without a `response_format`."
            )
        tools = [tool for tool in example.tools if tool["name"] in (example.must_call or [tool["name"]])]
        bodies = " | ".join(
            json.dumps(f'\n{{"name": {json.dumps(tool["name"])}, "arguments": ')
            + f" {_json({'type': 'object'} | tool['parameters'])}"
            for tool in tools
        )
        rules.append(f'call: {tokens(OPEN_TAG)} ({bodies}) "}}\\n" {tokens(CLOSE_TAG)}')
        options.append('call ("\\n" call)*' if example.parallel_calls else "call")
    grammar = "\n".join([f"start: {tokens(closing)} ({' | '.join(options)})", *rules])
    if problem := LLMatcher.validate_grammar(grammar):
        raise DataError(
            f"{example.origin or 'The question'}: its schema cannot be used: {problem.splitlines()[0]}"
        )
    return grammar


def _json(schema: Json) -> str:
    return f"%json {json.dumps(with_json_types(schema) | {'x-guidance': _OPTIONS})}"


class GrammarProcessor(LogitsProcessor):
    """For one call of `generate`, or one request. Token statistics come from the logits before it."""

    def __init__(self, grammar: str, stops: Stops) -> None:
        self._grammar, self._stops = grammar, stops
        self._start: int | None = None
        self._matchers: dict[tuple[int, ...], Any] = {}  # by the tokens so far, since beams change rows

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        self._start = input_ids.shape[1] if self._start is None else self._start
        rows = list(map(tuple, input_ids[:, self._start :].tolist()))
        self._matchers = {row: self._matcher(row, scores.shape[1]) for row in rows}
        masks = [bytearray(self._matchers[row].compute_logit_bias()) for row in rows]
        allowed = torch.stack([torch.frombuffer(mask, dtype=torch.uint8) for mask in masks])
        return scores.masked_fill(allowed[:, : scores.shape[1]].to(scores.device) == 0, -torch.inf)

    def _matcher(self, row: tuple[int, ...], size: int) -> Any:
        from llguidance import LLMatcher

        if earlier := self._matchers.get(row[:-1]) if row else None:
            matcher, unread = earlier.deep_copy(), row[-1:]
        else:
            vocabulary = _vocabulary(self._stops.tokenizer, size, self._stops.token_ids)
            matcher, unread = LLMatcher(vocabulary, self._grammar, log_level=0), row
        for token in unread:
            if not matcher.is_stopped():
                matcher.consume_token(token)
        if not row and matcher.is_error():
            raise ModelError(
                f"The schema cannot be used with this model: {matcher.get_error().splitlines()[0]}"
            )
        return matcher


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Any, size: int, ends: frozenset[int]) -> Any:
    """It takes about a second to build."""
    from llguidance.hf import from_tokenizer

    return from_tokenizer(tokenizer, max(size, len(tokenizer)), sorted(ends) or None)
