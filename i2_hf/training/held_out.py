"""Score each training row by a copy of the probe that never saw the row's source."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import get_scheduler

from i2_hf.collection.dataset import StateDataset
from i2_hf.features.trace import STATISTICS, Features, concatenate
from i2_hf.metrics.scores import Floats
from i2_hf.probe.losses import Loss
from i2_hf.probe.network import Probe
from i2_hf.training.arguments import InternalInspectorTrainingArguments
from i2_hf.training.targets import Target, Targets, collate, predict

_TOPICS_A_FOLD, _TOPIC_WIDTH = 2, 32
_BATCH_ROWS = 64


class HeldOut(NamedTuple):
    """One value for each target that is a single claim."""

    targets: list[Target]
    sources: list[str]  # or topics
    logits: Floats
    statistics: Floats  # as the probe's head gets them
    by_source: bool  # False if most rows were held out by topic


class Schedule(NamedTuple):
    """How the probe itself was trained."""

    args: InternalInspectorTrainingArguments
    loss: Loss
    steps: int  # up to the checkpoint that was kept
    planned_steps: int


def score_held_out(
    untrained: Probe, rows: StateDataset, targets: Targets, schedule: Schedule
) -> HeldOut | None:
    """None if the rows are all of one topic."""
    count = schedule.args.stack_folds
    topic_of = _topics(untrained, rows, _TOPICS_A_FOLD * count)
    sources = [topic_of.get(t.row.group, t.row.example.source) for t in targets.targets]
    fold_of = _deal(Counter(sources), count)
    folds = torch.tensor([fold_of[source] for source in sources])
    single = [index for index, target in enumerate(targets.targets) if target.kind]
    if len(fold_of) < 2 or not single:
        return None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(schedule.args.seed)
        copies = _train_copies(untrained, targets, folds, schedule)

    @torch.no_grad()
    def score(indices: Tensor) -> Tensor:
        batch = _load(untrained, targets, indices)
        features = Features(batch["states"], batch["statistics"])
        logits = torch.stack([probe(features).logits for probe in copies]).cpu()
        statistics = untrained.standardize(features).statistics[:, : len(STATISTICS)].cpu()
        return torch.column_stack([logits[folds[indices], torch.arange(len(indices))], statistics])

    table = concatenate(map(score, torch.tensor(single).split(_BATCH_ROWS))).double().numpy()
    by_source = len(topic_of) < len({*rows.groups}) / 2
    return HeldOut(
        [targets.targets[i] for i in single],
        [sources[i] for i in single],
        table[:, 0],
        table[:, 1:],
        by_source,
    )


def _topics(probe: Probe, rows: StateDataset, count: int) -> dict[str, str]:
    """By group. A source with most of a task's rows cannot be left out whole, so it is cut into topics."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    firsts = rows.where(lambda row: not row.made_up).one_per_group()
    topics: dict[str, str] = {}
    tasks = Counter(example.task for example in firsts.examples)
    for (task, source), size in Counter((e.task, e.source) for e in firsts.examples).items():
        if size > tasks[task] / 2:
            own = firsts.select(
                i for i, e in enumerate(firsts.examples) if (e.task, e.source) == (task, source)
            )
            states = concatenate(_topic_states(probe, own)).numpy()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal prompts
                found = KMeans(min(count, size), random_state=0).fit_predict(states)
            topics |= {
                group: f"{source} {task} {topic}" for group, topic in zip(own.groups, found, strict=True)
            }
    return topics


def _topic_states(probe: Probe, rows: StateDataset) -> Iterator[Tensor]:
    """Projected at random, so that memory stays small."""
    hidden = len(probe.familiarity.mean)
    projection = torch.randn(hidden, _TOPIC_WIDTH, generator=torch.Generator().manual_seed(0))
    return (probe.topic(probe.standardize(batch)).cpu() @ projection for batch in rows.batches())


def _deal(sizes: Counter[str], count: int) -> dict[str, int]:
    """The largest source first, each to the fold that has the fewest rows."""
    filled, folds = np.zeros(count), {}
    for source, size in sizes.most_common():
        folds[source] = int(filled.argmin())
        filled[folds[source]] += size
    return folds


def _train_copies(untrained: Probe, targets: Targets, folds: Tensor, schedule: Schedule) -> Sequence[Probe]:
    """In step, so that each batch is read once. They take as many steps as the probe, for logits as large."""
    args = schedule.args
    copies = [copy.deepcopy(untrained).train() for _ in folds.unique()]
    groups = [
        {
            "params": [p for probe in copies for p in probe.parameters() if (p.dim() > 1) == decays],
            "weight_decay": args.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, args.learning_rate, fused=True)
    total = schedule.planned_steps
    scheduler = get_scheduler("linear", optimizer, args.get_warmup_steps(total), total)
    size = args.train_batch_size * args.world_size * args.gradient_accumulation_steps
    batches = (batch for _ in range(total) for batch in torch.randperm(len(targets)).split(size))
    for indices in islice(batches, schedule.steps):
        batch = _load(untrained, targets, indices)
        for fold, probe in enumerate(copies):
            if (seen := (folds[indices] != fold).to(batch["labels"].device)).any():
                logits, embeddings = predict(probe, batch)
                parts = schedule.loss(logits[seen], embeddings[seen], batch["labels"][seen])
                torch.autograd.backward(list(parts.values()) if isinstance(parts, Mapping) else parts)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return [probe.eval() for probe in copies]


def _load(probe: Probe, targets: Targets, indices: Tensor) -> dict[str, Tensor]:
    batch = collate([targets[index] for index in indices.tolist()])
    return {name: values.to(probe.state_scaler.mean.device) for name, values in batch.items()}
