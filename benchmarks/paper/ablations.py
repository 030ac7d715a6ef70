"""The default probe with one thing changed."""

from functools import partial
from itertools import combinations
from typing import Any

from benchmarks.paper.bench import SHARES, TASKS, Bench, dealt
from benchmarks.paper.cells import Cell, Study, create_method, measured
from i2_hf.features.trace import POSITIONS, STATE_TYPES

# Without the token statistics, which would hide the differences between the states.
STATES: dict[str, dict[str, Any]] = {
    **{f"types-{'+'.join(c)}": {"state_types": c} for n in (3, 2, 1) for c in combinations(STATE_TYPES, n)},
    # The paper's layers. Both its model and ours have 32.
    "layers-shallow": {"layers": range(0, 5)},
    "layers-middle": {"layers": range(13, 18)},
    "layers-deep": {"layers": range(27, 32)},
    **{f"position-{position}": {"positions": position} for position in POSITIONS},
}
LABELLED_ROWS = (100, 300)


def cells(bench: Bench) -> Study:
    for task in TASKS:
        for name, config in STATES.items():
            yield f"tasks/{task}/{name}", partial(_changed, bench, task, config | {"token_statistics": False})
        yield f"tasks/{task}/no-contrastive", partial(_changed, bench, task, {"contrastive_weight": 0})
        for count in LABELLED_ROWS:
            yield f"tasks/{task}/rows-{count}", partial(_few_labels, bench, task, count)


def _changed(bench: Bench, task: str, config: dict[str, Any]) -> Cell:
    splits = bench.splits(task)
    return measured(create_method("probe", bench.model, **config), splits["test"], splits)


def _few_labels(bench: Bench, task: str, count: int) -> Cell:
    """`count` rows in all: to train, to pick the checkpoint and to calibrate."""
    splits = bench.splits(task)
    return measured(
        create_method("probe", bench.model), splits["test"], dealt(splits["train"][:count], SHARES)
    )
