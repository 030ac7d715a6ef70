"""Use a trained probe on a data source: score each row, or measure the confidence's quality."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from i2_hf.collection.collector import Collector, Decoding, labelled
from i2_hf.collection.dataset import StateDataset, identities
from i2_hf.data.columns import squash
from i2_hf.data.example import Row
from i2_hf.data.loading import FOR_TESTING, Data, load_data
from i2_hf.data.sources import as_sources
from i2_hf.errors import CalibrationWarning, DataError, DataWarning, DriftWarning
from i2_hf.labeling.base import Labeler
from i2_hf.labeling.graders import is_built_in
from i2_hf.labeling.sources import GraderChoice, find_labeler, usable_rows
from i2_hf.metrics.result_types import Results
from i2_hf.metrics.summary import summarize_groups
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.drift import UNFAMILIAR
from i2_hf.probe.familiarity import looks_unfamiliar
from i2_hf.probe.scorer import Confidences
from i2_hf.report.page import Listed, Shaded, write_report
from i2_hf.runtime import processes
from i2_hf.storage.protection import check_file
from i2_hf.training.results import outcomes_of, results_of, sentence_outcomes


def evaluate_probe(
    model: InternalInspectorForCausalLM,
    data: Any,
    *,
    grader: GraderChoice | None = None,
    by: str | None = None,
    report: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    samples: int | None = None,
    **reading: Any,
) -> Results:
    """How good the probe's confidence is on `data`, beside the scores that need no states.

    `data` is anything that `collect_states` takes, or one of the splits that it returns. `by`
    adds the figures for each value of a column, and `report` names an HTML page to write. The
    grader is the one the probe was trained with, unless given. With a `temperature`, the figures
    are of sampled answers alone. `results["rivals"]` has each rival's figures, and
    `results["sentences"]` those of the sentences, where they have labels.

    Example:
        results = evaluate_probe(model, "test.csv", report="report.html")
        print(results["auroc"], results["ece"])
    """
    if report is not None:
        grader = find_labeler(grader) if grader else None  # Its file is an input, once it is imported.
        models = [model.name_or_path, model.config.name_or_path, model.config.base_model_name_or_path]
        report = check_file(Path(report), as_sources(data), [*models, model.language_model.name_or_path])
    if not isinstance(data, StateDataset):
        data = load_data(data, FOR_TESTING, **reading)
        grader = labeler_for(model, data, grader)
        data = usable_rows(grader, data)
        group_values([example.row for example in data.examples], by)
    rows = answer_rows(model, data, grader, cache_dir, max_new_tokens, Decoding.of(temperature, samples, 0))
    if temperature or samples:
        rows = rows.where(lambda row: row.temperature or row.example.response is not None)
    rows = replace(rows, rows=labelled(rows.rows))
    scored, drift = model.scorer.score(rows.features()), model.drift
    drift.warn(drift.check_probe())
    drift.warn(message for example in rows.examples for message in drift.check_example(example))
    drift.warn(drift.check_answer(max(len(row.completion.content) for row in rows.rows)))
    if unfamiliar := looks_unfamiliar(scored.novelty[~scored.empty].tolist()):
        warnings.warn(UNFAMILIAR, DriftWarning, stacklevel=2)
    fitted = model.seen_rows.fitted & identities(rows)
    if seen := sum(row.example.identity in fitted for row in rows.rows):
        warnings.warn(
            f"{seen:,} of these {len(rows):,} rows trained or calibrated the probe, so its figures "
            "are too good. Evaluate it on other questions.",
            CalibrationWarning,
            stacklevel=2,
        )

    answers, sentences = outcomes_of(model, scored, rows), sentence_outcomes(scored, rows)
    results = results_of(answers, sentences, rows)
    results["truncated"] = sum(not row.completion.stopped for row in rows.rows)
    results["seen_in_training"], results["unfamiliar"] = seen, unfamiliar
    if by is not None:
        values = group_values([row.example.row for row in rows.rows], by)
        results["by"] = {"column": by, "groups": summarize_groups(answers, values)}
    if report is not None and processes.is_main():
        listed = list(_listed(rows, scored))
        write_report(Path(report), results, answers, sentences, listed, model.config, rows.provenance.data)
    return results


def _listed(rows: StateDataset, scored: Confidences) -> Iterator[Listed]:
    for number, row in enumerate(rows.rows):
        example, shaded = row.example, []
        if scored.sentences:
            own, offsets = scored.sentences[number], row.completion.offsets(row.text)
            labels = (row.label and row.label.sentences) or [None] * len(offsets)
            for span, confidence, flagged, label in zip(
                offsets, own.confidence, own.flagged, labels, strict=True
            ):
                shaded.append(Shaded(*span, confidence, flagged, bad=label is not None and label < 0.5))
        yield Listed(example.question, example.context, row.text, example.references, shaded)


def answer_rows(
    model: InternalInspectorForCausalLM,
    data: Data | StateDataset,
    grader: GraderChoice | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    decoding: Decoding | None = None,
) -> StateDataset:
    """Answer and label with the probe's own tasks, prompts and grader."""
    if isinstance(data, StateDataset):
        return data.reading(model.reader.spec)
    data = data.for_tasks(list(model.config.prompts or ()))
    return Collector(model, labeler_for(model, data, grader), cache_dir, max_new_tokens, decoding).collect(
        data
    )


def labeler_for(model: InternalInspectorForCausalLM, data: Data, grader: GraderChoice | None) -> Labeler:
    """The user's choice, or else the probe's own grader, if that is built in."""
    training = model.config.training
    if grader is None and training and not is_built_in(training["grader"]):
        # A downloaded probe's config must not decide which code is imported, or which address is called.
        compared = (
            "references" in training.get("labels", ["references"]) and training["grader"] != "agreement"
        )
        if compared and any(e.references and e.mark is None for e in data.examples):
            warnings.warn(
                f"The probe was trained with the grader {training['grader']!r}; grading with 'auto' here. "
                "Pass --grader to use the same one.",
                DataWarning,
                stacklevel=3,
            )
        grader = "auto"
    return find_labeler(grader or (training["grader"] if training else "auto"))


def group_values(rows: Sequence[Row], column: str | None) -> list[str]:
    """Each row's value in `column`, as text."""
    if column is None:
        return []
    names = list(dict.fromkeys(name for row in rows for name in row))
    found = [column] if column in names else [n for n in names if squash(n) == squash(column)]
    if not found:
        raise DataError(f"There is no column {column!r} to group by. The columns are: {names}.")
    return ["" if row.get(found[0]) is None else str(row[found[0]]) for row in rows]
