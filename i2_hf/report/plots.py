"""Each plot takes the probe's confidences, the labels, and optionally a baseline's confidences."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from i2_hf.metrics.scores import HIGH_CONFIDENCE, Bins, checked, reliability, risk_coverage
from i2_hf.report.wording import BASELINE, PROBE

_COLOURS = {PROBE: "#0b62a4", BASELINE: "#d9822b"}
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
    """The share of right answers in each bin of confidence, above the bins' sizes."""
    series = _series(confidence, baseline)
    return draw_reliability({name: reliability(values, correct) for name, values in series.items()})


def draw_reliability(series: Mapping[str, Bins]) -> Plot:
    figure = Plot(_SIZE, layout="constrained")
    curve, histogram = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    curve.plot([0, 1], [0, 1], label="Calibrated", **_GUIDE)
    for number, (name, bins) in enumerate(series.items()):
        count, colour = np.array(bins.rows), _COLOURS[name]
        x, y = (np.array(values)[count > 0] for values in (bins.confidence, bins.accuracy))
        curve.plot(x, y, color=colour, label=name, linewidth=1.5)
        # A dot's area follows its bin's size, so that a bin of two rows does not catch the eye.
        area = 6 + 250 * count[count > 0] / count.sum()
        curve.scatter(x, y, s=area, color=colour, zorder=3, clip_on=False)
        width = 0.9 / len(count) / len(series)
        left = (np.arange(len(count)) + 0.05) / len(count) + number * width
        histogram.bar(left, count, width, align="edge", color=colour)
    curve.set(xlim=(0, 1), ylim=(0, 1), ylabel="Share of answers that are right")
    histogram.set(xlabel="Confidence", ylabel="Answers")
    return _finish(figure, curve)


def plot_risk_coverage(confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None = None) -> Plot:
    """The error rate among the answers shown, as the threshold falls and more are shown."""
    figure = Plot(_SIZE, layout="constrained")
    axes = figure.subplots()
    for name, values in _series(confidence, baseline).items():
        confidences, labels = checked(values, correct)
        axes.plot(*risk_coverage(confidences, labels), color=_COLOURS[name], label=name)
    axes.axhline(1 - labels.mean(), label="No abstention", **_GUIDE)
    axes.set(xlim=(0, 1), ylim=(-0.01, 1.01), xlabel="Coverage: answers shown")
    axes.set(ylabel="Risk: shown answers that are wrong")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(figure, axes)


def plot_confidence(confidence: ArrayLike, correct: ArrayLike, baseline: ArrayLike | None = None) -> Plot:
    """Box plots of the confidence of right and of wrong answers."""
    figure = Plot(_SIZE, layout="constrained")
    axes, series = figure.subplots(), _series(confidence, baseline)
    for number, (name, values) in enumerate(series.items()):
        confidences, labels = checked(values, correct)
        axes.boxplot(
            [confidences[labels], confidences[~labels]],
            positions=np.arange(2) + 0.36 * (number - (len(series) - 1) / 2),
            widths=0.3,
            patch_artist=True,
            label=name,
            boxprops={"facecolor": _COLOURS[name], "edgecolor": _COLOURS[name]},
            medianprops={"color": "white", "linewidth": 2},
            flierprops={"markersize": 3, "markeredgecolor": _COLOURS[name], "alpha": 0.5},
        )
    axes.axhline(HIGH_CONFIDENCE, **_GUIDE)
    axes.set_xticks([0, 1], [f"Right ({labels.sum():,})", f"Wrong ({(~labels).sum():,})"])
    axes.set(xlim=(-0.5, 1.5), ylim=(-0.02, 1.02), ylabel="Confidence")
    return _finish(figure, axes)


def _series(confidence: ArrayLike, baseline: ArrayLike | None) -> dict[str, ArrayLike]:
    return {PROBE: confidence} if baseline is None else {PROBE: confidence, BASELINE: baseline}


def _finish(figure: Plot, labelled: Any) -> Plot:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = labelled.get_legend_handles_labels()
    style = {"frameon": False, "fontsize": 9, "columnspacing": 1, "handlelength": 1.5}
    figure.legend(handles, labels, loc="outside upper center", ncols=3, **style)
    return figure
