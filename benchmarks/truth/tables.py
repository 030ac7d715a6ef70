"""The tables of docs/results/truth.md, the README and the ready-made probes' cards."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.paper.cells import Cell, load
from benchmarks.paper.markdown import number, spread, table
from benchmarks.paper.results import Estimate, mean
from benchmarks.truth import encoders
from benchmarks.truth.measures import FACTS, PARAGRAPHS
from benchmarks.truth.test_sets import SETS, WORDINGS
from recipes.chat.probes import PROBES

RESULTS = Path(__file__).parent / "results"
_METHODS = ["Probe", "No states", "Log-probability"]


def estimate(own: Cell, figure: str = "auroc") -> Estimate:
    return Estimate(own[figure], *own["intervals"][figure])


def logprob(cell: Cell) -> Cell:
    """The better of the summed and the mean log-probability."""
    return max((cell["rivals"][name] for name in ("logprob", "mean-logprob")), key=lambda own: own["auroc"])


def lead(cells: Iterable[Cell]) -> Estimate:
    """Over the better log-probability, on average."""
    return mean([estimate(logprob(cell), "auroc_gain") for cell in cells])


def aurocs(cell: Cell) -> list[float]:
    return [side["auroc"] for side in (cell, cell["rivals"]["no-states"], logprob(cell))]


def of_probe(name: str) -> dict[str, Cell]:
    return load(RESULTS, f"probes/{name}")


def answers_table(name: str) -> str:
    cells = of_probe(name)
    tests = [*SETS, *(test for test in cells if test not in (*SETS, *PARAGRAPHS))]
    rows = (
        [
            test,
            f"{cell['n']:,}",
            f"{cell['answer_accuracy']:.0%}",
            *map(number, aurocs(cell)),
            spread(lead([cell]), "+"),
            number(cell["ece"]),
        ]
        for test in tests
        for cell in [cells[test]]
    )
    return table(["Test set", "Answers", "Right", *_METHODS, "Lead over it", "ECE"], rows)


def sentences_table(names: Iterable[str]) -> str:
    rows = (
        [
            f"`{name}`",
            test,
            f"{own['n']:,}",
            f"{own['bad_share']:.0%}",
            spread(estimate(own)),
            number(logprob(own)["auroc"]),
            number(own["auc_pr"]),
            number(own["ece"]),
        ]
        for name in names
        for test in PARAGRAPHS
        for own in [of_probe(name)[test]["sentences"]]
    )
    return table(
        ["Probe", "Test set", "Sentences", "False", "AUROC", "Log-probability", "AUC-PR", "ECE"], rows
    )


class Tables:
    """Each public method gives the table that the docs mark with its name."""

    names = tuple(name for name in PROBES if of_probe(name))

    def short_headline(self) -> str:
        rows = ([f"`{name}`", *self._means(name), self._mean_ece(name)] for name in self.names)
        return table(["Answers in chat", "i2-hf", *_METHODS[1:], "Our ECE"], rows)

    def overview(self) -> str:
        def row(name: str) -> list[str]:
            cells = [of_probe(name)[test] for test in SETS]
            worst = min(logprob(cell)["auroc_gain"] for cell in cells)
            numbered = f"{min(cell['numbered'] for cell in cells):.0%}"
            leads = [spread(lead(cells), "+"), number(worst, "+")]
            return [f"`{name}`", *self._means(name), *leads, self._mean_ece(name), numbered]

        header = ["Mean of five sets", *_METHODS, "Lead over it", "On the worst set", "ECE", "With a number"]
        return table(header, map(row, self.names))

    def sentences(self) -> str:
        return sentences_table(self.names)

    def wordings(self) -> str:
        def row(name: str) -> list[str]:
            cell = of_probe(name)[FACTS]
            both = [f"{right:.2f} / {wrong:.2f}" for right, wrong in cell["mean_confidence"].values()]
            return [f"`{name}`", spread(estimate(cell)), number(logprob(cell)["auroc"]), *both]

        return table(["Probe", "AUROC", "Log-probability", *WORDINGS], map(row, self.names))

    def one_source(self) -> str:
        rows = (
            [
                name,
                spread(estimate(cell)),
                spread(estimate(cell["rivals"]["no-states"], "auroc_gain"), "+"),
                *map(number, (logprob(cell)["auroc"], cell["ece"], cell["facts"])),
            ]
            for name, cell in load(RESULTS, "one-source").items()
        )
        return table(
            ["Made by", "AUROC", "Lead over no states", "Log-probability", "ECE", "AUROC on the facts"], rows
        )

    def best_of(self) -> str:
        rows = (
            [
                name,
                *(f"{own[key]:.1%}" for key in ("greedy", "right")),
                spread(Estimate(*own["gain"]), "+"),
                f"{own['margin']:g}",
                f"{own['replaced']:.0%}",
                number(own["ece"]),
            ]
            for name, cell in load(RESULTS, "one-source").items()
            for own in [cell["best_of"]]
        )
        return table(
            ["Made by", "Greedy", "Best of 8", "Gain", "Margin", "Replaced", "The winners' ECE"], rows
        )

    def encoders(self) -> str:
        rows = []
        for position in encoders.POSITIONS:
            for encoder in encoders.ENCODERS:
                tried = load(RESULTS, f"encoders/{encoder}/{position}")
                rate, best = max(tried.items(), key=lambda item: max(item[1]["validation"]))
                epoch = f"{np.argmax(best['validation']) + 1} of {len(best['validation'])}"
                found = [number(tried["0.001"]["test"]["auroc"]), spread(estimate(best["test"]))]
                rows.append([position.capitalize(), encoder, rate, epoch, number(best["training"]), *found])
        header = ["Reads", "Encoder", "Best rate", "Best epoch", "On training rows"]
        return table([*header, "Test, at the paper's rate", "Test, at the best"], rows)

    def _means(self, name: str) -> list[str]:
        return list(map(number, np.mean([aurocs(of_probe(name)[test]) for test in SETS], axis=0)))

    def _mean_ece(self, name: str) -> str:
        return number(fmean(of_probe(name)[test]["ece"] for test in SETS))
