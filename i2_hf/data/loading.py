"""The one way in: any data, for any command, -> examples."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from i2_hf.data.columns import Columns, is_known, squash
from i2_hf.data.example import EXTRACTIVE, SHORT_ANSWER, TASKS, YES_NO, Example
from i2_hf.data.readers.streams import MAX_NESTING, MAX_ROW_CHARACTERS, row_too_long, too_deep
from i2_hf.data.readers.table import Record
from i2_hf.data.schema import Schema, Skip, column_names
from i2_hf.data.sources import as_sources, read_source, source_name

# Which split to read of a source that has several.
FOR_TRAINING = ("train", "validation", "test")
FOR_CALIBRATION = ("validation", "train", "test")
FOR_TESTING = ("test", "validation", "train")


@dataclass(frozen=True)
class Skipped:
    origin: str
    reason: str
    row: dict[str, Any]


@dataclass
class Data:
    """What was read, in order."""

    rows: list[Example | Skipped] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    columns: list[Columns] = field(default_factory=list)

    @property
    def examples(self) -> list[Example]:
        return [row for row in self.rows if isinstance(row, Example)]

    def select(self, indices: Iterable[int]) -> "Data":
        examples = self.examples
        return replace(self, rows=[examples[index] for index in indices])

    def for_tasks(self, trained: Sequence[str]) -> "Data":
        """Give the rows whose task is a guess the task that a probe was trained on."""
        rows = [_with_trained_task(r, trained) if isinstance(r, Example) else r for r in self.rows]
        return replace(self, rows=rows)

    def gradable(self) -> "Data":
        """Only the rows that have a reference or a mark."""
        if not any(example.gradable for example in self.examples):
            columns = self.columns[0]
            if "response" in columns.roles or "messages" in columns.roles:
                problem = "no row has a mark, or a reference answer (see also --answer-column)"
                raise columns.error(problem, "mark")
            raise columns.error("no row has a reference answer", "answer")
        _report([(e.origin, "it has no reference or mark") for e in self.examples if not e.gradable])
        return replace(self, rows=[e for e in self.examples if e.gradable])


def load_data(
    data: Any,
    splits: Sequence[str],
    *,
    limit: int | None = None,
    task: str | None = None,
    columns: Mapping[str, str] | None = None,
    split: str | None = None,
    dataset_config: str | None = None,
) -> Data:
    """Read one source or a list of them. `limit` holds for each source."""
    if isinstance(data, Data):
        return data
    if task is not None and task not in TASKS:
        raise ValueError(f"Unknown task {task!r}. The tasks are: {', '.join(TASKS)}.")
    if limit is not None and limit < 1:
        raise ValueError(f"The limit must be at least 1, got {limit}.")
    named = dict(columns or {})

    def is_column(name: str) -> bool:
        return is_known(name) or squash(name) in map(squash, named.values())

    loaded = Data()
    for source in as_sources(data):
        stream = read_source(source, is_column, [split] if split else splits, dataset_config, limit)
        records = [_within_limits(record) for record in islice(stream, limit)]
        name = source_name(source)
        if not records:
            raise ValueError(f"{name} holds no rows.")
        schema = Schema(records, Columns(column_names(records), named, name), task)
        rows = list(_read(schema, records))
        if isinstance(first := rows[0], Skipped) and all(isinstance(r, Skipped) for r in rows):
            raise ValueError(f"No row of {name} can be used. {first.origin}: {first.reason}.")
        loaded.rows += rows
        loaded.names.append(name)
        loaded.columns.append(schema.columns)
    _report([(row.origin, row.reason) for row in loaded.rows if isinstance(row, Skipped)])
    return loaded


def _with_trained_task(example: Example, trained: Sequence[str]) -> Example:
    if not example.task_is_guessed or (example.task in trained and example.references):
        return example
    fitting = [EXTRACTIVE, SHORT_ANSWER] if example.context else [SHORT_ANSWER]
    if not example.references:
        fitting.append(YES_NO)
    return replace(example, task=next((task for task in fitting if task in trained), example.task))


def as_examples(questions: Any, trained: Sequence[str]) -> list[Example]:
    """One question or several, as `.answer()` takes them, for a probe of the `trained` tasks."""
    questions = [questions] if isinstance(questions, str | Mapping) else list(questions)
    if questions and all(isinstance(turn, Mapping) and "role" in turn for turn in questions):
        questions = [questions]
    return [_as_example(q, f"Question {n}", trained) for n, q in enumerate(questions, 1)]


def _as_example(question: Any, origin: str, trained: Sequence[str]) -> Example:
    """A string, a list of chat messages, or a mapping with `question` and `context` or `choices`."""
    if isinstance(question, str):
        question = {"question": question}
    elif isinstance(question, list | tuple):
        question = {"messages": list(question)}
    elif not isinstance(question, Mapping):
        raise ValueError(
            "A question is a string, a list of chat messages, or a mapping with a `question`; "
            f"got {type(question).__name__}."
        )
    asked = {k: v for k, v in question.items() if k in ("question", "messages", "context", "choices")}
    if not asked.keys() & {"question", "messages"}:
        raise ValueError(f"Expected a `question` key, found {list(question)}.")
    record = Record(origin, asked)
    try:
        schema = Schema([record], Columns(list(asked), {}, record.origin), None)
        [example] = schema.examples(record)
    except Skip as reason:
        raise ValueError(f"{origin} cannot be asked: {reason}.") from None
    return _with_trained_task(example, trained)


def _read(schema: Schema, records: list[Record]) -> Iterator[Example | Skipped]:
    for record in records:
        try:
            yield from schema.examples(record)
        except Skip as reason:
            yield Skipped(record.origin, str(reason), record.values)


def _within_limits(record: Record) -> Record:
    level: list[Any] = [record.values]
    size = 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(value) for value in level if isinstance(value, str))
        if size > MAX_ROW_CHARACTERS:
            raise row_too_long(record.origin)
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return record
    raise too_deep(record.origin)


def _report(skipped: list[tuple[str, str]]) -> None:
    if skipped:
        named = "; ".join(f"{origin} ({reason})" for origin, reason in skipped[:3])
        more = f"; and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        rows = "row" if len(skipped) == 1 else "rows"
        warnings.warn(f"Skipped {len(skipped):,} {rows}: {named}{more}.", stacklevel=3)
