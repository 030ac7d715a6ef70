"""A cell is one method's result on one set of answers, in one small file."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from i2_hf.files import write_text
from i2_hf.methods import Method
from i2_hf.methods.comparison import measure
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.scores import Bools
from i2_hf.metrics.summary import compare_scores
from i2_hf.training.dataset import StateDataset

RESULTS = Path(__file__).parent / "results"

Cell = dict[str, Any]
# A study yields each cell's name, and the function that computes it.
Study = Iterator[tuple[str, Callable[[], Cell]]]


def measured(method: Method, test: StateDataset, splits: dict[str, StateDataset] | None) -> Cell:
    scores, cost = measure(method, test, splits)
    return {
        "model": method.model.config.base_model_name_or_path,
        "dtype": str(method.model.dtype),
        "cost": {name: float(f"{value:.3g}") for name, value in cost.items()},
        "correct": "".join(str(int(label)) for label in test.correct),
        "confidence": [round(value, 3) for value in scores.confidence.tolist()],
        "rank": np.unique(scores.rank, return_inverse=True)[1].tolist(),
    }


def save(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, separators=(",", ":")) + "\n")


def read(folder: Path) -> dict[str, Cell]:
    """The cells of one set of answers, by name."""
    cells = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    longest = max((cell["correct"] for cell in cells.values()), key=len, default="")
    if not all(longest.startswith(cell["correct"]) for cell in cells.values()):
        raise ValueError(
            f"The cells in {folder} have different labels, as a changed grader gives. "
            "Delete the folder and run again."
        )
    return cells


def arrays(cell: Cell, rows: int | None = None) -> tuple[Scores, Bools]:
    scores = Scores(*(np.array(cell[name][:rows], dtype=float) for name in Scores._fields))
    return scores, np.array([label == "1" for label in cell["correct"][:rows]])


def paired(cells: dict[str, Cell]) -> dict[str, Any]:
    """`compare`'s figures, on the rows that all of `cells` have."""
    rows = min(len(cell["correct"]) for cell in cells.values())
    scores = {name: arrays(cell, rows)[0] for name, cell in cells.items()}
    return compare_scores(scores, arrays(next(iter(cells.values())), rows)[1])
