"""The figures of the cells that exist."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.paper.cells import Cell, paired, read


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Answers:
    """One set of answers, and every method's result on it."""

    def __init__(self, results: Path, name: str) -> None:
        self.cells: dict[str, Cell] = read(results, name)

    def rows(self, name: str) -> int:
        return len(self.cells[name]["correct"])

    def figure(self, name: str, figure: str = "auroc") -> Estimate | None:
        if name not in self.cells:
            return None
        return _estimate(self.together(self.rows(name))["methods"][name], figure)

    def gain(self, name: str, other: str = "logprob") -> Estimate | None:
        """The paired difference in AUROC, on the rows that both have."""
        if name == other or not {name, other} <= self.cells.keys():
            return None
        results = self.together(min(self.rows(name), self.rows(other)))
        return _estimate(results["methods"][name]["versus"][other], "auroc")

    @cache  # noqa: B019  # These live as long as the process.
    def together(self, rows: int) -> dict[str, Any]:
        return paired({name: cell for name, cell in self.cells.items() if self.rows(name) >= rows})


def mean(estimates: list[Estimate | None]) -> Estimate | None:
    """Tasks are independent, so the widths of their intervals add in quadrature."""
    if not estimates or None in estimates:
        return None
    if len(estimates) == 1:
        return estimates[0]
    values, lows, highs = np.array(estimates).T
    margin = np.linalg.norm(highs - lows) / 2 / len(values)
    return Estimate(values.mean(), values.mean() - margin, values.mean() + margin)


def _estimate(results: dict[str, Any], figure: str) -> Estimate | None:
    return None if results[figure] is None else Estimate(results[figure], *results["intervals"][figure])
