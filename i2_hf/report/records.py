"""What the card and the report are made from, beside the results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from i2_hf.metrics.records import Results

if TYPE_CHECKING:
    from i2_hf.probe.record import Abstention, Calibration, Training
    from i2_hf.prompting.prompts import PromptSettings


class ProbeRecord(TypedDict):
    """A probe's config, as far as they read it."""

    base_model_name_or_path: str | None
    base_model_revision: str | None
    sentences: bool
    encoder: str
    state_types: list[str]
    layers: list[int]
    positions: list[str]
    calibration_method: str
    prompts: dict[str, PromptSettings] | None
    training: Training | None
    calibration: Calibration | None
    abstention: Abstention | None
    results: Results | None


class Shaded(NamedTuple):
    """A sentence, by its offsets."""

    start: int
    end: int
    confidence: float
    flagged: bool
    bad: bool  # by its label


class Listed(NamedTuple):
    """An answer that the report may show."""

    question: str
    passages: str | None
    answer: str
    references: Sequence[str]
    sentences: Sequence[Shaded]
