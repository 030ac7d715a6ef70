"""The plots of the docs."""

import numpy as np

from benchmarks.paper.bench import TASKS
from benchmarks.paper.cells import arrays, candidates
from benchmarks.paper.lin import LABELS
from benchmarks.paper.results import Answers
from i2_hf.methods.comparison import CANDIDATE_BINS
from i2_hf.metrics.figures import equal_mass_means
from i2_hf.metrics.scores import reliability
from i2_hf.report.plots import Plot

_SHOWN = {
    "logprob": ("Its own log-probability", "#d9822b"),
    "paper-cnn": ("The paper's ResNet18", "#8a8a8a"),
    "saplma-middle": ("SAPLMA, middle layer", "#5aa469"),
    "probe": ("i2-hf, default probe", "#0b62a4"),
}
_OUTCOMES = {True: ("Right answers", "#0b62a4"), False: ("Wrong answers", "#d9822b")}
_STEPS = ("", "-qa", "-softmax", "-margin", "-temperature", "-trees", "-combo")
_CURVES = {
    "verbalized-number": "#5aa469",
    "answer-logit": "#d9822b",
    "indirect-logit": "#8a5fb0",
    "probe": "#0b62a4",
}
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


def candidate_reliability(datasets: list[Answers]) -> Plot:
    """Over the candidates of all `datasets`: reliability diagrams, each above its histogram."""
    figure, names = (
        Plot((10, 6.8), layout="constrained"),
        [*(f"candidates{step}" for step in _STEPS), "probe"],
    )
    for name, panel in zip(names, figure.subfigures(2, len(names) // 2).flat, strict=True):
        curve, histogram = panel.subplots(2, sharex=True, height_ratios=[3, 1])
        curve.plot([0, 1], [0, 1], **_GUIDE)
        curve.set(xlim=(0, 1), ylim=(0, 1), ylabel="Share that is right")
        curve.set_title(name, fontsize=10)
        histogram.set(xlabel="Probability", ylabel="Share", ylim=(0, 0.7))
        if found := [candidates(own.cells[name]) for own in datasets if name in own.cells]:
            bins = reliability(*map(np.concatenate, zip(*found, strict=True)), CANDIDATE_BINS)
            share = np.divide(bins["rows"], sum(bins["rows"]))
            x, y = np.array(bins["confidence"]), np.array(bins["accuracy"])
            used = share > 0
            curve.scatter(x[used], y[used], s=4 + 400 * share[used], color="#0b62a4", clip_on=False)
            width = 1 / CANDIDATE_BINS
            histogram.bar((np.arange(CANDIDATE_BINS) + 0.5) * width, share, 0.9 * width, color="#0b62a4")
        for axes in (curve, histogram):
            axes.spines[["top", "right"]].set_visible(False)
    return figure


def shift_curves(sets: dict[str, Answers]) -> Plot:
    """Calibration curves over eight bins of equal mass."""
    figure = Plot((11, 3), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True)
    for (label, own), axes in zip(sets.items(), panels, strict=True):
        axes.plot([0, 1], [0, 1], **_GUIDE)
        for name in (name for name in _CURVES if name in own.cells):
            confidence, correct = candidates(own.cells[name])
            if (stated := ~np.isnan(confidence)).any():
                ties = np.unique(confidence[stated], return_inverse=True)[1]
                x, y = (
                    equal_mass_means(np.bincount(ties), np.bincount(ties, values[stated]), 8)
                    for values in (confidence, correct)
                )
                style = {"color": _CURVES[name], "markersize": 4, "label": name, "clip_on": False}
                axes.plot(x, y, "o-", **style)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence")
        axes.set_title(LABELS[label], fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Share that is right")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
