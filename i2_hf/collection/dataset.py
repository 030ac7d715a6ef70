"""Labelled answers with their cached features: what the Trainer trains on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, overload

import numpy as np
import torch
from torch import Tensor

from i2_hf.claims.claim import Claim, Completion
from i2_hf.collection.cache import StateCache, StoredRow
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.features.trace import Features, FeatureSpec, PooledAnswer, concatenate
from i2_hf.labeling.base import Label, Labeler
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.prompting.prompts import PromptSettings
from i2_hf.runtime.model_record import ModelRecord

_BATCH_ROWS = 64


@dataclass(frozen=True, slots=True)
class Answered:
    """One of a question's answers."""

    example: Example
    text: str
    completion: Completion
    label: Label | None  # None where there is nothing to label it by
    stored: StoredRow
    group: str  # shared by the rows of one question, source or conversation
    temperature: float = 0.0
    made_up: bool = False  # added only to be trained on: built from the references, or sampled

    @property
    def correct(self) -> bool | None:
        return None if self.label is None else self.label.probability >= 0.5

    @property
    def probability(self) -> float:
        return self.label.probability if self.label else 0.0

    def with_parts(self, parts: tuple[Claim, ...]) -> Self:
        """The same answer in other parts, which have no labels."""
        label = self.label and replace(self.label, sentences=None)
        return replace(self, completion=replace(self.completion, parts=parts), label=label)


@dataclass(frozen=True)
class Provenance:
    """How the rows came about. Training copies this into the probe."""

    language_model: ModelRecord
    prompts: dict[str, PromptSettings]
    data: list[str]
    labeler: Labeler
    cache: StateCache
    support: bool = False  # whether the labels say that the evidence supports an answer, not that it is true


@dataclass(frozen=True, repr=False)
class StateDataset:
    """A map-style dataset of each answer's `states`, `statistics` and `labels`, read from disk as needed."""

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
        states, statistics = row.stored.load(self.spec, slice(1))
        return {"states": states[0], "statistics": statistics[0], "labels": torch.tensor(row.probability)}

    def __repr__(self) -> str:
        return f"StateDataset({len(self):,} answers, {self.correct.sum():,} right)"

    def __add__(self, other: Self) -> Self:
        return replace(self, rows=[*self.rows, *other.rows])

    @property
    def correct(self) -> Bools:
        return np.array([bool(row.correct) for row in self.rows], dtype=bool)

    @property
    def probabilities(self) -> Floats:
        return np.array([row.probability for row in self.rows])

    @property
    def examples(self) -> list[Example]:
        return [row.example for row in self.rows]

    @property
    def groups(self) -> list[str]:
        return [row.group for row in self.rows]

    @property
    def texts(self) -> list[tuple[str, str]]:
        return [(row.example.question, row.text) for row in self.rows]

    @property
    def needs_parts(self) -> bool:
        return bool(self.spec.kinds) and any(row.example.needs_parts for row in self.rows)

    def pooled(self) -> Iterator[PooledAnswer]:
        return (PooledAnswer(row.completion, row.stored.load(self.spec)) for row in self.rows)

    def batches(self) -> Iterator[Features]:
        """One row for each answer."""
        for start in range(0, len(self), _BATCH_ROWS):
            rows = self.rows[start : start + _BATCH_ROWS]
            yield Features.concat([row.stored.load(self.spec, slice(1)) for row in rows])

    def statistics(self) -> Floats:
        return concatenate(batch.statistics for batch in self.batches()).double().numpy()

    def statistic(self, name: str) -> Floats:
        return concatenate(batch.statistic(name) for batch in self.batches()).double().numpy()

    def select(self, indices: Iterable[int]) -> Self:
        return replace(self, rows=[self.rows[index] for index in indices])

    def where(self, keep: Callable[[Answered], object]) -> Self:
        return replace(self, rows=list(filter(keep, self.rows)))

    def without_empty_answers(self) -> Self:
        """An empty answer's confidence is 0 by rule, so it has nothing to teach."""
        return self.where(lambda row: row.completion.content)

    def really_labelled(self) -> Self:
        return self.where(lambda row: row.label and row.label.real)

    def sample(self, most: int) -> Self:
        """Up to `most` rows, spread evenly."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(int))

    def one_per_group(self) -> Self:
        """Drawn at random, as the first of a group could be of one kind: HaluEval's right answer."""
        order = np.random.default_rng(0).permutation(len(self))
        return self.select(sorted({self.rows[index].group: int(index) for index in order}.values()))

    def reading(self, spec: FeatureSpec) -> Self:
        """The same rows, with the states of `spec`."""
        if not all(row.stored.spec.holds(spec) for row in self.rows):
            raise DataError(
                "These rows lack states that the probe reads. Call `collect_states` with this "
                "probe: it reuses the answers, and costs one forward pass."
            )
        if self.spec.kinds and not spec.kinds:
            return replace(self, rows=[row.with_parts(()) for row in self.rows], spec=spec)
        return replace(self, spec=spec)


def identities(*datasets: StateDataset | None) -> set[str]:
    """A hash of each question in `datasets`."""
    return {row.example.identity for rows in datasets if rows for row in rows.rows}
