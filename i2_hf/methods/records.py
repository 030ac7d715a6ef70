"""What `compare` returns. It is plain JSON, read as `results["methods"]["probe"]["auroc"]`."""

from typing import NotRequired, TypedDict

from i2_hf.metrics.records import Counts, MethodResults


class Cost(TypedDict):
    """On top of the language model's own answers."""

    fit_seconds: float
    seconds_per_answer: float
    extra_tokens_per_answer: float


class ComparedMethod(MethodResults):
    changes_answer: bool
    cost: Cost
    candidate_ece: NotRequired[float]  # over all the candidates, for a method that picks among them


class ComparedMethods(Counts):
    methods: dict[str, ComparedMethod]
    better_logprob: str  # "logprob" or "mean-logprob"
