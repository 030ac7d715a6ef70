"""The one definition of an answer's sentences.

Each line is split on its own, so that list items and headings stay apart. Whether a sentence ends
depends on no text past the next word. So an answer that is still being written has the same
sentences, as far as it goes, as the finished one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from sentencex import get_sentence_boundaries

from i2_hf.claims.thinking import answer_start
from i2_hf.data.example import Span

_LINE = re.compile(r"\S[^\n]*")
_SOURCE = r"(?:(?i:doc|document|source|passage|ref)[ :]{0,2}|\^)?\d[\d,–\- ]{0,20}"
_CITATION = rf"[\[【]{_SOURCE}[\]】](?:\(http[^\s)]{{0,500}}\))?"
# Closing quotes, brackets, emphasis and citations stay with the sentence that they follow.
_ENDING = re.compile(rf"([.!?…。！？؟।]+)(?:[\"'”’»」』）)\]*_`]|(?:,? )?{_CITATION}\.?)*")
_UNFINISHED_CITATION = re.compile(r",? ?[\[【][^\]】]{0,32}$|\(\S{0,504}$")
# Each look ahead is bounded, so that the work is linear in the text.
_NEXT_WORD = re.compile(r"\s*+\W{0,64}+(?:[A-Za-z]{1,12}|\d+|\w)")
# A line of signs, tags and citations alone, such as a table's rule; or the fence of a code block.
_MARKUP = re.compile(rf"(?>{_CITATION}|</?\w+(?: \w+=\"[^\"]*\")* ?/?>|[\W_])+|(?:```|~~~)+ ?[\w+#-]*\s*")
_LETTER = re.compile(r"[^\W\d_]")
_SHORT_WORD = re.compile(r"(?<!\w)[A-Za-z]{1,4}$")
_LOOKBEHIND = 80


@dataclass(frozen=True)
class Sentence:
    """One sentence of an answer. `answer.text[start:end]` is its `text`."""

    text: str
    start: int
    end: int
    confidence: float
    flagged: bool  # up to the certified threshold; without one, under a confidence of 0.5


def split_sentences(text: str, start: int = 0, finished: bool = True) -> Iterator[Span]:
    """The sentences of `text[start:]`. Of an unfinished text, only those that cannot change any more."""
    for line in _LINE.finditer(text, start):
        for begin, end in _split_line(text, *line.span(), growing=not finished and line.end() == len(text)):
            if not _MARKUP.fullmatch(text, begin, end):
                yield begin, end


def _split_line(text: str, begin: int, end: int, growing: bool) -> Iterator[Span]:
    letter = _LETTER.search(text, begin, end)
    for ending in _ENDING.finditer(text, begin, end):
        following = _NEXT_WORD.match(text, ending.end(), end)
        if growing and (
            following is None or following.end() == end or _UNFINISHED_CITATION.match(text, ending.end())
        ):
            return
        # A piece without letters, such as a list item's number, belongs to what follows it.
        has_letters = letter is not None and letter.start() < ending.start()
        if following and has_letters and _ends_sentence(text, begin, ending, following):
            yield begin, ending.end()
            begin = following.end() - len(following[0].lstrip())
            letter = _LETTER.search(text, begin, end)
    if not growing:
        yield begin, begin + len(text[begin:end].rstrip())


def _ends_sentence(text: str, begin: int, ending: re.Match[str], following: re.Match[str]) -> bool:
    at = max(begin, ending.start() - _LOOKBEHIND)
    if re.search(
        r"\([^\s)\]][^)\]]*$", text[at : ending.end()]
    ):  # inside a bracket, as in "(b. 1900. Leeds)"
        return False
    # Where sentences start with a capital, a small letter shows an abbreviation, as in "9 lbs. of".
    goes_on = ending[0] == "." and following[0].islower() and not text[begin].islower()
    if goes_on and _SHORT_WORD.search(text, at, ending.start()):
        return False
    # Without the closing marks: `sentencex` never splits inside a quotation that it sees closed.
    shown = text[at : ending.end(1)] + following[0]
    ends = (at + found["end_index"] for found in get_sentence_boundaries("en", shown)[:-1])
    return any(end >= ending.end(1) for end in ends)


def locate(sentences: Sequence[str], text: str) -> list[Span]:
    """Where decoded `sentences` stand in `text`. A prompt or thinking may come before them."""
    spans, end = list[Span](), len(text)
    for sentence in reversed(sentences):
        if (start := text.rfind(sentence, 0, end)) < 0:
            return _align(sentences, text, answer_start(text) or 0)
        spans.append((start, start + len(sentence)))
        end = start
    return spans[::-1]


def relocated(sentences: Sequence[Sentence], text: str) -> list[Sentence]:
    """With their offsets into `text`, which holds their answer."""
    spans = locate([sentence.text for sentence in sentences], text)
    return [
        replace(sentence, text=text[start:end], start=start, end=end)
        for sentence, (start, end) in zip(sentences, spans, strict=True)
    ]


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
