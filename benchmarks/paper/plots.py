"""The two plots of the docs."""

import numpy as np

from benchmarks.paper.bench import TASKS
from benchmarks.paper.cells import arrays
from benchmarks.paper.results import Answers
from i2_hf.report.plots import Plot

_SHOWN = {
    "logprob": ("Its own log-probability", "#d9822b"),
    "paper-cnn": ("The paper's ResNet18", "#8a8a8a"),
    "saplma-middle": ("SAPLMA, middle layer", "#5aa469"),
    "probe": ("i2-hf, default probe", "#0b62a4"),
}
_OUTCOMES = {True: ("Right answers", "#0b62a4"), False: ("Wrong answers", "#d9822b")}
_GUIDE = {"color": "#777777", "linestyle": "--", "linewidth": 1}


def auroc_by_task(tasks: list[Answers]) -> Plot:
    figure = Plot((8, 3.4), layout="constrained")
    axes = figure.subplots()
    for number, (name, (label, colour)) in enumerate(_SHOWN.items()):
        found = [(index, *task.figure(name)) for index, task in enumerate(tasks) if name in task.cells]
        x, value, low, high = np.array(found).reshape(-1, 4).T
        offset = 0.16 * (number - (len(_SHOWN) - 1) / 2)
        axes.errorbar(x + offset, value, [value - low, high - value], fmt="o", color=colour, label=label)
    axes.axhline(0.5, **_GUIDE)
    axes.set_xticks(range(len(TASKS)), list(TASKS.values()))
    axes.set(ylabel="AUROC, with 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_SHOWN), frameon=False, fontsize=9)
    return figure


def confidence_boxes(tasks: list[Answers]) -> Plot:
    figure, names = Plot((8, 6.5), layout="constrained"), ("saplma-final", "paper-cnn", "probe")
    for name, axes in zip(names, figure.subplots(len(names), sharex=True), strict=True):
        found = {index: arrays(task.cells[name]) for index, task in enumerate(tasks) if name in task.cells}
        for outcome, (label, colour) in _OUTCOMES.items() if found else ():
            axes.boxplot(
                [scores.confidence[correct == outcome] for scores, correct in found.values()],
                positions=np.array(list(found)) + (-0.17 if outcome else 0.17),
                widths=0.28,
                patch_artist=True,
                label=label,
                boxprops={"facecolor": colour, "edgecolor": colour},
                medianprops={"color": "white"},
                flierprops={"markersize": 2, "markeredgecolor": colour, "alpha": 0.4},
            )
        axes.axhline(0.5, **_GUIDE)
        axes.set(ylim=(-0.02, 1.02), ylabel=f"Confidence of\n{name}")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xticks(range(len(TASKS)), list(TASKS.values()))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
