"""`score` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from i2_hf import processes
from i2_hf.cli.options import (
    AnsweringOptions,
    AsJson,
    DataOptions,
    ModelOptions,
    Overwrite,
    Probe,
    check_output,
    grouped,
)
from i2_hf.cli.printing import note, print_results
from i2_hf.data.loading import FOR_TESTING
from i2_hf.data.writing import check_format, write_rows
from i2_hf.training.evaluation import evaluate_probe, group_values, score_rows
from i2_hf.training.records import scored_rows


@grouped
def score(
    *,
    probe: Probe,
    out: Annotated[Path, Option(help="The .jsonl or .csv file to write.")],
    data: DataOptions,
    overwrite: Overwrite = False,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Write each input row with its answer and confidence. Logged answers are scored as they are."""
    check_format(out)
    rows = data.load(FOR_TESTING)
    check_output(out, overwrite, folder=False)
    settings = answering.settings()

    records, columns = scored_rows(rows, score_rows(loading.load_probe(probe), rows, **settings))
    if processes.is_main():
        write_rows(out, records, columns)
        note(f"Wrote {len(records):,} rows to {out}.")


@grouped
def evaluate(
    *,
    probe: Probe,
    data: DataOptions,
    by: Annotated[str | None, Option(help="Add figures for each value of this column.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML page with plots.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Measure a probe on labelled data, beside the language model's own probability."""
    rows = data.load(FOR_TESTING).gradable()
    group_values([example.row for example in rows.examples], by)
    if report:
        check_output(report, overwrite, folder=False)
    settings = answering.settings()

    model = loading.load_probe(probe)
    results = evaluate_probe(model, rows, by=by, report=report, **settings)
    if as_json:
        print(json.dumps(results))
    else:
        print_results(results, model.config.abstention)
    if report and processes.is_main():
        note(f"Wrote the report to {report}.")
