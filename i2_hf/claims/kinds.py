"""The kinds of part that an answer can have. A new kind is a file with its finder, and a line here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from i2_hf.claims.claim import SENTENCE
from i2_hf.claims.sentences import Sentence, split_sentences
from i2_hf.data.example import Span


class Kind(NamedTuple):
    # (text, where to start, whether the text is finished) -> the spans that cannot change any more
    find: Callable[[str, int, bool], Iterable[Span]]
    # (text, start, end, confidence, flagged) -> what the user gets
    result: Callable[[str, int, int, float, bool], object]
    field: str  # of `Answer`, which lists those results


KINDS = {SENTENCE: Kind(split_sentences, Sentence, "sentences")}
