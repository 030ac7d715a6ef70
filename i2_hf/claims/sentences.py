"""The one definition of an answer's sentences.

Each line is split on its own, so that list items and headings stay apart. Whether a sentence ends
depends on no text past the next word. So an answer that is still being written has the same
sentences, as far as it goes, as the finished one.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from sentencex import get_sentence_boundaries

from i2_hf.data.example import Span

_LINE = re.compile(r"\S[^\n]*")
# Closing quotes, brackets, emphasis and citations stay with the sentence that they follow.
_ENDING = re.compile(r"([.!?…。！？؟।]+)(?:[\"'”’»」』）)\]*_`]|\[\d+\])*")
_NEXT_WORD = re.compile(r"\W*(?:[A-Za-z]{1,12}|\d+|\w)")
_LOOKBEHIND = 80
# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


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
        self.words, self.pairs = set(words), set(pairwise(words))

    def overlap(self, text: str) -> Overlap:
        own = Vocabulary(text)
        absent, absent_pairs = len(own.words - self.words), len(own.pairs - self.pairs)
        return Overlap(
            len(own.words), absent, absent / max(len(own.words), 1), absent_pairs / max(len(own.pairs), 1)
        )


def split_sentences(text: str, start: int = 0, finished: bool = True) -> Iterator[Span]:
    """The sentences of `text[start:]`. Of an unfinished text, only those that cannot change any more."""
    for line in _LINE.finditer(text, start):
        begin, growing = line.start(), not finished and line.end() == len(text)
        for ending in _ENDING.finditer(text, line.start(), line.end()):
            following = _NEXT_WORD.match(text, ending.end(), line.end())
            if growing and (following is None or following.end() == len(text)):
                return
            if following and _ends_sentence(text, begin, ending, following.end()):
                yield begin, ending.end()
                begin = following.end() - len(following[0].lstrip())
        if not growing:
            yield begin, line.start() + len(line[0].rstrip())


def _ends_sentence(text: str, begin: int, ending: re.Match[str], until: int) -> bool:
    sentence = text[begin : ending.end()]
    # A piece without letters, such as a list item's number, belongs to what follows it.
    if not any(map(str.isalpha, sentence)) or sentence.count("(") > sentence.count(")"):
        return False
    at = max(begin, ending.start() - _LOOKBEHIND)
    # Without the closing marks: `sentencex` never splits inside a quotation that it sees closed.
    shown = text[at : ending.end(1)] + text[ending.end() : until]
    ends = (at + found["end_index"] for found in get_sentence_boundaries("en", shown)[:-1])
    return any(end >= ending.end(1) for end in ends)


def locate(sentences: Sequence[str], text: str, start: int = 0) -> list[Span]:
    """Where decoded `sentences` stand in `text`, from `start` on."""
    spans, at = list[Span](), start
    for sentence in sentences:
        found = text.find(sentence, at)
        if found < 0 or text[at:found].strip():
            return spans + _align(sentences[len(spans) :], text, at)
        spans.append((found, at := found + len(sentence)))
    return spans


def _align(sentences: Sequence[str], text: str, start: int) -> list[Span]:
    """For text that a tokenizer does not give back as it was: it may drop, fold or compose characters."""
    steps = SequenceMatcher(None, "\n".join(sentences), text[start:]).get_opcodes()
    spans, at, begin = [], 0, start
    for number, sentence in enumerate(sentences, 1):
        at += len(sentence)
        kind, low, _, other_low, other_high = next(step for step in steps if at <= step[2])
        end = max(begin, start + (other_low + at - low if kind == "equal" else other_high))
        piece = text[begin : len(text) if number == len(sentences) else end]
        first = begin + len(piece) - len(piece.lstrip())
        spans.append((first, first + len(piece.strip())))
        at, begin = at + 1, end
    return spans
