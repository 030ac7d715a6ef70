"""Labels from an NLI model: by the references where a row has them, and else by its passages."""

import warnings
from collections.abc import Generator, Sequence
from pathlib import Path

from i2_hf.claims.evidence import find_evidence
from i2_hf.claims.sentences import split_sentences
from i2_hf.data.example import Example
from i2_hf.errors import DataWarning
from i2_hf.labeling.agreement import telling_words
from i2_hf.labeling.base import Label, Labeler, Response, by_grader
from i2_hf.labeling.graders import Grader
from i2_hf.labeling.graders.entailment import Entailment
from i2_hf.labeling.verdicts import Verdict, cached_verdicts

_SHORTEST_STATEMENT = 6  # words. A shorter answer is no statement without its question.
_PAIRS_AT_ONCE = 64

_Pair = tuple[str, str]  # the passages, and a claim


class Passages(Labeler):
    def __init__(self, model: str) -> None:
        self.name, self.nli = f"entailment:{model}", Entailment(model)

    def can_label(self, example: Example) -> bool:
        return bool(find_evidence(example))

    def uses_evidence(self, example: Example) -> bool:
        return not example.references

    def label(self, responses: Sequence[Response], cache: Path, device: str | None) -> list[Label | None]:
        if device:
            self.nli.model.to(device)
        grader = Grader(self.nli)
        unreferenced = [response for response in responses if not response.example.references]
        supported = iter(self.by_passages(unreferenced, cache))
        return [by_grader(grader, one) if one.example.references else next(supported) for one in responses]

    def by_passages(self, responses: list[Response], cache: Path) -> list[Label | None]:
        asked = [_pairs(response) for response in responses]
        pairs = [pair for parts in asked for part in parts or () for pair in part]
        found = cached_verdicts(cache, self.nli.identity, pairs, self._decide, "Checking")
        if too_long := found.count(None):
            message = f"{too_long:,} sentences are too long for the NLI model, so their answers get no label."
            warnings.warn(message, DataWarning, stacklevel=2)
        support = {pair: verdict[0] for pair, verdict in zip(pairs, found, strict=True) if verdict}

        def label(response: Response, parts: list[list[_Pair]] | None) -> Label | None:
            if parts is None or any(pair not in support for part in parts for pair in part):
                return None
            chances = [min((support[pair] for pair in part), default=1.0) for part in parts]
            return response.labelled(chances, "passages")

        return list(map(label, responses, asked))

    def _decide(self, pairs: list[_Pair]) -> Generator[tuple[int, Verdict | None], None, None]:
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            for index, chance in enumerate(self.nli.support(pairs[start : start + _PAIRS_AT_ONCE]), start):
                yield index, None if chance is None else [chance]


def _pairs(response: Response) -> list[list[_Pair]] | None:
    """For each part of the answer, the statements that must follow from the passages. None without any."""
    if not (passages := "\n".join(find_evidence(response.example))):
        return None
    parts = response.parts
    if len(parts) == 1 and len(parts[0].split()) < _SHORTEST_STATEMENT:
        return [[(passages, f"{response.example.question} {parts[0]}")]]
    by_part = [[part[start:end] for start, end in split_sentences(part)] for part in parts]
    return [[(passages, one) for one in sentences if _claims_something(one)] for sentences in by_part]


def _claims_something(sentence: str) -> bool:
    """No passage entails a greeting, a question or the lead-in to a list, and none of them is wrong."""
    return not sentence.endswith((":", "?", "：", "？")) and bool(telling_words(sentence))
