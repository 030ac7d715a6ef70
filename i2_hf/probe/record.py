"""What training writes into a probe's config: plain JSON, which is migrated and checked once, on loading."""

import hashlib
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # Before Python 3.12, pydantic checks only this kind.

from i2_hf.errors import FormatError
from i2_hf.prompting.prompts import Prompt, PromptSettings
from i2_hf.runtime.model_record import ModelRecord

FORMAT_VERSION = 3
Target = Literal["truth", "support", "agreement", "verdict"]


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
    margin: NotRequired[
        float
    ]  # for "best_of": by how much, in log-odds, a sample must lead the greedy answer


# By what they scale: see `Scorer.scaling`.
Calibration = dict[str, Scaling]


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
    prompts: list[str]  # the `prompt_hash` of those rows
    kinds: NotRequired[list[str]]  # of the claims among them


class Stack(TypedDict):
    """What the states added to the token statistics, on training rows that were held out in turn."""

    held_out: Literal["sources", "topics"]
    states_weight: float  # 1 leaves them the say that training gave them
    pair_weight: float  # of a made-up answer in the stack, where one of the model's own has 1
    auroc: float
    auroc_without_states: float
    overruled: NotRequired[bool]  # by the validation rows, so that the probe stays as it was trained


class Training(TypedDict):
    """What the probe was made for."""

    data: list[str]
    calibration_data: list[str]  # empty until it is calibrated again
    rows: int
    pairs: int  # how many more answers were made up from the references
    grader: str
    marks: bool
    labels: dict[str, int]  # how many training answers each source labelled
    target: Target  # what the confidence is the chance of
    real_labels: bool  # whether marks or references calibrated it
    writers: list[str]  # the other models whose answers it was trained to read
    temperatures: list[float]  # the lowest and the highest
    longest_answer: int | None  # in tokens
    kinds: NotRequired[list[str]]  # of the parts that it was trained on; without it, sentences
    stack: NotRequired[Stack]
    missing_states: dict[str, list[int]]  # by state type, the layers that have none to read


class Frame(TypedDict):
    """The fixed text around what a checker reads. It may spell out the reader's control tokens."""

    before_evidence: str
    after_evidence: str
    before_quote: str
    before_claim: str
    after_claim: str


class CheckerSettings(TypedDict):
    """How a checker reads the evidence and its claims."""

    rank: int  # of the LoRA adapter, where 0 means none
    frozen_blocks: int  # the lowest ones, which the adapter leaves out
    window_tokens: int  # Longer evidence is read in windows.
    quote_tokens: int  # the most of the evidence that is quoted again beside a claim
    filled_words: NotRequired[int]  # A short claim's quote is filled up to this length.
    frame: Frame
    writer: str | None  # the language model that answers questions, where the reader cannot


@with_config(ConfigDict(strict=True, allow_inf_nan=False))
class _Record(TypedDict):
    format_version: int
    weights_sha256: str
    tokenizer_sha256: NotRequired[dict[str, str]]
    base_model_name_or_path: str | None
    base_model_revision: str | None
    base_model_kwargs: NotRequired[dict[Literal["subfolder", "variant", "gguf_file"], str] | None]
    language_model: ModelRecord
    prompts: dict[str, PromptSettings] | None
    training: Training | None
    calibration: Calibration | None
    abstention: Abstention | None
    checker: NotRequired[CheckerSettings | None]


def prompt_hash(task: str, system: str | None) -> str:
    """Of a task and its system message, or None for any. Decoding can change spacing and case."""
    letters = "*" if system is None else "".join(filter(str.isalnum, system.casefold()))
    return hashlib.sha256(f"{task} {letters}".encode()).hexdigest()[:16]


def migrate(saved: dict[str, Any]) -> dict[str, Any]:
    """The contents of a `config.json` of any version, as the latest has them."""
    version = saved.get("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION) or not saved.get("training"):
        return saved
    training, prompts = dict(saved["training"]), saved["prompts"] or {}
    # Versions 1 and 2 held the text of users' system messages, and None if any would do.
    systems = training.pop("system_messages", None) if training.pop("own_system_messages", False) else []
    training.pop("system_messages", None)
    # Version 1 recorded no lengths, but the model's own answers kept to the limit.
    limit = max((prompt["max_new_tokens"] for prompt in prompts.values()), default=None)
    lacking = {
        "calibration_data": [],
        "pairs": 0,
        "labels": {"marks" if training["marks"] else "references": training["rows"]},
        "target": "truth",
        "real_labels": True,
        "writers": [],
        "temperatures": [0.0, 0.0],
        "longest_answer": None if training["marks"] else limit,
        "missing_states": {},
    }
    covered = [
        prompt_hash(task, system)
        for task, prompt in prompts.items()
        for system in ([None] if systems is None else [prompt["system"], *systems])
    ]
    abstention = saved["abstention"] and saved["abstention"] | {"prompts": covered}
    changed = {"format_version": FORMAT_VERSION, "training": lacking | training, "abstention": abstention}
    if (results := saved["results"]) and "rivals" not in results:
        # Version 1 has one rival, and keeps the gain over it with the probe's own figures.
        rival = results["baseline"] | {"auroc_gain": results["auroc_gain"]}
        rival["intervals"] = rival["intervals"] | {"auroc_gain": results["intervals"]["auroc_gain"]}
        changed["results"] = results | {"rivals": {"logprob": rival}}
    return saved | changed


def check_record(saved: dict[str, Any]) -> None:
    """Find the damage in a migrated `config.json` that would change a confidence without a word."""
    try:
        record = TypeAdapter(_Record).validate_python(saved)
    except ValidationError as error:
        [first, *_] = error.errors()
        raise FormatError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    for settings in (record["prompts"] or {}).values():
        Prompt(**settings)
    calibration, threshold = record["calibration"] or {}, record["abstention"]
    for name, scaling in calibration.items():
        if not _rises(scaling):
            raise FormatError(f"calibration.{name} is no rising map to a probability")
    if record["training"] and not (record["prompts"] and "probe" in calibration):
        raise FormatError("it is trained, and its prompts or its calibration are missing")
    if threshold and not all(0 <= threshold[key] <= 1 for key in ("confidence", "max_risk", "probability")):
        raise FormatError("abstention has a probability outside 0 to 1")


def _rises(scaling: Scaling) -> bool:
    if scaling["method"] != "isotonic":
        return scaling["method"] == "platt" and scaling["slope"] > 0
    x, y, weight = scaling["x"], scaling["y"], scaling["weight"]
    steps_rise = len(x) == len(y) > 0 and x == sorted(x) and y == sorted(y) and 0 <= y[0] <= y[-1] <= 1
    return scaling["slope"] > 0 and 0 <= weight <= 1 and steps_rise
