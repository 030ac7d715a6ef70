"""Use a trained probe on a data source: score each row, or measure the confidence's quality."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from i2_hf import processes
from i2_hf.cautions import UNFAMILIAR
from i2_hf.data.columns import squash
from i2_hf.data.graders import Grader, GraderFunction, is_built_in
from i2_hf.data.loading import FOR_TESTING, Data, load_data
from i2_hf.metrics.summary import summarize, summarize_groups
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.familiarity import looks_unfamiliar
from i2_hf.probe.judging import Judgement, judge
from i2_hf.training.collection import Collector
from i2_hf.training.dataset import StateDataset, identities
from i2_hf.training.finishing import outcomes_of

GraderChoice = str | GraderFunction | Grader | None


@dataclass(frozen=True)
class Scored:
    answered: StateDataset
    judged: Judgement

    @property
    def unfamiliar(self) -> bool:
        return looks_unfamiliar(self.judged.novelty[~self.judged.empty].tolist())


def evaluate_probe(
    model: InternalInspectorForCausalLM,
    data: Any,
    *,
    grader: GraderChoice = None,
    by: str | None = None,
    report: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """How good the probe's confidence is on `data`, beside the model's own probability.

    `data` is anything that `collect_states` takes, or one of the splits that it returns. `by`
    adds the figures for each value of a column, and `report` names an HTML page to write. The
    grader is the one the probe was trained with, unless given.
    """
    if not isinstance(data, StateDataset):
        data = load_data(data, FOR_TESTING, **reading).gradable()
        group_values([example.row for example in data.examples], by)
    scored = score_rows(model, data, grader, cache_dir, max_new_tokens)
    rows = scored.answered
    fitted = model._seen.fitted & identities(rows)
    seen = sum(row.example.identity in fitted for row in rows.rows)
    if seen:
        warnings.warn(
            f"{seen:,} of these {len(rows):,} rows trained or calibrated the probe, so its figures "
            "are too good. Evaluate it on other questions.",
            stacklevel=2,
        )

    outcomes = outcomes_of(model, scored.judged, rows)
    results = summarize(outcomes) | {
        "truncated": sum(not row.completion.stopped for row in rows.rows),
        "seen_in_training": seen,
        "unfamiliar": scored.unfamiliar,
    }
    if by is not None:
        values = group_values([row.example.row for row in rows.rows], by)
        results["by"] = {"column": by, "groups": summarize_groups(outcomes, values)}
    if report is not None and processes.is_main():
        from i2_hf.report.page import Row, write_report

        listed = [Row(r.example.question, r.text, r.example.references) for r in rows.rows]
        write_report(Path(report), results, outcomes, listed, model.config.to_dict(), rows.provenance.data)
    return results


def score_rows(
    model: InternalInspectorForCausalLM,
    data: Data | StateDataset,
    grader: GraderChoice,
    cache_dir: str | os.PathLike[str] | None,
    max_new_tokens: int | None,
) -> Scored:
    model._cautions.untrained()
    rows = answer_rows(model, data, grader, cache_dir, max_new_tokens)
    model._cautions.examples(rows.examples)
    scored = Scored(rows, judge(model.probe, model.config, rows.batches()))
    if scored.unfamiliar:
        warnings.warn(UNFAMILIAR, stacklevel=3)
    return scored


def answer_rows(
    model: InternalInspectorForCausalLM,
    data: Data | StateDataset,
    grader: GraderChoice,
    cache_dir: str | os.PathLike[str] | None,
    max_new_tokens: int | None,
) -> StateDataset:
    """Answer and grade with the probe's own tasks, prompts and grader."""
    if isinstance(data, StateDataset):
        return data.reading(model._reader.spec)
    data = data.for_tasks(list(model.config.prompts or ()))
    return collector_for(model, data, grader, cache_dir, max_new_tokens).collect(data)


def collector_for(
    model: InternalInspectorForCausalLM,
    data: Data,
    grader: GraderChoice,
    cache_dir: str | os.PathLike[str] | None,
    max_new_tokens: int | None,
) -> Collector:
    if grader is None:
        grader = (model.config.training or {}).get("grader", "auto")
        if not is_built_in(str(grader)):
            # A downloaded probe's config must not decide which code is imported.
            if any(e.references and e.mark is None for e in data.examples):
                warnings.warn(
                    f"The probe was trained with the grader {grader!r}; grading with 'auto' here. "
                    "Pass --grader to use the same one.",
                    stacklevel=3,
                )
            grader = "auto"
    return Collector(model, grader, cache_dir, max_new_tokens)


def group_values(rows: Sequence[dict[str, Any]], column: str | None) -> list[str]:
    """Each row's value in `column`, as text."""
    if column is None:
        return []
    names = list(dict.fromkeys(name for row in rows for name in row))
    found = [column] if column in names else [n for n in names if squash(n) == squash(column)]
    if not found:
        raise ValueError(f"There is no column {column!r} to group by. The columns are: {names}.")
    return ["" if row.get(found[0]) is None else str(row[found[0]]) for row in rows]
