"""The report: one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from i2_hf.claims.fields import Field
from i2_hf.claims.tool_calls import ToolCall
from i2_hf.metrics.result_types import Results, SentenceResults
from i2_hf.metrics.scores import Bools
from i2_hf.metrics.summary import Outcomes
from i2_hf.report import formatting
from i2_hf.report.verdict import verdict
from i2_hf.runtime.files import write_text

if TYPE_CHECKING:
    from i2_hf.probe.configuration import InternalInspectorConfig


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
    tool_calls: Sequence[ToolCall] = ()
    fields: Sequence[Field] = ()

    @property
    def flagged(self) -> bool:
        return any(part.flagged for parts in (self.sentences, self.tool_calls, self.fields) for part in parts)


def write_report(
    path: Path,
    results: Results,
    answers: Outcomes,
    sentences: Outcomes | None,
    rows: Sequence[Listed],
    config: "InternalInspectorConfig",
    data_names: Sequence[str],
) -> None:
    flagged = _flagged(answers, rows, config)
    part = "claim" if any(row.tool_calls or row.fields for row in rows) else "sentence"
    if sentences is not None and sentences.abstained is not None:
        opening = verdict(results["sentences"], sentences, sentences.abstained, f"{part}s")
    else:
        opening = verdict(results, answers, flagged, "answers")
    plots = {} if sentences is None else {"sentences": _plots(results["sentences"], sentences, "sentences")}
    plots["answers"] = _plots(results, answers, "answers")
    by = results.get("by")

    templates = Environment(loader=PackageLoader("i2_hf.report"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html").render(
        results=results,
        verdict=opening,
        config=config,
        part=part,
        model=formatting.model_name(config.base_model_name_or_path),
        meaning=config.training and formatting.meaning(config),
        data=", ".join(data_names),
        levels=list(zip(plots, formatting.sections(results, config.abstention), plots.values(), strict=True)),
        breakdown=by and formatting.breakdown(by["column"], by["groups"], results),
        examples=_examples(answers, flagged),
        answers=answers,
        rows=rows,
    )
    write_text(path, page)


def _flagged(answers: Outcomes, rows: Sequence[Listed], config: "InternalInspectorConfig") -> Bools:
    if answers.abstained is not None:
        return answers.abstained
    if not config.scores_whole_answers:
        return np.array([row.flagged for row in rows])
    return answers.confidence < 0.5


def _examples(answers: Outcomes, flagged: Bools) -> dict[str, list[int]]:
    """The numbers of the answers of each kind, in the order that they are shown."""
    order = np.argsort(-answers.logit, kind="stable").tolist()
    return {
        "missed": [n for n in order if not answers.correct[n] and not flagged[n]],
        "alarms": [n for n in reversed(order) if answers.correct[n] and flagged[n]],
        "caught": np.random.default_rng(0).permutation(np.flatnonzero(~answers.correct & flagged)).tolist(),
    }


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
