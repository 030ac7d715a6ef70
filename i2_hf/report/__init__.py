"""Plots, the HTML report and the model card, from results alone.

The plots take confidences and labels, and return Matplotlib figures.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from i2_hf.report.plots import plot_confidence, plot_reliability, plot_risk_coverage

__all__ = ["plot_confidence", "plot_reliability", "plot_risk_coverage"]


def __getattr__(name: str) -> Any:
    # Imported on first use: saving and loading a probe use this package too, but no Matplotlib.
    if name not in __all__:
        raise AttributeError(f"module 'i2_hf.report' has no attribute {name!r}")
    from i2_hf.report import plots

    return getattr(plots, name)
