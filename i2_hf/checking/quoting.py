"""Find the sentences of the evidence that a claim is most likely about.

An entailment model compares two texts by attending both ways, and a cache cannot attend to a claim. So these
sentences are quoted again beside the claim. The rest of the evidence stays in view.
"""

import math
from collections import Counter

from i2_hf.checking.queries import Query
from i2_hf.claims.overlap import terms
from i2_hf.claims.sentences import split_sentences

_LONGEST_PIECE = 36  # words
_LESSER_WEIGHT = 0.3  # of a term that only the claim's context has, or that the first piece has covered
_SECOND_SHARE = 0.2  # of the first piece's score, which a second one must pass
_LESS_PER_WORD = 5  # Each word of a claim takes this many from the length that its quote is filled to.


class Quoter:
    def __init__(self, evidence: str) -> None:
        self._pieces = []
        for start, end in split_sentences(evidence):
            words = evidence[start:end].split()
            size = math.ceil(len(words) / math.ceil(len(words) / _LONGEST_PIECE))
            self._pieces += [" ".join(words[at : at + size]) for at in range(0, len(words), size)]
        self._lengths = [len(piece.split()) for piece in self._pieces]
        self._terms = [_terms(piece) for piece in self._pieces]
        self._counts = Counter(term for found in self._terms for term in found)

    def quote(self, query: Query, filled_words: int) -> str:
        """One piece or two, in their own order, and for a short claim more, up to `filled_words`.

        That has few words to find them by: `seconds = 390` shares none with "six and a half minutes".
        """
        if not self._pieces:
            return ""
        weights = dict.fromkeys(_terms(f"{query.question} {query.before}"), _LESSER_WEIGHT)
        weights |= dict.fromkeys(_terms(query.claim), 1.0)
        scores = self._scores(weights)
        first = max(range(len(scores)), key=scores.__getitem__)
        enough = _SECOND_SHARE * scores[first]
        for term in self._terms[first] & weights.keys():
            weights[term] *= _LESSER_WEIGHT
        scores = self._scores(weights)
        chosen = [first]
        room = filled_words - _LESS_PER_WORD * len(query.claim.split()) - self._lengths[first]
        # Filling takes the later of two that score alike, since a conversation's last turns matter most.
        order = range(len(scores))[::-1] if filled_words else range(len(scores))
        for index in sorted(order, key=scores.__getitem__, reverse=True):
            is_second = len(chosen) == 1 and scores[index] > enough
            if index != first and (is_second or self._lengths[index] <= room):
                chosen.append(index)
                room -= self._lengths[index]
        return " ".join(self._pieces[index] for index in sorted(chosen))

    def _scores(self, weights: dict[str, float]) -> list[float]:
        """A term counts for less the more pieces have it. The sum is exact, so no order breaks a tie."""
        return [
            math.fsum(weights[term] / math.sqrt(self._counts[term]) for term in found & weights.keys())
            for found in self._terms
        ]


def _terms(text: str) -> set[str]:
    return terms(text.replace("_", " "))
