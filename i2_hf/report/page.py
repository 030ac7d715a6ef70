"""The report: one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from i2_hf.metrics.result_types import Results, SentenceResults
from i2_hf.metrics.summary import Outcomes
from i2_hf.report import formatting
from i2_hf.runtime.files import write_text

if TYPE_CHECKING:
    from i2_hf.probe.configuration import InternalInspectorConfig

_MISTAKES, _SHADED = 20, 5


class Shaded(NamedTuple):
    """A sentence, by its offsets."""

    start: int
    end: int
    confidence: float
    flagged: bool
    bad: bool  # by its label


class Listed(NamedTuple):
    """An answer that the report may show."""

    question: str
    passages: str | None
    answer: str
    references: Sequence[str]
    sentences: Sequence[Shaded]


def write_report(
    path: Path,
    results: Results,
    answers: Outcomes,
    sentences: Outcomes | None,
    rows: Sequence[Listed],
    config: "InternalInspectorConfig",
    data_names: Sequence[str],
) -> None:
    def listed(numbers: Iterable[int]) -> list[tuple[float, bool, Listed]]:
        return [(answers.confidence[n], answers.correct[n], rows[n]) for n in numbers]

    order = np.argsort(-answers.logit, kind="stable")
    right, wrong = order[answers.correct[order]], order[~answers.correct[order]]
    drawn = np.random.default_rng(0).permutation(wrong[_SHADED:])[:_SHADED]
    shaded = [
        ("Some bad answers", "Drawn at random from those that are not listed below.", listed(drawn)),
        ("The most confident mistakes", "Bad answers that the probe doubted least.", listed(wrong[:_SHADED])),
        ("The strongest false alarms", "Good answers that it doubted most.", listed(right[::-1][:_SHADED])),
    ]
    plots = {} if sentences is None else {"sentences": _plots(results["sentences"], sentences, "sentences")}
    plots["answers"] = _plots(results, answers, "answers")
    by = results.get("by")

    templates = Environment(loader=PackageLoader("i2_hf.report"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(
        results=results,
        model=formatting.model_name(config.base_model_name_or_path),
        meaning=config.training and formatting.meaning(config.training, config.sentences),
        data=", ".join(data_names),
        levels=list(zip(plots, formatting.sections(results, config.abstention), plots.values(), strict=True)),
        breakdown=by and formatting.breakdown(by["column"], by["groups"], results),
        shaded=shaded if config.sentences else [],
        mistakes=listed(wrong[:_MISTAKES]),
    )
    write_text(path, page)


def _plots(results: Results | SentenceResults, outcomes: Outcomes, unit: str) -> list[str]:
    """The three plots, each as an address that holds its picture."""
    from i2_hf.report.plots import draw_boxes, draw_reliability, draw_risk_coverage

    rivals = {formatting.RIVALS[name]: outcomes.rivals[name] for name in formatting.best_rivals(results)}
    ranks = {name: rival.rank for name, rival in rivals.items()}
    confidences = {name: rival.confidence for name, rival in rivals.items() if rival.confidence is not None}
    plots = [
        draw_reliability(formatting.reliabilities(results), unit),
        draw_risk_coverage({formatting.PROBE: outcomes.logit} | ranks, outcomes.correct, unit),
        draw_boxes({formatting.PROBE: outcomes.confidence} | confidences, outcomes.correct),
    ]
    return ["data:image/svg+xml;base64," + base64.b64encode(plot.encode("svg")).decode() for plot in plots]
