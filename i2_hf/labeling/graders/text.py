"""Graders that compare words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_ARTICLES = {"a", "an", "the"}
_NEGATIONS = {"not", "isnt", "wasnt", "never"}
_UP_TO_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_UP_TO_TWENTY.split())}
# Scripts written without spaces are compared a character at a time.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:(?![{UNSPACED}])[^\W\d_]|[\u0900-\u0963\u0970-\u0dff])"
_WORD = re.compile(rf"[{UNSPACED}]|(?:(?<!\w)-)?\d+(?:[./]\d+)*|{_LETTER}+(?:\+\+|#)?")
_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"\b({'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS.split())})\b\.?"
_DAY = r"\b0?([12]?\d|3[01])(?:st|nd|rd|th)?\b"
_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "−": "-"})


def words(text: str) -> list[str]:
    """Without case, accents, punctuation or plural endings. A number is one word: 7.5, -7, 7/8."""
    text = unicodedata.normalize("NFKD", text).casefold().translate(_UNACCENTED)
    text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", text))
    text = re.sub(r"\\(?:text|math|box)[a-z]*(?=\{)", " ", text)  # \text{Paris}
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)  # 1,000
    text = re.sub(r"(?<=\d)\.0+\b(?!\.\d)", "", text)  # 1000.0
    text = re.sub(r"\b(?:[a-z]\.){2,}", lambda m: m[0].replace(".", "") + " ", text)  # U.S.A.
    text = _day_first(text) if re.search(r"\d", text) else text
    text = re.sub(r"['’]s\b|['’]", "", text).replace("&", " and ")
    return [_singular(NUMBER_WORDS.get(word, word)) for word in _WORD.findall(text)]


def exact(answer: str, references: Sequence[str]) -> bool:
    """The same words as a reference, articles aside."""
    return any(_key(answer) == _key(reference) != [] for reference in references)


def contains(answer: str, references: Sequence[str], question: str = "") -> bool:
    """A reference's words, whole and in order, somewhere in the answer and not denied there.

    An alias that the question holds does not count: "Which fruit is the alligator pear?" is not
    answered by "alligator pear". A question that offers its answer, as in "A or B?", is exempt.
    """
    decimals = [r.replace(",", ".") for r in references if re.fullmatch(r"-?\d+,\d\d?", r)]  # 2,5 may be 2.5
    named = [
        r
        for r in (*references, *decimals)
        if exact(answer, [r]) or _holds(answer, r) or _holds_items(answer, r)
    ]
    if not named or "or" in words(question) or _holds(question, references[0]):
        return bool(named)
    return not all(_holds(question, reference) for reference in named)


def f1(answer: str, references: Sequence[str]) -> bool:
    """A token F1 of at least 0.5 against a reference."""
    return any(overlap(answer, reference) >= 0.5 for reference in references)


def overlap(first: str, second: str) -> float:
    """The token F1 of two texts."""
    one, other = Counter(_key(first)), Counter(_key(second))
    return 2 * (one & other).total() / max(1, one.total() + other.total())


def _day_first(text: str) -> str:
    """Each date that has only one reading, as "20 july 1969"."""
    months = _MONTHS.split()

    def spelled(match: re.Match[str]) -> str:
        first, sign, month, last = match.groups()
        day, year = (last, first) if len(first) == 4 else (first, last)
        if int(month) > 12:
            day, month = month, day
        elif len(first) < 4 and sign != "." and int(day) <= 12:
            return match[0]
        return (
            f"{day} {months[int(month) - 1]} {year}" if len(year) == 4 and 0 < int(month) <= 12 else match[0]
        )

    text = re.sub(r"\b(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})\b", spelled, text)
    text = re.sub(rf"{_MONTH} (?:the )?{_DAY}", r"\2 \1", text)
    full = {name[:3]: name for name in months}
    return re.sub(rf"{_DAY}(?: of | |-){_MONTH}-?", lambda m: f"{m[1]} {full[m[2][:3]]} ", text)


def _holds(answer: str, reference: str) -> bool:
    wanted = words(reference)
    if set(wanted) <= _ARTICLES:
        # The vitamin A: an article counts as an answer only where no noun follows it.
        return bool(wanted) and words(answer)[-len(wanted) :] == wanted
    if wanted[-1] == "a":  # "Vitamin A" ends in a letter, and not in an article.
        given = words(answer)
    else:
        wanted, given = _key(reference), _key(answer)
    # Joined, so that "north east" is "northeast"; a match must still start and end with a word.
    target = _join(wanted)
    return any(
        _join(given[start:end]) == target and (start == 0 or given[start - 1] not in _NEGATIONS)
        for start in range(len(given))
        for end in range(start + 1, min(start + len(wanted) + 1, len(given)) + 1)
    )


def _holds_items(answer: str, reference: str) -> bool:
    """A list of common nouns may come in any order. Names may not: Paris, Texas."""
    items = [item for item in re.split(r",\s|\band\b", reference) if item.strip()]
    return len(items) > 1 and reference.islower() and all(_holds(answer, item) for item in items)


def _join(parts: list[str]) -> str:
    return "".join(part if part.isalpha() else f" {part} " for part in parts)


def _key(text: str) -> list[str]:
    """The words that matter; for a text of articles or symbols alone, whatever it has."""
    every = words(text)
    return [word for word in every if word not in _ARTICLES] or every or text.split()


def _singular(word: str) -> str:
    if len(word) < 4 or word.endswith(("ss", "us", "is")):
        return word
    return re.sub(r"(?<=[^aeiou])ies$", "y", re.sub(r"(?<=ch|sh|ss|.x|us)es$|(?<!ie)s$", "", word))
