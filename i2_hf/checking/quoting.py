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


class Quoter:
    def __init__(self, evidence: str) -> None:
        self._pieces = []
        for start, end in split_sentences(evidence):
            words = evidence[start:end].split()
            size = math.ceil(len(words) / math.ceil(len(words) / _LONGEST_PIECE))
            self._pieces += [" ".join(words[at : at + size]) for at in range(0, len(words), size)]
        self._terms = [_terms(piece) for piece in self._pieces]
        self._counts = Counter(term for found in self._terms for term in found)

    def quote(self, query: Query) -> str:
        """One piece or two, in their own order."""
        if not self._pieces:
            return ""
        weights = dict.fromkeys(_terms(f"{query.question} {query.before}"), _LESSER_WEIGHT)
        weights |= dict.fromkeys(_terms(query.claim), 1.0)
        first, first_score = self._best(weights)
        for term in self._terms[first] & weights.keys():
            weights[term] *= _LESSER_WEIGHT
        second, second_score = self._best(weights, skipped=first)
        chosen = [first, second] if second_score > _SECOND_SHARE * first_score else [first]
        return " ".join(self._pieces[index] for index in sorted(chosen))

    def _best(self, weights: dict[str, float], skipped: int | None = None) -> tuple[int, float]:
        """A term counts for less the more pieces have it. The sum is exact, so no order breaks a tie."""
        scores = [
            math.fsum(weights[term] / math.sqrt(self._counts[term]) for term in found & weights.keys())
            for found in self._terms
        ]
        if skipped is not None:
            scores[skipped] = 0.0
        return scores.index(max(scores)), max(scores)


def _terms(text: str) -> set[str]:
    return terms(text.replace("_", " "))
