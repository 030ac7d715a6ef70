"""Labels on parts of a response -> its bad spans, as character offsets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from i2_hf.data import values
from i2_hf.data.example import Span
from i2_hf.errors import DataError

_LABEL_KEYS = ("label", "correct", "supported", *values.FAULT_NAMES)


def holds(role: str, cells: Sequence[Any], has_sentences: bool) -> bool:
    """Whether these cells can be a column of "sentences" or of "labels"."""
    lists = [items for items in map(_items, cells) if items is not None]
    firsts = [items[0] for items in lists if items]
    if role == "sentences":
        return any(isinstance(item, str) or _label_key(item) for item in firsts)
    if not firsts or has_sentences:
        return bool(lists)
    return any(_offsets(item) or _label_key(item) for item in firsts)


def joined(sentences: Any) -> str | None:
    """The response of a row that has only its sentences."""
    return " ".join(map(_text, _items(sentences) or ())) or None


def bad_spans(response: str, labels: Any, sentences: Any) -> tuple[Span, ...] | None:
    """From spans, from sentences that carry a label, or from one list of each. None if unlabelled."""
    marked, parts = _items(labels), _items(sentences) or []
    if marked is None and not values.blank(labels):
        raise DataError(f"expected its labels as a list, found {str(labels)[:60]}")
    if marked is not None and all(map(_offsets, marked)):
        return tuple(sorted({_span(response, item) for item in marked}))
    if marked is None or all(map(_label_key, marked)):
        parts = marked = marked or parts
        if not any(map(_label_key, parts)):
            return None
    if len(marked) != len(parts):
        raise DataError(f"it has {len(parts)} sentences and {len(marked)} labels")
    rights = [_is_right(label) for label in marked]
    if None in rights:
        raise DataError(f"its sentence {rights.index(None) + 1} has no label")
    located = _locate(response, list(map(_text, parts)))
    return tuple(span for span, right in zip(located, rights, strict=True) if not right)


def _items(cell: Any) -> list[Any] | None:
    value = values.structure(cell)
    if isinstance(value, Mapping):  # `datasets` turns a list of dicts into a dict of lists
        columns = [values.structure(column) for column in value.values()]
        if all(isinstance(column, list) for column in columns):
            return [dict(zip(value, item, strict=True)) for item in zip(*columns, strict=False)]
    if not isinstance(value, list):
        return None
    return [item if isinstance(item, str) else values.structure(item) for item in value]


def _offsets(item: Any) -> Sequence[Any]:
    """A span's start and end. A sentence that has a label beside its offsets may be a good one."""
    if isinstance(item, Mapping):
        rated = (key := _label_key(item)) and values.read_mark(item[key]) is not None
        return (item["start"], item["end"]) if {"start", "end"} <= item.keys() and not rated else ()
    return item[:2] if isinstance(item, list) and len(item) in (2, 3) else ()


def _span(response: str, item: Any) -> Span:
    written = [values.text(offset) for offset in _offsets(item)]
    if not all(re.fullmatch(r"-?\d{1,9}(\.0)?", offset) for offset in written):
        raise DataError(f"a span's start and end must be whole numbers, found {written}")
    start, end = (int(float(offset)) for offset in written)
    if not 0 <= start < end <= len(response):
        raise DataError(f"the span {start}-{end} does not fit its response of {len(response)} characters")
    quoted = _text(item) if isinstance(item, Mapping) else ""
    if quoted and quoted.split() != response[start:end].split():
        raise DataError(f"the span {start}-{end} is {response[start:end][:40]!r}, not {quoted[:40]!r}")
    return start, end


def _locate(response: str, sentences: Sequence[str]) -> list[Span]:
    """Splitters change the spacing, so sentences are found by their other characters."""
    offsets = [index for index, character in enumerate(response) if not character.isspace()]
    dense, at, found = "".join(response.split()), 0, []
    for sentence in sentences:
        wanted = "".join(sentence.split())
        if not wanted or (start := dense.find(wanted, at)) < 0:
            raise DataError(f"the sentence {sentence[:40]!r} is not in its response")
        at = start + len(wanted)
        found.append((offsets[start], offsets[at - 1] + 1))
    return found


def _label_key(item: Any) -> str | None:
    keys = _LABEL_KEYS if isinstance(item, Mapping) and _text(item) else ()
    return next((key for key in keys if key in item), None)


def _is_right(label: Any) -> bool | None:
    key = _label_key(label)
    return values.mark(label[key] if key else label, is_fault=key in values.FAULT_NAMES)


def _text(item: Any) -> str:
    return values.text(item.get("text", item.get("sentence")) if isinstance(item, Mapping) else item)
