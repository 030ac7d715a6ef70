"""Graded answers with their cached features: what the Trainer trains on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from i2_hf.capture.batching import concatenate
from i2_hf.capture.content import Completion
from i2_hf.capture.features import Features, FeatureSpec
from i2_hf.data.example import Example
from i2_hf.data.graders import Grader
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.training.cache import StateCache, StoredRow

_BATCH_ROWS = 64


@dataclass(frozen=True, slots=True)
class Answered:
    example: Example
    text: str
    completion: Completion
    correct: bool | None  # None where there is nothing to grade it by
    stored: StoredRow
    group: str  # shared by the rows of one question or conversation


@dataclass(frozen=True)
class Provenance:
    """How the rows came about. Training copies this into the probe."""

    language_model: dict[str, Any]
    prompts: dict[str, dict[str, Any]]
    data: list[str]
    grader: Grader
    cache: StateCache


@dataclass(frozen=True, repr=False)
class StateDataset:
    """A map-style dataset of `states`, `statistics` and `labels`, read from disk as needed."""

    rows: Sequence[Answered]
    spec: FeatureSpec
    provenance: Provenance

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> dict[str, Tensor]: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> dict[str, Tensor] | Self:
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index])
        row = self.rows[index]
        states, statistics = row.stored.load(self.spec)
        label = torch.tensor(float(bool(row.correct)))
        return {"states": states[0], "statistics": statistics[0], "labels": label}

    def __repr__(self) -> str:
        return f"StateDataset({len(self):,} answers, {self.correct.sum():,} right)"

    @property
    def correct(self) -> Bools:
        return np.array([bool(row.correct) for row in self.rows], dtype=bool)

    @property
    def examples(self) -> list[Example]:
        return [row.example for row in self.rows]

    def statistic(self, name: str) -> Floats:
        return concatenate(batch.statistic(name) for batch in self.batches()).double().numpy()

    def select(self, indices: Iterable[int]) -> Self:
        return replace(self, rows=[self.rows[index] for index in indices])

    def __add__(self, other: Self) -> Self:
        return replace(self, rows=[*self.rows, *other.rows])

    def batches(self) -> Iterator[Features]:
        for start in range(0, len(self), _BATCH_ROWS):
            rows = self.rows[start : start + _BATCH_ROWS]
            yield Features.concat([row.stored.load(self.spec) for row in rows])

    def reading(self, spec: FeatureSpec) -> Self:
        """The same rows, with the states of `spec`."""
        if not all(row.stored.spec.holds(spec) for row in self.rows):
            raise ValueError(
                "These rows lack states that the probe reads. Call `collect_states` with this "
                "probe: it reuses the answers, and costs one forward pass."
            )
        return replace(self, spec=spec)

    def without_empty_answers(self) -> Self:
        """An empty answer's confidence is 0 by rule, so it has nothing to teach."""
        return replace(self, rows=[row for row in self.rows if row.completion.content])

    def sample(self, most: int) -> Self:
        """Up to `most` rows, spread evenly."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))


def identities(*datasets: StateDataset | None) -> set[str]:
    """A hash of each question in `datasets`."""
    return {row.example.identity for rows in datasets if rows for row in rows.rows}
