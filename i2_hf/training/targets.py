"""What the loss sees: each answer with its label, and each part that has a label of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from i2_hf.claims.claim import ANSWER
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.features.trace import Features
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import ProbeOutput, all_right


class Target(NamedTuple):
    row: Answered
    claims: slice  # of the row's features
    label: float
    kind: str | None  # of its one claim. None for several, where the label says that all are right.


class Targets:
    """A map-style dataset, for `collate`."""

    def __init__(self, rows: StateDataset, config: InternalInspectorConfig) -> None:
        self.spec, self.targets = rows.spec, [target for row in rows.rows for target in _targets(row, config)]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        row, claims, label, _ = self.targets[index]
        states, statistics = row.stored.load(self.spec, claims)
        if not self.spec.kinds:
            states, statistics = states[0], statistics[0]
        return {"states": states, "statistics": statistics, "labels": torch.tensor(label)}

    def features(self) -> Iterator[Features]:
        return (target.row.stored.load(self.spec, target.claims) for target in self.targets)

    @property
    def has_both_labels(self) -> bool:
        return len({target.label for target in self.targets}) > 1


def _targets(row: Answered, config: InternalInspectorConfig) -> list[Target]:
    parts, labels = row.completion.parts, (row.label and row.label.sentences) or ()
    own = [Target(row, slice(n, n + 1), label, parts[n - 1].kind) for n, label in enumerate(labels, 1)]
    if not parts or config.scores_whole(parts):  # A lone sentence is the answer once more.
        return [Target(row, slice(1), row.probability, ANSWER), *(own if len(parts) > 1 else ())]
    return own or [Target(row, slice(1, None), row.probability, None)]


def collate(items: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Where a target can have several claims, `owners` tells which target each claim belongs to."""
    if items[0]["statistics"].dim() == 1:
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}
    batch = {
        name: (torch.cat if name in Features._fields else torch.stack)([item[name] for item in items])
        for name in items[0]
    }
    return batch | {"owners": torch.repeat_interleave(torch.tensor([len(item["states"]) for item in items]))}


def predict(probe: Callable[..., ProbeOutput], batch: Mapping[str, Tensor]) -> ProbeOutput:
    """A logit and an embedding for each target of a collated batch."""
    logits, embeddings = probe(features=Features(batch["states"], batch["statistics"]))
    if (owners := batch.get("owners")) is None:
        return ProbeOutput(logits, embeddings)
    count = len(batch["labels"])
    sums = embeddings.new_zeros(count, embeddings.shape[1]).index_add(0, owners, embeddings)
    return ProbeOutput(all_right(logits.float(), owners, count), sums / owners.bincount()[:, None])
