"""Consistency of sampled answers: a model that knows says the same thing each time."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import entropy
from torch import Tensor

from i2_hf.backends.batched import decode, trace_options
from i2_hf.backends.requests import Choose, Replay
from i2_hf.claims.claim import whole
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import SettingError
from i2_hf.features.trace import distribution
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.labeling.graders.entailment import Entailment
from i2_hf.labeling.graders.text import exact, overlap
from i2_hf.methods.passes import builder_of
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.runtime.progress import progress_bar

_SAMPLES = 10
_NLI_MODEL = "facebook/bart-large-mnli"


class Sample(NamedTuple):
    text: str
    mean_logprob: float


def sample_answers(builder: RequestBuilder, example: Example, count: int) -> list[Sample]:
    """Answers drawn at temperature 1. The question seeds them, so its neighbours have no say."""
    example = replace(example, response=None)
    request = builder.request(example)
    assert not isinstance(request, Replay)
    sampler = torch.Generator().manual_seed(int(example.identity, 16))

    def pick(logits: Tensor) -> Tensor:
        return distribution(logits)[0].exp().cpu().multinomial(1, generator=sampler)[:, 0].to(logits.device)

    if isinstance(request, Choose):
        [traces] = trace_options(builder.reader, [request.prompt], [request.options])
        chances = torch.stack([trace.logprobs.sum() for trace in traces]).softmax(0).cpu()
        picks = chances.multinomial(count, replacement=True, generator=sampler).tolist()
        drawn = [(whole(request.options[i]), traces[i]) for i in picks]
    else:
        drawn = decode(builder.reader, [replace(request, settings={})] * count, pick)
    return [
        Sample(builder.text(example, request, completion), float(np.mean(trace.logprobs.tolist() or 0)))
        for completion, trace in drawn
    ]


class SamplingMethod(Ranker):
    def __init__(self, model: InternalInspectorForCausalLM, samples: int = _SAMPLES) -> None:
        super().__init__(model)
        if samples < 2:
            raise SettingError(f"samples must be at least 2, got {samples}.")
        self.samples = samples

    def rank(self, rows: StateDataset) -> Floats:
        builder = builder_of(self.model, rows)
        rank = []
        with progress_bar(self.name, len(rows)) as progress:
            for row in rows.rows:
                rank.append(self.consistency(row, sample_answers(builder, row.example, self.samples)))
                progress.update()
        return np.array(rank)

    @abstractmethod
    def consistency(self, row: Answered, samples: list[Sample]) -> float: ...


class TokenAgreement(SamplingMethod):
    """The mean token F1 between the answer and the samples."""

    def consistency(self, row: Answered, samples: list[Sample]) -> float:
        return float(np.mean([overlap(row.text, sample.text) for sample in samples]))


class SemanticEntropy(SamplingMethod):
    """The entropy of the samples' meanings (Kuhn et al. 2023). Two agree if each entails the other."""

    def __init__(
        self, model: InternalInspectorForCausalLM, samples: int = _SAMPLES, nli_model: str = _NLI_MODEL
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
