"""The tables of docs/related-papers.md."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.paper import jiang, lin, published
from benchmarks.paper.cells import arrays, candidates
from benchmarks.paper.markdown import number, spread, table
from benchmarks.paper.results import Answers, mean
from i2_hf.methods.comparison import CANDIDATE_BINS
from i2_hf.metrics.figures import calibration_errors


class RelatedTables:
    """Each public method gives the table that the page marks with its name."""

    def __init__(self, folder: Path) -> None:
        self.choices, self.spans = (
            [Answers(folder, f"jiang/{dataset}") for dataset in group] for group in jiang.GROUPS.values()
        )
        self.sets = {label: Answers(folder, f"lin/{label}") for label in lin.SETS}

    def accuracy_and_ece(self) -> str:
        columns = [*([own] for own in self.choices), self.choices, self.spans]
        rows = (
            [
                f"`{name}`",
                *(_accuracy_and_ece(own, name) for own in columns),
                " / ".join(map(number, published.JIANG.get(name, [None]))),
            ]
            for name in jiang.STEPS
        )
        return table(["ACC / ECE", *jiang.GROUPS["choices"].values(), "Mean", "SQuAD", "Paper's"], rows)

    def chosen_option(self) -> str:
        return _chosen(self.choices)

    def chosen_span(self) -> str:
        return _chosen(self.spans)

    def shift(self) -> str:
        groups = list(self.sets)[:3]
        rows = (
            [
                f"`{name}`",
                *(_errors(self.sets[group], name) for group in groups),
                ", ".join(f"{mse} / {mad}" for mse, mad in published.LIN.get(name, ())) or "–",
                *_costs([self.sets[group] for group in groups], name),
            ]
            for name in lin.METHODS
        )
        return table(["MSE / MAD / AUROC", *map(self._heading, groups), "Paper's", "Tokens", "Fit"], rows)

    def trivia(self) -> str:
        labels = list(self.sets)[3:]
        found = [self.sets[label] for label in labels]
        rows = (
            [
                f"`{name}`",
                *(text for own in found for text in (_errors(own, name, False), spread(own.figure(name)))),
            ]
            for name in lin.METHODS
        )
        return table(
            ["MSE / MAD", *(text for label in labels for text in (self._heading(label), "AUROC"))], rows
        )

    def _heading(self, label: str) -> str:
        cells = self.sets[label].cells.values()
        right = [f" ({arrays(cell)[1].mean():.0%} right)" for cell in cells]
        return lin.LABELS[label] + "".join(right[:1])


def _accuracy_and_ece(datasets: Sequence[Answers], name: str) -> str:
    if not all(name in own.cells for own in datasets):
        return "–"
    cells = [own.cells[name] for own in datasets]
    figures = [
        (arrays(cell)[1].mean(), calibration_errors(*candidates(cell), CANDIDATE_BINS)["ece"])
        for cell in cells
    ]
    return " / ".join(map(number, np.mean(figures, 0)))


def _chosen(datasets: Sequence[Answers]) -> str:
    rows = (
        [
            f"`{name}`",
            *(spread(mean([own.figure(name, f) for own in datasets])) for f in ("auroc", "ece", "brier")),
            *_costs(datasets, name),
        ]
        for name in jiang.STEPS
    )
    return table(["Method", "AUROC", "ECE", "Brier", "Tokens", "Fit"], rows)


def _costs(datasets: Sequence[Answers], name: str) -> list[str]:
    costs = [own.cells[name]["cost"] for own in datasets if name in own.cells]
    if not costs:
        return ["–", "–"]
    tokens, seconds = np.mean([(c["extra_tokens_per_answer"], c["fit_seconds"]) for c in costs], 0)
    return [f"{tokens:.0f}", f"{seconds:.0f} s"]


def _errors(own: Answers, name: str, with_auroc: bool = True) -> str:
    if name not in own.cells:
        return "–"
    errors = (own.figure(name, figure) for figure in ("brier", "mad"))
    parts = [f"{100 * error.value:.1f}" if error else "–" for error in errors]
    unread = own.cells[name]["confidence"].count(None)
    return " / ".join(parts + [number(own.figure(name))] * with_auroc) + f" ({unread} unread)" * bool(unread)
