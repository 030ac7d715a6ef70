"""The report: one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from i2_hf.files import write_text
from i2_hf.metrics.summary import Outcomes
from i2_hf.report import wording
from i2_hf.report.plots import plot_confidence, plot_reliability, plot_risk_coverage

_MISTAKES = 20


class Row(NamedTuple):
    question: str
    answer: str
    references: Sequence[str]


def write_report(
    path: Path,
    results: dict[str, Any],
    outcomes: Outcomes,
    rows: Sequence[Row],
    config: dict[str, Any],
    data_names: Sequence[str],
) -> None:
    def image(plot: Any) -> str:
        svg = plot(outcomes.confidence, outcomes.correct, outcomes.baseline_confidence).encode("svg")
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()

    wrong = [row for row in np.argsort(-outcomes.logit, kind="stable") if not outcomes.correct[row]]
    templates = Environment(loader=PackageLoader("i2_hf.report"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(
        wording=wording,
        results=results,
        model=wording.model_name(config),
        abstention=config["abstention"],
        data=", ".join(data_names),
        reliability=image(plot_reliability),
        risk_coverage=image(plot_risk_coverage),
        boxes=image(plot_confidence),
        mistakes=[(outcomes.confidence[row], rows[row]) for row in wrong[:_MISTAKES]],
    )
    write_text(path, page)
