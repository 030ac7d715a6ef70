"""Every method on each task."""

from functools import partial
from typing import Any

from benchmarks.paper.bench import DATASETS, TASKS, Bench
from benchmarks.paper.cells import Cell, Study, create_method, measured

FREE = ("raw-probability", "logprob", "mean-logprob", "entropy", "saplma-final", "saplma-middle", "probe")
COSTLY = ("temperature", "self-evaluation", "ccs")
PAPER: dict[str, dict[str, Any]] = {
    "paper-cnn": {"name": "paper-cnn"},
    "paper-cnn-plain": {"name": "paper-cnn", "contrastive_weight": 0},
    "paper-transformer": {"name": "paper-transformer"},
}


def cells(bench: Bench) -> Study:
    for dataset in DATASETS:
        for name in (*FREE, *COSTLY, *PAPER) if dataset in TASKS else ("logprob", "probe"):
            yield f"tasks/{dataset}/{name}", partial(_method, bench, dataset, name)


def _method(bench: Bench, dataset: str, name: str) -> Cell:
    splits, rows = bench.splits(dataset), bench.size.rows(dataset)
    test, options = splits["test"], {"name": name}
    if name in PAPER:
        options = PAPER[name] | {"arguments": bench.paper_training()}
    if name in COSTLY:
        each = rows.costly_train and rows.costly_train // 3
        splits = {
            split: own[: rows.costly_train if split == "train" else each] for split, own in splits.items()
        }
        test = test[: rows.costly_test]
    return measured(create_method(model=bench.model, **options), test, splits)
