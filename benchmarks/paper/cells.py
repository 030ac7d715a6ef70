"""A cell is one method's result on one set of answers. Each study has one file, with a line a cell."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from i2_hf import methods
from i2_hf.collection.dataset import StateDataset
from i2_hf.methods import Method
from i2_hf.methods.comparison import measure, scores_of
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.metrics.summary import compare_scores
from i2_hf.runtime.files import write_text

RESULTS = Path(__file__).parent / "results"

Cell = dict[str, Any]
# A study yields each cell's name, and the function that computes it.
Study = Iterator[tuple[str, Callable[[], Cell]]]


def create_method(name: str, model: Any, **options: Any) -> Method:
    """The studies set one network beside another, so the default probe goes without its stack."""
    unstacked = {"arguments": {"stack_folds": 0}} if name == "probe" else {}
    return methods.create_method(name, model, **unstacked | options)


def measured(
    method: Method, test: StateDataset, splits: dict[str, StateDataset] | None, fit_seconds: float = 0
) -> Cell:
    """`fit_seconds` is for a method that was fitted before."""
    predictions, cost = measure(method, test, splits)
    cost["fit_seconds"] += fit_seconds
    scores = scores_of(predictions)
    cell = {
        "model": method.model.config.base_model_name_or_path,
        "dtype": str(method.model.dtype),
        "cost": {name: float(f"{value:.3g}") for name, value in cost.items()},
        "correct": "".join(str(int(one.correct)) for one in predictions),
        "confidence": [None if np.isnan(value) else round(value, 3) for value in scores.confidence.tolist()],
        "rank": np.unique(scores.rank, return_inverse=True)[1].tolist(),
    }
    if method.changes_answer:
        cell["candidates"] = [
            [[round(own.probability, 3), int(own.correct)] for own in one.candidates] for one in predictions
        ]
    return cell


def load(results: Path, prefix: str) -> dict[str, Any]:
    """What is saved under a name such as "tasks/mmlu", by the rest of its name. The study comes first."""
    file = _file(results, prefix)
    saved = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {name.removeprefix(f"{prefix}/"): own for name, own in saved if name.startswith(f"{prefix}/")}


def save(results: Path, name: str, content: Any) -> None:
    study, _, rest = name.partition("/")
    saved = load(results, study) | {rest: content}
    lines = (json.dumps([f"{study}/{key}", saved[key]], separators=(",", ":")) for key in sorted(saved))
    write_text(_file(results, name), "".join(f"{line}\n" for line in lines))


def _file(results: Path, name: str) -> Path:
    return results / f"{name.partition('/')[0]}.jsonl"


def read(results: Path, answers: str) -> dict[str, Cell]:
    """The cells of one set of answers, by method."""
    cells = load(results, answers)
    labels = [cell["correct"] for cell in cells.values() if "candidates" not in cell]
    if not all(max(labels, key=len).startswith(own) for own in labels):
        raise ValueError(
            f"The cells of {answers} have different labels, as a changed grader gives. "
            f"Delete their lines in {_file(results, answers)} and run again."
        )
    return cells


def arrays(cell: Cell, rows: int | None = None) -> tuple[Scores, Bools]:
    scores = Scores(*(np.array(cell[name][:rows], dtype=float) for name in Scores._fields))
    return scores, np.array([label == "1" for label in cell["correct"][:rows]])


def candidates(cell: Cell) -> tuple[Floats, Bools]:
    """Every candidate's probability and label. The only candidate of most methods is the answer."""
    if "candidates" not in cell:
        scores, correct = arrays(cell)
        return scores.confidence, correct
    probabilities, labels = np.concatenate(cell["candidates"]).T
    return probabilities, labels.astype(bool)


def paired(cells: dict[str, Cell]) -> dict[str, Any]:
    """`compare`'s figures, on the rows that all of `cells` have."""
    rows = min(len(cell["correct"]) for cell in cells.values())
    scores = {name: arrays(cell, rows)[0] for name, cell in cells.items()}
    labels = {name: arrays(cell, rows)[1] for name, cell in cells.items()}
    return compare_scores(scores, next(iter(labels.values())), labels)
