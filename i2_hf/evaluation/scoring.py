"""Answers as rows for a file that people read."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace

from i2_hf.claims.kinds import KINDS
from i2_hf.collection.answering import check_answer_column
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.checked import checked_answers
from i2_hf.collection.collector import Collector
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example, Row
from i2_hf.data.loading import Data, Skipped, report_skipped
from i2_hf.errors import ContextError, DataWarning, TruncationWarning
from i2_hf.inference.answering import Answerer
from i2_hf.inference.outputs import answer_fields, confidence_fields
from i2_hf.labeling.base import Response
from i2_hf.labeling.sources import label_responses
from i2_hf.probe.caveats import Caveat, Voids

_ALWAYS = ("prediction", "confidence", "logprob", "abstained")
_ADDED = (
    *_ALWAYS,
    *("correct", "truncated", "target", "certified", "warnings", "warning_codes", "skipped", "best_of"),
    *(kind.field for kind in KINDS.values()),
)


def graded_rows(splits: Mapping[str, StateDataset]) -> list[Row]:
    """What `fit` labelled, for checking the grader by eye."""
    return [
        {
            "question": row.example.question,
            "prediction": row.text,
            "correct": row.correct,
            "references": row.example.references,
            "truncated": not row.completion.stopped,
            "split": split,
            "label": row.probability,
            "label_source": row.label and row.label.source,
            "temperature": row.temperature,
        }
        for split, dataset in splits.items()
        for row in dataset.rows
        if not row.made_up
    ]


def scored_rows(collector: Collector, data: Data, samples: int = 0) -> tuple[list[Row], list[str]]:
    """Each input row in order with its results, skipped ones too; and the order of the columns."""
    check_answer_column(collector.model, data)
    given = list(dict.fromkeys(name for row in data.rows for name in row.row))
    names = {name: _free_name(name, given) for name in _ADDED}
    try:
        results = list(_results(collector, data, samples)) if data.examples else []
    except ContextError:  # It comes before any work, so only such data is tokenized twice.
        data = _without_long_rows(collector, data)
        results = list(_results(collector, data, samples)) if data.examples else []
    rows, in_order = [], iter(results)
    for source in data.rows:
        added = _unscored(collector, source.reason) if isinstance(source, Skipped) else next(in_order)
        rows.append(source.row | {names[name]: added[name] for name in _ADDED if name in added})

    used = {name: ours for name, ours in names.items() if any(ours in row for row in rows)}
    if renamed := [f"{name!r} is {ours!r}" for name, ours in used.items() if name != ours]:
        warnings.warn(
            f"Your own columns are kept, so the new {', '.join(renamed)}.", DataWarning, stacklevel=2
        )
    return rows, [*given, *used.values()]


def _results(collector: Collector, data: Data, samples: int) -> Iterator[Row]:
    model = collector.model
    examples = data.for_tasks(list(model.config.prompts or ())).examples
    if model.checker and all(example.response is not None for example in examples):
        answers = checked_answers(model, collector.cache, examples)
    else:
        backend = CachedBackend(collector.writer_cache, model.reader, "Answering")
        answers = Answerer(collector.builder, backend, model.assessor).answer(examples, samples)
    if cut := sum(answer.truncated for answer in answers):
        message = (
            f"{cut:,} of {len(answers):,} answers were cut off by the length limit; see --max-new-tokens."
        )
        warnings.warn(message, TruncationWarning, stacklevel=2)

    responses = []
    for example, answer in zip(examples, answers, strict=True):
        chosen = example.response is None and collector.builder.chooses(example.task)
        calls = example.tool_calls or tuple(call.written for call in answer.tool_calls)
        responses.append(Response(replace(example, tool_calls=calls), answer.text, chosen=chosen))
    labels = label_responses(collector.labeler, responses, collector.cache.root, str(model.device))
    for example, answer, label in zip((one.example for one in responses), answers, labels, strict=True):
        added = {"prediction": answer.text or example.reply or "", **answer_fields(answer)}
        added |= {"correct": label.probability >= 0.5} if label else {}
        yield added | ({"best_of": samples + 1} if samples and example.response is None else {})


def _without_long_rows(collector: Collector, data: Data) -> Data:
    """The rows that do not fit the model's context are skipped."""
    rows = data.for_tasks(list(collector.model.config.prompts or ())).rows
    skipped = []
    for index, row in enumerate(rows):
        try:
            if isinstance(row, Example):
                collector.builder.request(row)
        except ContextError as error:
            reason = str(error).removeprefix(f"{row.origin}: ").rstrip(".")
            rows[index] = Skipped(row.origin, reason, row.row)
            skipped.append(str(rows[index]))
    report_skipped(skipped)
    return replace(data, rows=rows)


def _unscored(collector: Collector, reason: str) -> Row:
    caveat = Caveat(f"There is no confidence, as this row was skipped: {reason}.", "skipped", Voids.PARTS)
    answer = collector.model.assessor.unscored("", caveat)
    return dict.fromkeys(_ALWAYS) | confidence_fields(answer) | {"skipped": reason}


def _free_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name = f"i2_{name}"
    return name
