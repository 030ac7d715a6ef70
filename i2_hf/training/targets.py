"""What the loss sees: each answer with its label, or each sentence where it has a label of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.features.trace import Features


class Target(NamedTuple):
    row: Answered
    claims: slice  # of the row's features. Of several claims, the label says that all are right.
    label: float


class Targets:
    """A map-style dataset, for `collate`."""

    def __init__(self, rows: StateDataset) -> None:
        self.spec, self.targets = rows.spec, [target for row in rows.rows for target in _targets(row)]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        row, claims, label = self.targets[index]
        states, statistics = row.stored.load(self.spec, claims)
        if not self.spec.kinds:
            states, statistics = states[0], statistics[0]
        return {"states": states, "statistics": statistics, "labels": torch.tensor(label)}

    def features(self) -> Iterator[Features]:
        return (row.stored.load(self.spec, claims) for row, claims, _ in self.targets)


def _targets(row: Answered) -> list[Target]:
    if not row.completion.parts:
        return [Target(row, slice(1), row.probability)]
    if row.label is None or row.label.sentences is None:
        return [Target(row, slice(1, None), row.probability)]
    return [Target(row, slice(n, n + 1), label) for n, label in enumerate(row.label.sentences, 1)]


def collate(items: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Where a target can have several claims, `owners` tells which target each claim belongs to."""
    if items[0]["statistics"].dim() == 1:
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}
    batch = {
        name: (torch.cat if name in Features._fields else torch.stack)([item[name] for item in items])
        for name in items[0]
    }
    return batch | {"owners": torch.repeat_interleave(torch.tensor([len(item["states"]) for item in items]))}
