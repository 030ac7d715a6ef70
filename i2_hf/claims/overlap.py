"""The words that a claim shares with another text."""

import re
from itertools import pairwise
from typing import NamedTuple

# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
STOP_WORDS = frozenset(
    _WORD.findall(
        "a an the and or but if so as than then that this these those there here of in on at to from by "
        "for with about into i me my you your he him his she her it its we our they them their who whom "
        "which what when where why how is are was were be been being am do does did has have had will "
        "would can could should also very just some such called known named name answer question correct "
        "sure certainly course based according given passage hope help"
    )
)
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)$")


class Overlap(NamedTuple):
    """How much of a text is new, beside its prompt. A word is counted once."""

    words: int
    absent_words: int
    absent_share: float
    absent_pair_share: float  # of the pairs of neighbouring words


class Vocabulary:
    """The words of a prompt, and its pairs of neighbouring words."""

    def __init__(self, text: str) -> None:
        words = _WORD.findall(text.lower())
        self.words = set(words)
        self.pairs = set(pairwise(words))

    def overlap(self, text: str) -> Overlap:
        claim = Vocabulary(text)
        absent = len(claim.words - self.words)
        absent_pairs = len(claim.pairs - self.pairs)
        return Overlap(
            len(claim.words),
            absent,
            absent / max(len(claim.words), 1),
            absent_pairs / max(len(claim.pairs), 1),
        )


def terms(text: str) -> set[str]:
    """The stems of the words that say something, alone and in neighbouring pairs."""
    stems = [_ENDING.sub("", word) for word in _WORD.findall(text.lower()) if word not in STOP_WORDS]
    return {*stems, *map(" ".join, pairwise(stems))}
