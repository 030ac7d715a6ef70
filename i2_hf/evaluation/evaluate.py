"""Use a trained probe on a data source: score each row, or measure the confidence's quality."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from i2_hf.claims.claim import SENTENCE
from i2_hf.collection.answering import answer_rows, labeler_for, with_confidence
from i2_hf.collection.collector import Decoding, labelled
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.columns import squash
from i2_hf.data.example import Row
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.data.sources import as_sources
from i2_hf.errors import CalibrationWarning, DataError
from i2_hf.inference.outputs import Answer
from i2_hf.labeling.sources import GraderChoice, find_labeler, usable_rows
from i2_hf.metrics.result_types import Results
from i2_hf.metrics.summary import summarize_groups
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.familiarity import looks_unfamiliar
from i2_hf.probe.scorer import EMPTY_SCORE, Confidences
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
    `results["sentences"]` those of the sentences, where they have labels. Rows that fitted the probe,
    and answers that get no confidence, are left out.

    Example:
        results = evaluate_probe(model, "test.csv", report="report.html")
        print(results["auroc"], results["ece"])
    """
    if report is not None:
        grader = find_labeler(grader) if grader else None  # Its file is an input, once it is imported.
        models = [model.name_or_path, model.config.name_or_path, model.config.base_model_name_or_path]
        report = check_file(Path(report), as_sources(data), [*models, model.probed_model.name_or_path])
    if not isinstance(data, StateDataset):
        data = load_data(data, FOR_TESTING, **reading)
        grader = labeler_for(model, data, grader)
        data = usable_rows(grader, data)
        group_values([example.row for example in data.examples], by)
    fitted = model.seen_rows.fitted
    unseen = [index for index, example in enumerate(data.examples) if example.identity not in fitted]
    if seen := len(data.examples) - len(unseen):
        message = f"{seen:,} of these {len(data.examples):,} rows trained or calibrated the probe"
        if not unseen:
            raise DataError(f"{message}, so its figures would be too good. Evaluate it on other questions.")
        warnings.warn(f"{message}, and are left out.", CalibrationWarning, stacklevel=2)
    decoding = Decoding.of(temperature, samples, 0)
    rows = answer_rows(model, data.select(unseen), grader, cache_dir, max_new_tokens, decoding)
    if decoding.samples:
        rows = rows.where(lambda row: row.temperature or row.example.response is not None)
    rows = replace(rows, rows=labelled(rows.rows))
    scored, found = _assess(model, rows)
    kept = with_confidence([answer.warnings[0] if answer.confidence is None else None for answer in found])
    if len(kept) < len(rows):
        rows = rows.select(kept)
        scored, found = _assess(model, rows)
    model.assessor.warn(found)

    answers, sentences = outcomes_of(model, scored, rows), sentence_outcomes(scored, rows)
    results = results_of(answers, sentences, rows)
    results["truncated"] = sum(answer.truncated for answer in found)
    results["seen_in_training"] = seen
    results["unfamiliar"] = looks_unfamiliar([answer.novelty for answer in found])
    if by is not None:
        values = group_values([row.example.row for row in rows.rows], by)
        results["by"] = {"column": by, "groups": summarize_groups(answers, values)}
    if report is not None and processes.is_main():
        listed = list(_listed(rows, found))
        write_report(Path(report), results, answers, sentences, listed, model.config, rows.provenance.data)
    return results


def _assess(model: InternalInspectorForCausalLM, rows: StateDataset) -> tuple[Confidences, list[Answer]]:
    """The answers as a user gets them, and their scores with those confidences."""
    scored, assessor = model.scorer.score(rows.pooled()), model.assessor
    answers = [
        assessor.answer(
            replace(row.example, temperature=row.temperature), row.text, row.completion, scored, number
        )
        for number, row in enumerate(rows.rows)
    ]
    confidence = np.array([answer.confidence or 0.0 for answer in answers])
    abstained = None if scored.abstained is None else np.array([answer.abstained for answer in answers])
    logit = np.where(confidence < scored.confidence, EMPTY_SCORE, scored.logit)
    return replace(scored, logit=logit, confidence=confidence, abstained=abstained), answers


def _listed(rows: StateDataset, answers: Sequence[Answer]) -> Iterator[Listed]:
    for row, answer in zip(rows.rows, answers, strict=True):
        claims, example = row.completion.parts, row.example
        labelled = zip(claims, (row.label and row.label.sentences) or [1.0] * len(claims), strict=True)
        labels = [label for claim, label in labelled if claim.kind == SENTENCE]
        shaded = [
            Shaded(sentence.start, sentence.end, sentence.confidence, sentence.flagged, bad=label < 0.5)
            for sentence, label in zip(answer.sentences or [], labels, strict=True)
        ]
        yield Listed(
            example.question,
            example.context,
            row.text,
            example.references,
            shaded,
            answer.tool_calls,
            answer.fields,
        )


def group_values(rows: Sequence[Row], column: str | None) -> list[str]:
    """Each row's value in `column`, as text."""
    if column is None:
        return []
    names = list(dict.fromkeys(name for row in rows for name in row))
    found = [column] if column in names else [n for n in names if squash(n) == squash(column)]
    if not found:
        raise DataError(f"There is no column {column!r} to group by. The columns are: {names}.")
    return ["" if row.get(found[0]) is None else str(row[found[0]]) for row in rows]
