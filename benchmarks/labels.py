"""A probe that is trained on agreement, with few real labels or none, against one with real labels alone.

python -m benchmarks.labels DATA docs/results/labels.png
"""

import sys
import warnings
from pathlib import Path

import numpy as np

from benchmarks.labels_setup import (
    MODEL,
    SETS,
    TRAINING_ROWS,
    Probe,
    answered,
    better_logprob,
    fitted,
    interval,
    open_questions,
    print_table,
    probe_draws,
)
from i2_hf.metrics.scores import Floats
from i2_hf.report.plots import Plot

TEST_ROWS = {"trivia_qa": 600, "sciq": 400}
LABELS, RUNS = (0, 50, 100, 200, TRAINING_ROWS), 3
_LINES = {True: ("With agreement on the other rows", "#0b62a4"), False: ("Labelled rows alone", "#d9822b")}

# Draws of AUROC, by whether the unlabelled rows were used and by the number of labels.
Curves = dict[tuple[bool, int], Floats]


def measure(base: Probe, data: Path, name: str) -> tuple[Curves, Floats]:
    """The curves, and the draws of the better log-probability. Each run labels other rows."""
    rows = open_questions(data, name, "train", TRAINING_ROWS)
    test = answered(base, open_questions(data, name, "test", TEST_ROWS[name]))

    def run(mixed: bool, labels: int, number: int) -> Floats:
        order = np.roll(np.arange(len(rows)), -number * len(rows) // RUNS)
        bare = [{"question": rows[index]["question"], "answer": None} for index in order[labels:] if mixed]
        model = fitted(base, [rows[index] for index in order[:labels]] + bare, number, grader="agreement")
        return probe_draws(model, test)["auroc"]

    points = [(True, labels) for labels in LABELS[:-1]] + [(False, labels) for labels in LABELS[1:]]
    curves = {point: np.mean([run(*point, number) for number in range(RUNS)], axis=0) for point in points}
    curves[True, TRAINING_ROWS] = curves[False, TRAINING_ROWS]
    return curves, better_logprob(test)


def column(curves: Curves, logprob: Floats) -> dict[str, str]:
    return {
        "The better log-probability": interval(logprob),
        "Agreement, no label": interval(curves[True, 0]),
        "Its lead": interval(curves[True, 0] - logprob, "+.3f"),
        "50 labels alone": interval(curves[False, 50]),
        "50 labels with agreement": interval(curves[True, 50]),
        "200 labels alone": interval(curves[False, 200]),
        "50 with agreement, less 200 alone": interval(curves[True, 50] - curves[False, 200], "+.3f"),
        f"All {TRAINING_ROWS} labelled": interval(curves[False, TRAINING_ROWS]),
    }


def plot(results: dict[str, tuple[Curves, Floats]]) -> Plot:
    figure = Plot((8, 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (name, (curves, logprob)) in zip(panels, results.items(), strict=True):
        for mixed, (label, colour) in _LINES.items():
            places = [place for place, labels in enumerate(LABELS) if (mixed, labels) in curves]
            draws = np.array([curves[mixed, LABELS[place]] for place in places])
            axes.plot(places, draws[:, 0], "o-", color=colour, label=label)
            axes.fill_between(places, *np.percentile(draws, [2.5, 97.5], 1), color=colour, alpha=0.12, lw=0)
        axes.axhline(logprob[0], color="#777777", linestyle="--", lw=1, label="The better log-probability")
        axes.set_xticks(range(len(LABELS)), list(map(str, LABELS)))
        axes.set(title=name, xlabel=f"Real labels among {TRAINING_ROWS} questions")
    panels[0].set_ylabel("AUROC, with 95% interval")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def main(data: Path, picture: Path) -> None:
    base = Probe.from_base_model(MODEL)
    results = {title: measure(base, data, name) for name, title in SETS.items()}
    print_table("AUROC", {title: column(*own) for title, own in results.items()})
    plot(results).savefig(picture, dpi=130)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(*map(Path, sys.argv[1:]))
