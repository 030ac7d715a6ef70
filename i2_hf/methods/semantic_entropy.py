"""Semantic entropy (Kuhn et al. 2023): the entropy of sampled answers, grouped by their meaning."""

import math
from functools import cached_property

from scipy.stats import entropy

from i2_hf.data.graders.entailment import Entailment
from i2_hf.data.graders.text import exact
from i2_hf.methods.agreement import SamplingMethod
from i2_hf.methods.passes import Sample
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import Answered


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
    def _entails(self) -> Entailment:
        return Entailment(self.nli_model)

    def _consistency(self, row: Answered, samples: list[Sample]) -> float:
        def same(one: str, other: str) -> bool:
            both_ways = ((one, [other]), (other, [one]))
            return exact(one, [other]) or all(self._entails(*way, row.example.question) for way in both_ways)

        # Each meaning is named by its first answer, and weighed by length-normalised probability.
        meanings: dict[str, float] = {}
        meaning_of: dict[str, str] = {}
        for text, mean_logprob in samples:
            if text not in meaning_of:
                meaning_of[text] = next((first for first in meanings if same(text, first)), text)
            meanings[meaning_of[text]] = meanings.get(meaning_of[text], 0) + math.exp(mean_logprob)
        return -float(entropy(list(meanings.values())))
