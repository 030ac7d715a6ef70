"""A cell -> the value it stands for, whether the file kept its type or wrote it out as text."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from i2_hf.errors import DataError

# Under these names, "yes" means that the answer is wrong.
FAULT_NAMES = ("hallucination", "hallucinated", "is_hallucinated", "is_hallucination", "is_wrong")

_YES = {"yes", "y", "true", "t", "1", "+1", "right", "correct", "good", "positive", "pass", "👍"}
_YES |= {"up", "thumbsup", "like", "upvote", "✓", "✔", "✅", "accurate", "supported"}
_NO = {"no", "n", "false", "f", "0", "-1", "wrong", "incorrect", "bad", "negative", "fail", "👎"}
_NO |= {"down", "thumbsdown", "dislike", "downvote", "✗", "✘", "❌", "unsupported", "notsupported"}
_NO |= {"inaccurate", "minorinaccurate", "majorinaccurate", "hallucinated", "contradicted"}
_NO_ANSWER = "<unk>"  # TriviaQA's, where it keeps the answers to itself
_PASSAGE_KEYS = ("text", "page_content", "content", "passage")
_NUMPY = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?|array(?=\()|,\s*dtype=\w+""")
_NUMBERS_IN_BRACKETS = re.compile(r"\s*\[-?[\d.]+(, ?-?[\d.]+)+\]\s*")
_LABEL = re.compile(r"[!-~]{0,200}|[\w./:&+-]{1,40}( [\w/:&+-]{1,20}){0,2}")
_MAX_PYTHON_ITEMS = 200_000  # Python's parser takes a kilobyte for each


class Shown(str):
    """A cell as a spreadsheet shows it. An answer may also give the value that it `stores`."""

    stores: str


class _Written(str):
    """A number with decimals, as its JSON spells it: a reference of 2.50 stays 2.50."""


def missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def blank(value: Any) -> bool:
    return missing(value) or (isinstance(value, str) and not value.strip())


def empty(value: Any) -> bool:
    """Blank, or a list or a record that holds nothing else."""
    value = structure(value)
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    return all(blank(item) or structure(item) in ([], {}) for item in items)


def is_label(value: Any) -> bool:
    """Whether it is too short to be a passage: numbers, a topic, a date, tags."""
    value = structure(value)
    return all(_LABEL.fullmatch(str(item)) for item in (value if isinstance(value, list) else [value]))


def text(value: Any) -> str:
    """A single value as text; "" where it is missing. The text `None` is not missing."""
    if missing(value):
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return format(Decimal(str(value)).normalize(), "f")
    if isinstance(value, list | tuple | Mapping):
        raise DataError(f"expected text, found {str(value)[:60]}")
    # JSON can spell half of a surrogate pair, which no tokenizer accepts.
    return re.sub("[\ud800-\udfff]", "?", str(value))


def structure(value: Any) -> Any:
    """A list or dict that was written out as JSON, Python or NumPy text; other values unchanged."""
    if hasattr(value, "tolist"):
        return value.tolist()
    written = value.strip() if isinstance(value, str) else ""
    if written[:1] + written[-1:] not in ("[]", "{}"):
        return list(value) if isinstance(value, tuple) else value
    try:
        return json.loads(written, parse_float=_Written)
    except (ValueError, RecursionError):
        if written.count(",") > _MAX_PYTHON_ITEMS:
            return value
    try:
        # NumPy leaves the commas out, and Python would join the neighbouring strings into one.
        parsed = ast.literal_eval(_NUMPY.sub(lambda m: f"{m[1]}," if m[2] else m[1] or "", written))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    return parsed if isinstance(parsed, list | dict) else value


def exact(cell: Any) -> Any:
    """As `structure`, where numbers must stay numbers, and text inside it text."""

    def converted(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: converted(item) for key, item in value.items()}
        if hasattr(value, "tolist"):
            return converted(value.tolist())
        if isinstance(value, list | tuple):
            return list(map(converted, value))
        return float(value) if isinstance(value, _Written) else value

    return converted(structure(cell))


def references(cell: Any, several: bool = False) -> tuple[str, ...]:
    """Every accepted answer: of a string, a number, a list, or TriviaQA's or SQuAD's dict.

    In a column that holds `several`, semicolons part them.
    """
    is_interval = isinstance(cell, str) and not several and _NUMBERS_IN_BRACKETS.fullmatch(cell)
    value = cell if is_interval else structure(cell)
    if isinstance(value, Mapping):
        known = [value[key] for key in ("value", "text", "aliases", "answer", "output") if key in value]
        if not known:
            raise DataError(f"the answer has keys {list(value)}, and no `text` or `value`")
        value = known
    if isinstance(value, list):
        found = [r for v in value for r in ([v] if isinstance(v, str) else references(v))]
    elif (result := _result(text(value))) is not None:
        found = [result]
    else:
        found = text(value).split(";") if several else [text(value)]
        found += [value.stores] if isinstance(value, Shown) else []
    return tuple(dict.fromkeys(r for one in found if (r := text(one).strip()) not in ("", _NO_ANSWER)))


def plain_number(reference: str) -> str:
    """A number with a decimal comma or a trailing minus, as a grader reads numbers. Other text stays."""
    if re.fullmatch(r"\([\d.,]*\d\.\d+\)|\(\d{1,3}\)|-?[1-9]\d{0,2}\.\d\d0", reference):
        raise DataError(f"its answer {reference!r} can be read in two ways; write it as in -7, 2500 or 2.5")
    if re.fullmatch(r"-?\d{1,3}([.\s]\d{3})+,\d+|-?\d{1,3}(\s\d{3})+", reference):
        return re.sub(r"[.\s]", "", reference).replace(",", ".")
    return re.sub(r"^(\d[\d.,]*)-$", r"-\1", reference)


def _result(solution: str) -> str | None:
    """What a worked solution comes to: GSM8K's ends in `#### 72`, and MATH's boxes it."""
    _, marker, result = solution.rpartition("####")
    return result if marker and len(result.strip().splitlines()) == 1 else boxed(solution)


def boxed(latex: str) -> str | None:
    """What the last `\\boxed{}` holds."""
    start = max((match.end() for match in re.finditer(r"\\(?:boxed|fbox)\s*\{", latex)), default=0)
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", latex[start:] if start else ""):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return latex[start : start + brace.start()].strip() or None
    return None


def passage(cell: Any) -> str:
    """A context passage. Several retrieved passages become paragraphs, and a record is written as JSON."""
    parts = structure(cell)
    parts = [part for part in parts if part is not None] if isinstance(parts, list) else parts
    if isinstance(parts, list) and None not in (paragraphs := list(map(_paragraph, parts))):
        return "\n\n".join(map(text, paragraphs))
    if isinstance(parts, list | Mapping) and not isinstance(cell, str):
        return text(json.dumps(parts, ensure_ascii=False, default=str))
    return text(cell).strip()


def _paragraph(part: Any) -> str | None:
    """A retrieved passage's text, under its title."""
    if not isinstance(part, Mapping):
        return part if isinstance(part, str) else None
    body = next((part[key] for key in _PASSAGE_KEYS if isinstance(part.get(key), str)), None)
    return body if body is None or blank(part.get("title")) else f"{part['title']}\n{body}"


def _folded(rating: Any) -> str:
    """In lower case, and with 1.0, 1e+00 or a full-width 1 as 1."""
    written = unicodedata.normalize("NFKC", text(rating)).strip().casefold()
    return re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", written)


def read_mark(value: Any) -> bool | None:
    """A rating as right or wrong; None if it is neither."""
    written = "" if isinstance(value, list | tuple | Mapping) else _folded(value)
    word = re.sub("[\\s_:\ufe0f\U0001f3fb-\U0001f3ff]|(?<=[a-z])-", "", written)
    return word in _YES if word in _YES or word in _NO else None


def mark(value: Any, is_fault: bool = False) -> bool | None:
    """Whether an answer is right, or None for unrated. With `is_fault`, yes means wrong."""
    written = _folded(value)
    if written in ("", "unrated"):
        return None
    if (right := read_mark(value)) is None:
        raise DataError(
            f"cannot read the mark {written!r}; use 1/0, yes/no, true/false or thumbs up/down, "
            "and leave it blank for unrated"
        )
    says_yes_or_no = re.fullmatch(r"y(es)?|no?|t(rue)?|f(alse)?|[01]|positive|negative", written)
    return not right if is_fault and says_yes_or_no else right
