"""The tables of docs/results/short-answers.md, the README and the ready-made probes' cards."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.paper.cells import Cell, load
from benchmarks.paper.markdown import number, spread, table
from benchmarks.paper.results import Estimate, mean
from benchmarks.truth import encoders
from benchmarks.truth.measures import FACTS, UNSEEN
from benchmarks.truth.probes import MAIN, PROBES, VARIANTS
from benchmarks.truth.test_sets import WORDINGS

RESULTS = Path(__file__).parent / "results"
_SHARED_SETS = ("TriviaQA", "SciQ", "Obscure entities", FACTS)
_COLUMNS = ["Answers", "Right", "Probe", "No states", "Log-probability", "Lead over no states", "ECE"]


def estimate(own: Cell, figure: str = "auroc") -> Estimate:
    return Estimate(own[figure], *own["intervals"][figure])


def logprob(cell: Cell) -> Cell:
    """The better of the summed and the mean log-probability."""
    return max((cell["rivals"][name] for name in ("logprob", "mean-logprob")), key=lambda own: own["auroc"])


def sides(cell: Cell) -> list[Cell]:
    return [cell, cell["rivals"]["no-states"], logprob(cell)]


def results_table(first: str, cells: Iterable[tuple[str, Cell]]) -> str:
    def row(label: str, cell: Cell) -> list[str]:
        lead = spread(estimate(cell["rivals"]["no-states"], "auroc_gain"), "+")
        aurocs = [number(side["auroc"]) for side in sides(cell)]
        return [label, f"{cell['n']:,}", f"{cell['answer_accuracy']:.0%}", *aurocs, lead, number(cell["ece"])]

    return table([first, *_COLUMNS], (row(*pair) for pair in cells))


def of_probe(name: str) -> dict[str, Cell]:
    """By test set, TriviaQA's first."""
    cells = load(RESULTS, f"probes/{name}")
    return {test: cells[test] for test in sorted(cells, key=lambda test: not test.startswith("TriviaQA"))}


class Tables:
    """Each public method gives the table that the docs mark with its name."""

    def short_headline(self) -> str:
        labels = {
            "TriviaQA": "Open questions (TriviaQA)",
            "TriviaQA at temperature 1": "The same, sampled",
            "SciQ": "Questions of a kind that it never saw (SciQ)",
            "Obscure entities": "Another such kind (obscure entities)",
            FACTS: "Right and wrong facts, in four wordings",
        }
        cells = of_probe(MAIN)
        rows = (
            [label, *(number(side["auroc"]) for side in sides(cells[test])), number(cells[test]["ece"])]
            for test, label in labels.items()
        )
        return table(["Short answers", "i2-hf", "No states", "Log-probability", "Our ECE"], rows)

    def main_probe(self) -> str:
        return results_table("Test set", of_probe(MAIN).items())

    def within(self) -> str:
        rows = (
            [test, *(spread(estimate(side, "auroc_within")) for side in sides(cell))]
            for test, cell in of_probe(MAIN).items()
            if cell.get("auroc_within")
        )
        return table(["AUROC inside a question", "Probe", "No states", "Log-probability"], rows)

    def wordings(self) -> str:
        def row(name: str) -> list[str]:
            means = of_probe(name)[FACTS]["mean_confidence"]
            both = [f"{right:.2f} / {wrong:.2f}" for right, wrong in means.values()]
            return [f"`{name}`", *both, f"{np.ptp([right for right, _ in means.values()]):.2f}"]

        return table(["Right / wrong", *WORDINGS, "Spread of the right ones"], map(row, PROBES))

    def unseen(self) -> str:
        def row(name: str) -> list[str]:
            cells = of_probe(name)
            gains = [estimate(logprob(cells[t]), "auroc_gain") if t in cells else None for t in UNSEEN]
            return [f"`{name}`", *(spread(gain, "+") for gain in [*gains, mean([g for g in gains if g])])]

        return table(["Lead over the log-probability", *UNSEEN, "Mean"], map(row, PROBES))

    def sizes(self) -> str:
        return results_table("TriviaQA", ((f"`{name}`", of_probe(name)["TriviaQA"]) for name in PROBES))

    def pairs(self) -> str:
        rows = []
        for name in PROBES:
            variants = {label: load(RESULTS, f"pairs/{name}/{label}") for label in VARIANTS}
            for label, cells in (variants | {"The whole recipe": of_probe(name)}).items():
                if cells:
                    rows.append([f"`{name}`", label, *(number(cells[t]["auroc"]) for t in _SHARED_SETS)])
        return table(["AUROC", "Trained on", *_SHARED_SETS], rows)

    def encoders(self) -> str:
        rows = []
        for position in encoders.POSITIONS:
            for encoder in encoders.ENCODERS:
                tried = load(RESULTS, f"encoders/{encoder}/{position}")
                rate, best = max(tried.items(), key=lambda item: max(item[1]["validation"]))
                epoch = f"{np.argmax(best['validation']) + 1} of {len(best['validation'])}"
                aurocs = [number(tried["0.001"]["test"]["auroc"]), spread(estimate(best["test"]))]
                rows.append([position.capitalize(), encoder, rate, epoch, number(best["training"]), *aurocs])
        header = ["Reads", "Encoder", "Best rate", "Best epoch", "On training rows"]
        return table([*header, "Test, at the paper's rate", "Test, at the best"], rows)
