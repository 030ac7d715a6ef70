"""Each `plot_` takes the probe's confidences, the labels, and optionally a baseline's confidences."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from i2_hf.metrics.result_types import Reliability
from i2_hf.metrics.scores import (
    HIGH_CONFIDENCE,
    Bools,
    Floats,
    checked,
    reliability,
    risk_coverage,
    wilson_interval,
)
from i2_hf.report.formatting import BASELINE, PROBE, RIVALS

_COLOURS = {
    PROBE: "#0b62a4",
    RIVALS["no-states"]: "#a8559b",
    RIVALS["word-overlap"]: "#2a9d7c",
    RIVALS["word-overlap-share"]: "#2a9d7c",
}
_OF_LOGPROBS = "#d9822b"
_GUIDE: dict[str, Any] = {"color": "#777777", "linestyle": "--", "linewidth": 1}
_SIZE = (4.6, 4.4)


class Plot(Figure):
    """A figure that a notebook shows by itself, without `pyplot` holding on to it."""

    def _repr_png_(self) -> bytes:
        return self.encode("png")

    def encode(self, kind: str) -> bytes:
        file = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
        with rc_context({"svg.hashsalt": "i2-hf"}):  # The same results give the same bytes.
            self.savefig(file, format=kind, dpi=130, metadata=metadata)
        return file.getvalue()


def plot_reliability(confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None = None) -> Plot:
    """The share of right answers in each bin of confidence, with its 95% interval, above the bins' sizes."""
    series, labels = _checked(confidence, correct, baseline)
    return draw_reliability({name: reliability(values, labels) for name, values in series.items()})


def plot_risk_coverage(confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None = None) -> Plot:
    """The error rate among the answers shown, as the threshold falls and more are shown."""
    return draw_risk_coverage(*_checked(confidence, correct, baseline))


def plot_confidence(confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None = None) -> Plot:
    """Box plots of the confidence of right and of wrong answers."""
    return draw_boxes(*_checked(confidence, correct, baseline))


def draw_reliability(series: Mapping[str, Reliability], unit: str = "answers") -> Plot:
    figure = Plot(_SIZE, layout="constrained")
    curve, histogram = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    curve.plot([0, 1], [0, 1], label="Calibrated", **_GUIDE)
    for number, (name, bins) in enumerate(series.items()):
        count, colour = np.array(bins["rows"]), _colour(name)
        columns = bins["confidence"], bins["accuracy"], bins.get("independent_rows", count)
        x, y, rows = (np.array(values)[count > 0] for values in columns)
        style = {"color": colour, "zorder": 2 if number else 3}
        curve.plot(x, y, label=name, linewidth=1 if number else 1.8, **style)
        curve.vlines(x, *wilson_interval(y, rows), linewidth=1 if number else 3, alpha=0.35, **style)
        # A dot's area follows its bin's size, so that a bin of two rows does not catch the eye.
        curve.scatter(x, y, s=6 + 120 * count[count > 0] / count.sum(), clip_on=False, **style)
        width = 0.9 / len(count) / len(series)
        left = (np.arange(len(count)) + 0.05) / len(count) + number * width
        histogram.bar(left, count, width, align="edge", color=colour)
    curve.set(xlim=(0, 1), ylim=(0, 1), ylabel=f"Share of {unit} that are right")
    histogram.set(xlabel="Confidence", ylabel=unit.capitalize())
    return _finish(figure, curve)


def draw_risk_coverage(scores: Mapping[str, Floats], correct: Bools, unit: str = "answers") -> Plot:
    figure = Plot(_SIZE, layout="constrained")
    axes = figure.subplots()
    for name, values in scores.items():
        axes.plot(
            *risk_coverage(values, correct), color=_colour(name), label=name, zorder=2 + (name == PROBE)
        )
    axes.axhline(1 - correct.mean(), label="No abstention", **_GUIDE)
    top = min(1, max(0.05, 2 * (1 - correct.mean())))
    axes.set(xlim=(0, 1), ylim=(-0.01 * top, 1.01 * top), xlabel=f"Coverage: {unit} shown")
    axes.set(ylabel=f"Risk: shown {unit} that are wrong")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(figure, axes)


def draw_boxes(confidences: Mapping[str, Floats], correct: Bools) -> Plot:
    figure = Plot(_SIZE, layout="constrained")
    axes, step = figure.subplots(), min(0.36, 0.8 / len(confidences))
    for number, (name, values) in enumerate(confidences.items()):
        axes.boxplot(
            [values[correct], values[~correct]],
            positions=np.arange(2) + step * (number - (len(confidences) - 1) / 2),
            widths=0.8 * step,
            patch_artist=True,
            label=name,
            boxprops={"facecolor": _colour(name), "edgecolor": _colour(name)},
            medianprops={"color": "white", "linewidth": 2},
            flierprops={"markersize": 3, "markeredgecolor": _colour(name), "alpha": 0.5},
        )
    axes.axhline(HIGH_CONFIDENCE, **_GUIDE)
    axes.set_xticks([0, 1], [f"Right ({correct.sum():,})", f"Wrong ({(~correct).sum():,})"])
    axes.set(xlim=(-0.5, 1.5), ylim=(-0.02, 1.02), ylabel="Confidence")
    return _finish(figure, axes)


def _checked(
    confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None
) -> tuple[dict[str, Floats], Bools]:
    series = {PROBE: confidence} if baseline is None else {PROBE: confidence, BASELINE: baseline}
    return {name: checked(values, correct)[0] for name, values in series.items()}, np.asarray(correct, bool)


def _colour(name: str) -> str:
    return _COLOURS.get(name, _OF_LOGPROBS)


def _finish(figure: Plot, labelled: Any) -> Plot:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = labelled.get_legend_handles_labels()
    style = {"frameon": False, "fontsize": 9, "columnspacing": 1, "handlelength": 1.5}
    figure.legend(handles, labels, loc="outside upper center", ncols=3 if len(labels) < 4 else 2, **style)
    return figure
