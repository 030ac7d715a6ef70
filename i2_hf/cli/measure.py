"""`score` and `evaluate`."""

import json
from collections import deque
from itertools import chain, count
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from i2_hf.cli.engine import EngineOptions
from i2_hf.cli.options import (
    AnsweringOptions,
    AsJson,
    BestOf,
    DataOptions,
    ModelOptions,
    OtherModel,
    Overwrite,
    Probe,
    Samples,
    grouped,
)
from i2_hf.cli.outputs import reserve_file
from i2_hf.cli.printing import note, print_results
from i2_hf.data.loading import FOR_TESTING, iter_data
from i2_hf.data.writing import check_format, write_rows
from i2_hf.runtime import processes


@grouped
def score(
    *,
    command: Context,
    probe: Probe,
    out: Annotated[Path, Option(help="The .jsonl or .csv file to write.")],
    data: DataOptions,
    overwrite: Overwrite = False,
    answering: AnsweringOptions,
    loading: EngineOptions,
    model: OtherModel = None,
    samples: BestOf = 0,
) -> None:
    """Write each input row with its answer and confidence. Logged answers are scored as they are."""
    from i2_hf.collection.answering import labeler_for
    from i2_hf.collection.collector import Collector
    from i2_hf.evaluation.scoring import scored_rows

    check_format(out)
    chunks = iter_data(data.data, FOR_TESTING, **data.reading())
    first = next(chunks)
    labeler = answering.labeler
    out = reserve_file(command, out, overwrite, data.data, [probe, model])

    inspector = loading.load_probe(probe, model)
    labeler = labeler_for(inspector, first, labeler)
    collector = Collector(inspector, labeler, answering.cache_dir, answering.max_new_tokens)
    records, columns = scored_rows(collector, first, samples)
    later = (record for chunk in chunks for record in scored_rows(collector, chunk, samples)[0])
    counter = count()
    counted = (record for record, _ in zip(chain(records, later), counter, strict=False))
    if processes.is_main():
        write_rows(out, counted, columns)
        note(f"Wrote {next(counter):,} rows to {out}.")
    else:
        deque(counted, maxlen=0)  # It has its share of each chunk to compute.


@grouped
def evaluate(
    *,
    command: Context,
    probe: Probe,
    data: DataOptions,
    by: Annotated[str | None, Option(help="Add figures for each value of this column.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML page with plots.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    answering: AnsweringOptions,
    loading: ModelOptions,
    model: OtherModel = None,
    temperature: Annotated[
        float | None, Option(min=0, help="Measure answers sampled at this temperature.")
    ] = None,
    samples: Samples = None,
) -> None:
    """Measure a probe on labelled data, beside the scores that need no states."""
    from i2_hf.evaluation.evaluate import evaluate_probe, group_values

    rows = answering.usable(data.load(FOR_TESTING))
    group_values([example.row for example in rows.examples], by)
    if report:
        report = reserve_file(command, report, overwrite, data.data, [probe, model])

    inspector = loading.load_probe(probe, model)
    results = evaluate_probe(
        inspector,
        rows,
        by=by,
        report=report,
        temperature=temperature,
        samples=samples,
        **answering.settings(),
    )
    if as_json:
        print(json.dumps(results))
    else:
        print_results(results, inspector.config.abstention)
    if report and processes.is_main():
        note(f"Wrote the report to {report}.")
