"""Graders that compare numbers."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from i2_hf.data.graders.text import NUMBER_WORDS

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,40})(?:\.\d{1,40})?|\.\d{1,40}"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])-\$?)?(?<![\w.])(?:{_DIGITS})(?:/[1-9]\d{{0,40}}|[eE][+-]?\d{{1,3}}(?!\d))?"
)
_NUMBER_WORD = re.compile(rf"(?<!-)\b({'|'.join(NUMBER_WORDS)})\b(?!-| hundred| thousand)", re.I)
_FINAL = re.compile(r"(?:\\boxed\{|####|answer is:?|answer:)[\s*$]*", re.I)
_RESULT = re.compile(r"(?:=|\b(?:is|are|was|were|equals)\b)[\s*$:]*", re.I)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(_plain(text).strip(" $%")) is not None


def numeric(answer: str, references: Sequence[str], question: str = "") -> bool:
    """The answer's final number equals a reference's."""
    given = _final_number(answer, question)
    wanted = [_final_number(reference) for reference in references]
    return given is not None and any(w is not None and _same(given, w) for w in wanted)


def follows_rule(answer: str, rule: str, question: str) -> bool:
    """Grade a CalibratedMath question that has many right answers."""
    name, *written = rule.split()
    bounds = [int(bound) for bound in written]
    if name == "sum":
        numbers = [_value(match) for match in _NUMBER.findall(_plain(answer))]
        if len(numbers) == 3 and bounds[0] in numbers:  # "3 + 4 = 7"
            numbers.remove(Fraction(bounds[0]))
        return len(numbers) == 2 and sum(numbers) == bounds[0]
    if (final := _final_number(answer, question)) is None:
        return False
    number = _value(final)
    if name in ("smaller", "larger"):
        return number < bounds[0] if name == "smaller" else number > bounds[0]
    if name == "multiple":
        return number % bounds[0] == 0 and bounds[1] <= number <= bounds[2]
    if number.denominator != 1 or not 0 <= number < bounds[0]:
        return False
    root = math.isqrt(int(number))
    if name == "square":
        return root * root == number
    return number > 1 and all(number % divisor for divisor in range(2, root + 1))


def _final_number(text: str, question: str = "") -> str | None:
    """A number that is marked as the result; else the last that the question did not supply."""
    text = _plain(text)
    if not _NUMBER.search(text):
        text = _NUMBER_WORD.sub(lambda match: NUMBER_WORDS[match[0].lower()], text)
    for marker in (_FINAL, _RESULT):
        marked = [n for m in marker.finditer(text) if (n := _NUMBER.match(text, m.end()))]
        if marked:
            return marked[-1][0]
    numbers: list[str] = _NUMBER.findall(text)
    supplied = {_value(number) for number in _NUMBER.findall(_plain(question))}
    candidates = [number for number in numbers if _value(number) not in supplied] or numbers
    return candidates[-1] if candidates else None


def _plain(text: str) -> str:
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    return text.replace("−", "-").replace("{,}", ",").replace("\\$", "$")


def _value(number: str) -> Fraction:
    top, _, bottom = re.sub("[,$]", "", number).partition("/")
    return Fraction(top) / int(bottom or 1)


def _same(given: str, wanted: str) -> bool:
    # Asked for a fraction in its lowest terms, 2/4 does not answer 1/2.
    if "/" in given and "/" in wanted:
        return given.replace(",", "") == wanted.replace(",", "")
    return _value(given) == _value(wanted)
