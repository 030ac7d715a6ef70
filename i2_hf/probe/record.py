"""What training writes into a probe's config. They are plain JSON, read as `config.calibration["probe"]`."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic checks only this kind.


class Scaling(TypedDict):
    """A rising map from a score to a probability."""

    method: str
    rows: int
    slope: float
    intercept: float
    # The steps of isotonic regression, and their weight beside Platt's curve.
    x: NotRequired[list[float]]
    y: NotRequired[list[float]]
    weight: NotRequired[float]


Calibrated = Literal["probe", "sentence", "forecast", "logprob", "mean_logprob", "no_states", "word_overlap"]
Calibration = dict[Calibrated, Scaling]


class Abstention(TypedDict):
    """A certified threshold. A probe for sentences flags by it, and any other abstains by it."""

    logit: float
    confidence: float
    max_risk: float
    probability: float
    risk_bound: float
    coverage: float
    rows: int  # the independent questions or sources that certified it
    sentences: NotRequired[bool]


class Training(TypedDict):
    """What the probe was made for. Format version 1 has only the first six."""

    data: list[str]
    rows: int
    grader: str
    marks: bool
    calibration_data: NotRequired[list[str]]
    own_system_messages: NotRequired[bool]
    # The system messages that rows brought along. None if they were too many to tell a new one by.
    system_messages: NotRequired[list[str] | None]
    labels: NotRequired[dict[str, int]]  # how many training answers each source labelled
    # What the confidence is the chance of.
    target: NotRequired[Literal["truth", "support", "agreement", "verdict"]]
    real_labels: NotRequired[bool]  # whether marks or references calibrated it
    writers: NotRequired[list[str]]  # the other models whose answers it was trained to read
    temperatures: NotRequired[list[float]]  # the lowest and the highest
    longest_answer: NotRequired[int]  # in tokens
    missing_states: NotRequired[dict[str, list[int]]]  # by state type, the layers that have none to read
    pairs: NotRequired[int]  # how many answers were made up from the references


def with_defaults(training: Training) -> Training:
    """Fill in the fields that earlier releases did not write."""
    defaults: Any = {
        "calibration_data": [],
        "labels": {"marks" if training.get("marks") else "references": training.get("rows")},
        "target": "truth",
        "real_labels": True,
        "writers": [],
        "temperatures": [0.0, 0.0],
        "missing_states": {},
        "pairs": 0,
    }
    filled: Training = defaults | training
    return filled


def with_rivals(results: dict[str, Any]) -> dict[str, Any]:
    """Format version 1 has one rival, and keeps the gain over it with the probe's own figures."""
    rival = results["baseline"] | {"auroc_gain": results["auroc_gain"]}
    rival["intervals"] = rival["intervals"] | {"auroc_gain": results["intervals"]["auroc_gain"]}
    return results | {"rivals": {"logprob": rival}}
