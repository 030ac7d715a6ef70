"""Semantic entropy (Kuhn et al. 2023): the entropy of sampled answers, grouped by their meaning."""

import math
from functools import cached_property
from itertools import compress

from scipy.stats import entropy

from i2_hf.collection.dataset import Answered
from i2_hf.labeling.graders.entailment import Entailment
from i2_hf.labeling.graders.text import exact
from i2_hf.methods.agreement import SamplingMethod
from i2_hf.methods.passes import Sample
from i2_hf.modeling import InternalInspectorForCausalLM


class SemanticEntropy(SamplingMethod):
    """Two answers mean the same when each entails the other, by the model `nli_model`."""

    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        samples: int = 10,
        nli_model: str = "facebook/bart-large-mnli",
    ) -> None:
        super().__init__(model, samples)
        self.nli_model = nli_model

    @cached_property
    def _nli(self) -> Entailment:
        return Entailment(self.nli_model)

    def consistency(self, row: Answered, samples: list[Sample]) -> float:
        """Each meaning is weighed by the length-normalised probability of its answers."""
        ungrouped, weights = list(dict.fromkeys(sample.text for sample in samples)), []
        while ungrouped:
            first, *others = ungrouped
            same = {first, *self._meaning_the_same(row.example.question, first, others)}
            weights.append(sum(math.exp(one.mean_logprob) for one in samples if one.text in same))
            ungrouped = [text for text in others if text not in same]
        return -float(entropy(weights))

    def _meaning_the_same(self, question: str, first: str, others: list[str]) -> list[str]:
        """A batch for one direction, and one of those that passed for the other."""
        equal = [text for text in others if exact(text, [first])]
        unsure = [text for text in others if text not in equal]
        for direction in (1, -1):
            ordered = [(text, first)[::direction] for text in unsure]
            pairs = [(f"{question} {one}".strip(), f"{question} {other}".strip()) for one, other in ordered]
            unsure = list(compress(unsure, self._nli.entails(pairs))) if pairs else []
        return equal + unsure
