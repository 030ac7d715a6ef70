"""A workbook's number or date, and its format code -> the text that the cell shows."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction
from typing import Any

from i2_hf.data.values import Shown, text

_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_DATE_PART = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+", re.I)
_NUMBER_PART = re.compile(rf"{_LITERAL}|(?P<digits>[#0?][#0?,]*(?:\.(?P<decimals>[#0?]*))?)")
_STRFTIME = {"yy": "%y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
_LOCAL_DATE = "mm-dd-yy"  # Excel's default, which each reader sees in the order of their own country


def shown(value: Any, code: str) -> Any:
    """The value itself, where its format changes nothing that it says."""
    code = code.partition(";")[0]
    if isinstance(value, datetime.datetime | datetime.time):
        stored = str(value).removesuffix(" 00:00:00")
        seen = stored if code == _LOCAL_DATE else _date(value, code)
    elif isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    elif isinstance(value, int | float) and not isinstance(value, bool) and re.search("[0?]", code):
        stored = f"{value * 100:.12g}%" if "%" in re.sub(_LITERAL, "", code) else text(value)
        seen = _number(value, code) or stored
        if seen == text(value):
            return value
    else:
        return value
    cell = Shown(seen)
    cell.stores = seen if seen.lstrip("0") == stored else stored
    return cell


def _date(value: datetime.datetime | datetime.time, code: str) -> str:
    def part(match: re.Match[str]) -> str:
        name = match[0].lower()
        if name in _STRFTIME or name[0] not in "ymdhs":
            return value.strftime(_STRFTIME[name]) if name in _STRFTIME else _literal(match[0])
        field = {"y": "%Y", "m": "%m", "d": "%d", "h": "%I" if "am/pm" in code.lower() else "%H", "s": "%S"}
        before, after = code[: match.start()].lower(), code[match.end() :].lower()
        is_minute = name[0] == "m" and (re.search(r"h\W*$", before) or re.match(r"\W*s", after))
        return str(int(value.strftime("%M" if is_minute else field[name[0]]))).zfill(min(len(name), 2))

    return _DATE_PART.sub(part, code).strip()


def _number(value: float, code: str) -> str | None:
    bare = re.sub(_LITERAL, "", code)
    sign = "-" if value < 0 else ""
    if fraction := re.search(r"\?/(\?+)", bare):
        whole, rest = divmod(Fraction(abs(value)).limit_denominator(10 ** len(fraction[1]) - 1), 1)
        return sign + (" ".join(str(part) for part in (whole, rest) if part) or "0")
    if len(re.findall(r"[#0?][#0?,.]*", bare)) != 1 or re.search(r",(?![#0?])", bare):
        return None  # scientific notation, thousands as units, or a pattern such as a phone number's

    def part(match: re.Match[str]) -> str:
        if not (digits := match["digits"]):
            return _literal(match[0])
        decimals = match["decimals"] or ""
        with localcontext(rounding=ROUND_HALF_UP):
            number = abs(Decimal(f"{value:.15g}")) * (100 if "%" in bare else 1)
            whole, _, rest = f"{number:{',' * (',' in digits)}.{len(decimals)}f}".partition(".")
        rest = rest.rstrip("0").ljust(decimals.count("0"), "0")
        return f"{whole.zfill(digits.partition('.')[0].count('0'))}.{rest}".rstrip(".")

    return sign + _NUMBER_PART.sub(part, code).strip()


def _literal(code: str) -> str:
    """Quoted and escaped text is shown, and so is the currency in `[$€-407]`; padding and colours are not."""
    if code.startswith("[$"):
        return code[2:-1].partition("-")[0]
    return "" if code[0] in "[_*" else code.strip('"').removeprefix("\\")
