"""Graders that compare numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from i2_hf.data.values import boxed
from i2_hf.labeling.graders.expressions import FINAL, equivalent, is_expression, states_expression
from i2_hf.labeling.graders.text import NUMBER_WORDS, UNSPACED

_WORDLY = rf"[^\W{UNSPACED}\uac00-\ud7af]"  # Korean, too, puts words right against a number.
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,12}(?!\d)|\d{1,40})(?:\.\d{1,40})?|\.\d{1,40}"
_UNSIGNED = (
    rf"\d{{1,40}} \d{{1,2}}/[1-9]\d?(?![\d/])|(?:{_DIGITS})(?:/[1-9]\d{{0,40}}|[eE][+-]?\d{{1,3}}(?!\d))?"
)
_START = rf"(?:(?<!{_WORDLY})(?<!\))-\$?)?(?<!{_WORDLY})(?<!\.)"
_NUMBER = re.compile(rf"{_START}(?:{_UNSIGNED})")
# A number with whatever mathematics it is a part of: 2\sqrt{3}, x + 1, 2^5. Not 5m, or 1914-1918.
_SYMBOL = r"\\(?!times|cdot|div)[a-z]+|[√π]|(?<![A-Za-z])(?:sqrt|pi|[ixyzn]|[a-z](?=\^))(?![A-Za-z'])"
_OPERATOR = (
    r" ?(?:[+*/×÷^·]|\\times|\\cdot|\\div) ?| - |-(?!\d)|(?<!\d)-"
    r"| (?=[√π]|\\sqrt|\\pi)|(?<=\\log|\\sin|\\cos|\\tan) "
)
_TERM = rf"[({{]{{0,9}}(?:{_UNSIGNED}|{_SYMBOL})[)}}]{{0,9}}"
_QUANTITY = re.compile(rf"{_START}(?![({{]){_TERM}(?:(?:{_OPERATOR})?(?:\{{-)?{_TERM}){{0,50}}")
_EQUALS = re.compile(r"[ $]*=[ $]*")
_NUMBER_WORD = re.compile(rf"(?<!-)\b({'|'.join(NUMBER_WORDS)})\b(?!-| hundred| thousand)", re.I)
_RESULT = re.compile(r"(?:=|\b(?:is|are|was|were|equals)\b|是|等于)[\s*$:]*", re.I)
_PLAIN = (
    (r"\\[dt]?frac ?(?:\{(-?\d+)\}|(\d)) ?(?:\{(\d+)\}|(\d))", r"\1\2/\3\4"),
    (r"\^ ?\{?\\circ\}?|\\degree|°|\\[!,]|\\(?=[$%])|\\left|\\right", ""),
    (r"\\(?:text|mbox|mathrm|textbf|mathbf)\s*\{([^{}]*)\}", r"\1"),
    (r"\\[()\[\]]", "$"),
    (r"\\[ ;]|\\q?quad", " "),
    (r"\{,\}", ","),
    (r"(?<=\d) ?x ?(?=\d)", " * "),
    (r"\b([ck]?m|s|ft|in|units?)\^\{?[23]\}?", r"\1"),
)


def is_number(text: str) -> bool:
    text = re.sub(r"\\(?:text|mbox)\{ ?[a-z ]+\}(\^\d)?\W*$", "", text)  # a unit, in LaTeX
    return _NUMBER.fullmatch(_plain(text).strip(" $%€£¥")) is not None


def numeric(answer: str, references: Sequence[str], question: str = "") -> bool:
    """The answer's final number, or expression, equals a reference's."""
    given = _final_quantity(answer, question)
    for reference in references:
        if is_expression(reference) and not is_number(reference):
            if states_expression(answer, reference, question):
                return True
        elif given and (wanted := _final_quantity(reference)) and _same(given, wanted, question):
            return True
    return False


def same_result(one: str, other: str, question: str) -> bool:
    """Two answers end on the same number or expression, however they got there."""
    first, second = (_final_quantity(answer, question) for answer in (one, other))
    return bool(first and second) and _same(first, second, question)


def follows_rule(answer: str, rule: str, question: str) -> bool:
    """Grade a CalibratedMath question that has many right answers."""
    name, *written = rule.split()
    bounds = [int(bound) for bound in written]
    if name == "sum":
        numbers = [_value(match) for match in _NUMBER.findall(_plain(answer))]
        if len(numbers) == 3 and bounds[0] in numbers:  # "3 + 4 = 7"
            numbers.remove(Fraction(bounds[0]))
        return len(numbers) == 2 and sum(numbers) == bounds[0]
    if not _NUMBER.fullmatch(final := _final_quantity(answer, question)):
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


def _final_quantity(text: str, question: str = "") -> str:
    """One that is marked as the result; else the last that the question did not supply; else ""."""
    text = _plain(boxed(text) or text)
    if not _NUMBER.search(text):
        text = _NUMBER_WORD.sub(lambda match: NUMBER_WORDS[match[0].lower()], text)
    found = {match.start(): match for match in _QUANTITY.finditer(text) if re.search(r"\d|π|pi", match[0])}
    for marker in (FINAL, _RESULT):
        if marked := [found[match.end()] for match in marker.finditer(text) if match.end() in found]:
            last = marked[-1]
            while (equals := _EQUALS.match(text, last.end())) and equals.end() in found:  # 3 + 4 = 7
                last = found[equals.end()]
            return _balanced(last[0])
    supplied = _values(_plain(question))
    quantities = [match[0] for match in found.values()]
    candidates = [quantity for quantity in quantities if not _values(quantity) <= supplied] or quantities
    return _balanced(candidates[-1]) if candidates else ""


def _balanced(quantity: str) -> str:
    """Without the closing brackets of the sentence around it."""
    spare = len(re.findall(r"[)}]", quantity)) - len(re.findall(r"[({]", quantity))
    return re.sub(rf"[)}}]{{0,{max(spare, 0)}}}$", "", quantity)


def _plain(text: str) -> str:
    text = re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", text)
    text = re.sub(r"(?<=\d)(?: ?(?=\\[dt]?frac|[¼-¾⅐-⅞])| and (?=\d/\d))", " ", text)  # mixed numbers
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)", "", text)  # thousands
    text = unicodedata.normalize("NFKC", text.replace("，", "， ")).replace("−", "-").replace("⁄", "/")
    for pattern, replacement in _PLAIN:
        text = re.sub(pattern, replacement, text)
    return text


def _values(text: str) -> set[Fraction]:
    return set(map(_value, _NUMBER.findall(text)))


def _value(number: str) -> Fraction:
    whole, _, rest = re.sub("[,$]", "", number).removeprefix("-").rpartition(" ")
    top, _, bottom = rest.partition("/")
    return (int(whole or 0) + Fraction(top) / int(bottom or 1)) * (-1 if number[0] == "-" else 1)


def _same(given: str, wanted: str, question: str) -> bool:
    if not (_NUMBER.fullmatch(given) and _NUMBER.fullmatch(wanted)):
        # "3 + 4" leaves the work undone, but 2^10 and 1.5 * 10^3 are ways to write a number.
        is_copied = _values(given) <= _values(_plain(question))
        is_worked_out = re.search(r"[\^√]|sqrt|frac", given) and not is_copied
        return given == wanted or bool(is_worked_out and equivalent(given, wanted))
    if "/" in given and "/" in wanted and given != wanted:
        # Asked for a fraction in its lowest terms, 2/4 does not answer 1/2.
        return _value(given) == _value(wanted) and _value(given).denominator == int(given.partition("/")[2])
    return _value(given) == _value(wanted)
