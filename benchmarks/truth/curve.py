"""How the lead over the log-probability grows with the number of training questions."""

from functools import partial
from pathlib import Path

from benchmarks.paper.cells import Cell, Study, load
from benchmarks.truth.measures import on_questions
from benchmarks.truth.tables import RESULTS, lead, of_probe
from benchmarks.truth.test_sets import SETS
from i2_hf.collection import recipe
from i2_hf.report.plots import Plot
from i2_hf.training.fitting import train_quietly
from recipes.chat.probes import PROBES, collect, untrained

_EVERY = (12, 4)  # A smaller probe keeps one training question in so many.


def cells(data: Path) -> Study:
    for name in PROBES:
        for every in _EVERY:
            yield f"curve/{name}/{every}", partial(_cell, data, name, every)


def _cell(data: Path, name: str, every: int) -> Cell:
    model = untrained(name)
    splits = collect(model, name, data)
    kept = set(sorted({*splits["train"].groups})[::every])
    splits["train"] = splits["train"].where(lambda row: row.group in kept)
    train_quietly(model, splits, **recipe.ARGUMENTS)
    return {
        "rows": model.config.training["rows"],
        "lead": lead(dict(on_questions(model, name, data)).values()),
    }


def plot() -> Plot:
    figure = Plot((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in PROBES:
        if smaller := load(RESULTS, f"curve/{name}"):
            whole = [of_probe(name)[test] for test in SETS]
            points = sorted([cell["rows"], *cell["lead"]] for cell in smaller.values())
            rows, value, low, high = zip(*points, [whole[0]["training_rows"], *lead(whole)], strict=True)
            [line] = axes.plot(rows, value, "o-", label=name)
            axes.fill_between(rows, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.axhline(0, color="#777777", linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel="Training answers", ylabel="AUROC above the log-probability")
    axes.set_xticks([100, 300, 1_000, 3_000], ["100", "300", "1,000", "3,000"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return figure
