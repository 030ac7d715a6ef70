"""Results, as `evaluate_probe` and `compare` return them and a probe's config holds them, in plain JSON."""

from typing import Literal, NotRequired, TypedDict

Figure = Literal[
    "auroc",
    "auroc_within",
    "auroc_gain",
    "auc_pr",
    "f1",
    "ece",
    "mad",
    "accuracy",
    "brier",
    "confident_errors",
]


class Reliability(TypedDict):
    """One value for each bin of confidence."""

    rows: list[int]
    confidence: list[float]
    accuracy: list[float]
    independent_rows: NotRequired[list[float]]  # what the rows are worth, as those of one source go together


class Estimates(TypedDict):
    """A figure is None where the rows cannot give it, or where it needs a confidence and has a bare score."""

    auroc: float | None
    auroc_within: NotRequired[float | None]  # among a question's answers, or an answer's sentences
    auroc_gain: NotRequired[float | None]  # the probe's AUROC minus a rival's
    auc_pr: NotRequired[float | None]  # average precision at finding the wrong ones
    f1: NotRequired[float | None]  # of calling wrong those with a confidence of 0.5 or less
    ece: float | None
    mad: float | None
    accuracy: float | None
    brier: float | None
    confident_errors: float | None
    intervals: dict[Figure, list[float] | None]
    reliability: NotRequired[Reliability]


class Counts(TypedDict):
    n: int
    answer_accuracy: float
    majority_rate: float


class SentenceResults(Estimates):
    n: int
    sources: int
    bad_share: float  # also the AUC-PR of chance
    rivals: dict[str, Estimates]
    flagged: NotRequired[float]  # the share of sentences
    missed: NotRequired[float]  # the share of answers with an unflagged bad sentence, averaged over sources


class Breakdown(TypedDict):
    column: str
    groups: dict[str, "Results"]


class Results(Estimates, Counts):
    """The probe's own figures."""

    rivals: dict[str, Estimates]
    baseline: Estimates  # the rival "logprob", or for a checker "word-overlap"
    sentences: NotRequired[SentenceResults]
    coverage: NotRequired[float]
    risk: NotRequired[float | None]
    rows: NotRequired[str]  # which rows these are
    model_labelled: NotRequired[int]
    truncated: NotRequired[int]
    seen_in_training: NotRequired[int]  # rows that were left out, as they trained or calibrated the probe
    unfamiliar: NotRequired[bool]
    by: NotRequired[Breakdown]


class MethodResults(Estimates):
    answer_accuracy: float
    unreadable: int
    versus: dict[str, Estimates]
    changes_answer: NotRequired[bool]
    cost: NotRequired[dict[str, float]]  # on top of the language model's own answers
    candidate_ece: NotRequired[float]  # over all the candidates, for a method that picks among them


class Comparison(Counts):
    methods: dict[str, MethodResults]
    better_logprob: NotRequired[str]  # "logprob" or "mean-logprob"
    seen_in_training: NotRequired[int]  # test rows that were left out, as they fitted a given probe
