"""The kinds of part that an answer can have. A new kind is a file of its own, and a line here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from i2_hf.claims.claim import CALL, FIELD, SENTENCE, Scored
from i2_hf.claims.fields import field_results
from i2_hf.claims.sentences import Sentence, split_sentences
from i2_hf.claims.tool_calls import call_results
from i2_hf.data.example import Span


class Kind(NamedTuple):
    field: str  # of `Answer`
    results: Callable[[Sequence[Scored]], list[Any]]  # what that field lists
    # For a kind that is read while it is written:
    # (text, where to start, whether the text is finished) -> the spans that cannot change any more
    find: Callable[[str, int, bool], Iterable[Span]] = lambda *_: ()


def _sentences(scored: Sequence[Scored]) -> list[Sentence]:
    return [
        Sentence(claim.text, *span, confidence or 0.0, flagged) for claim, span, confidence, flagged in scored
    ]


KINDS = {
    SENTENCE: Kind("sentences", _sentences, split_sentences),
    FIELD: Kind("fields", field_results),
    CALL: Kind("tool_calls", call_results),
}
