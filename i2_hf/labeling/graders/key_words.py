"""A grader that lets an answer shorten or inflect a reference, and never put other words in its place."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from i2_hf.claims.overlap import STOP_WORDS
from i2_hf.labeling.graders.text import contains, words

# A longer list is one of aliases, which spell out the short forms already and stray far from the answer.
_FEW_REFERENCES = 3
# A reference with this many key words is a description. It may be reworded, as long as this share stays.
_DESCRIPTION_WORDS, _DESCRIPTION_SHARE = 4, 0.6
_SHORTEST_STEM = 4
_LONGEST_ITEM = 40  # words. A longer text is no short answer, and would take long to compare.

_HEDGES = words("probably perhaps maybe possibly likely think believe guess approximately")
_FILLER = {*STOP_WORDS, *_HEDGES, *words("during through get mr mrs ms dr sir st nd rd th")}
_NEGATIONS = set(words("no not non never without cannot isnt wasnt arent doesnt dont"))
_NEVER_LEFT_OUT = _NEGATIONS | set(
    words(
        "north south east west northern southern eastern western central new upper lower more less fewer "
        "most least before after above below increase decrease hundred thousand million billion bc bce"
    )
)
# These name only the kind of thing. "The Atlantic" is the Atlantic Ocean, and "the ocean" is not.
_KINDS = set(
    words(
        "area cell system process molecule material substance type race group people era period "
        "ocean sea river lake mount mountain island desert tower company club"
    )
)
_UNITS = {"m": "meter", "metre": "meter", "km": "kilometer", "kg": "kilogram", "ft": "foot", "feet": "foot"}
_ENDING = re.compile("|a|al|ar|ary|e|ed|en|er|i|ia|ic|ical|ing|ion|ation|is|ity|ive|ly|oe|ory|ular|um|us|y")


class _Word(NamedTuple):
    text: str
    is_key: bool = False  # it is neither filler nor punctuation
    is_name: bool = False

    @property
    def is_number(self) -> bool:
        return self.text[-1].isdigit()

    def matches(self, other: "_Word") -> bool:
        """A common word may have another ending: bacteria, bacterium."""
        if self.is_name or self.is_number:
            return other.is_key and self.text == other.text
        return other.is_key and not _stems(self.text).isdisjoint(_stems(other.text))


def key_words(answer: str, references: Sequence[str], question: str = "") -> bool:
    """It contains a reference, or its key words: for "Thomas Piketty", "Piketty" and not "Jo Piketty"."""
    if contains(answer, references, question):
        return True
    said, asked = _split(answer), _split(question)
    for reference in references if len(references) <= _FEW_REFERENCES else references[:1]:
        for option in re.split(r"(?<!more )\bor\b", re.sub(r"\([^()]*\)", "", reference)):
            verdicts = [_states(said, _split(item), asked) for item in re.split(r",\s|\band\b", option)]
            if True in verdicts and False not in verdicts:
                return True
    return False


def _states(said: list[_Word], item: list[_Word], asked: list[_Word]) -> bool | None:
    """Whether `said` gives one `item` of a reference. None if the question has all its key words."""
    if len(item) > _LONGEST_ITEM:
        return False
    keys = [word for word in item if word.is_key]
    wanted = [key for key in keys if not any(map(key.matches, asked))]
    if not wanted:
        return None
    may_deny = any(word.text in _NEGATIONS for word in (*item, *asked))
    found = {key: at for key in wanted if (at := _find(key, keys, said, may_deny)) is not None}
    missing = [key for key in wanted if key not in found and key.text not in _KINDS]
    in_place = [at for key, at in found.items() if key.is_name or key.is_number]
    if all(key.text in _KINDS for key in found) or in_place != sorted(in_place):
        return False
    if any(key.is_number or key.text in _NEVER_LEFT_OUT for key in missing):
        return False
    if any(key.is_name for key in missing):
        # A surname will do, unless the rest of the name is there too, as a part of another.
        is_name = keys[-1].is_name and all(word.is_name or word.is_key for word in item)
        is_alone = not any(key.matches(word) for key in missing for word in said)
        return is_name and is_alone and keys[-1] in found and said[found[keys[-1]]].is_name
    if len(keys) == 2 and keys[0].is_number:  # The number may go without its unit.
        return keys[0] in found or not missing
    if len(wanted) >= _DESCRIPTION_WORDS:
        return len(found) >= _DESCRIPTION_SHARE * len(wanted)
    return not missing


def _find(key: _Word, keys: list[_Word], said: list[_Word], may_deny: bool) -> int | None:
    """The first place where `said` has `key`, neither denied nor as a part of something else."""
    has_all = all(any(map(one.matches, said)) for one in keys)
    for at in (at for at, word in enumerate(said) if key.matches(word)):
        is_denied = not may_deny and any(word.text in _NEGATIONS for word in said[max(0, at - 2) : at])
        # On each side where the reference goes on, the answer must not go on with a word of its own.
        beside = said[max(0, at - 1) : at] if key != keys[0] else []
        beside += said[at + 1 : at + 2] if key != keys[-1] else []
        others = [word for word in beside if word.is_key and not any(one.matches(word) for one in keys)]
        if key.is_name:
            others = [word for word in others if word.is_name or word.is_number]
        elif has_all and not key.is_number:
            others = []
        if not is_denied and not others:
            return at
    return None


@lru_cache(4096)
def _stems(word: str) -> set[str]:
    cuts = range(max(_SHORTEST_STEM, len(word) - 5), len(word))
    return {word, *(word[:cut] for cut in cuts if _ENDING.fullmatch(word[cut:]))}


def _split(text: str) -> list[_Word]:
    """Its words, and the punctuation after them. In the middle of a name, "A" and "I" are no filler."""
    found: list[_Word] = []
    for token in text.split():
        is_name = token.lstrip("\"'“‘(*_[")[:1].isupper()
        is_inside = bool(found) and found[-1].is_key
        for word in words(token):
            is_key = word not in _FILLER or (is_name and is_inside)
            found.append(_Word(_UNITS.get(word, word), is_key, is_name))
        if re.search(r"[,;:!?)]\W*$|\w\w\.\W*$", token):
            found.append(_Word("."))
    return found
