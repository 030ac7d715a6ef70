"""The one way in: any data, for any command, -> examples."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from i2_hf.data import chats, tools, values
from i2_hf.data.columns import Columns, is_known, may_hold_passages, role_of, squash
from i2_hf.data.example import EXTRACTIVE, LONG_ANSWER, SHORT_ANSWER, STRUCTURED, TASKS, YES_NO, Example, Row
from i2_hf.data.readers.table import RawRow
from i2_hf.data.schema import Schema
from i2_hf.data.sources import FOR_CALIBRATION as FOR_CALIBRATION
from i2_hf.data.sources import FOR_TESTING as FOR_TESTING
from i2_hf.data.sources import FOR_TRAINING as FOR_TRAINING
from i2_hf.data.sources import as_sources, read_source, source_name
from i2_hf.errors import DataError, DataWarning, SettingError

Evidence = str | Sequence[str] | None

_EVIDENCE_ROLES = ("system", "user", "tool")
_ID = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|idx|index|qid))$|[a-z]I[dD]$")
_ASKING_ROLES = ("question", "messages", "context", "choices", "system")
ASKING_KEYS = ("tools", "tool_choice", "parallel_tool_calls", "response_format")
_NAMED_SKIPS = 3
_WITHOUT_LABELS = (
    " Without labels, `fit` can make its own with --grader agreement, --grader judge:URL or, from "
    "passages, --grader entailment:MODEL. With no --data it needs none of yours."
)


@dataclass(frozen=True)
class Skipped:
    origin: str
    reason: str
    row: Row

    def __str__(self) -> str:
        return f"{self.origin} ({self.reason})"


@dataclass
class Data:
    """What was read, in order."""

    rows: list[Example | Skipped] = field(default_factory=list)
    columns: list[Columns] = field(default_factory=list)
    # Set where a split has no labels and its source has others: reads the data again, from those.
    labelled: Callable[[], "Data"] | None = field(default=None, repr=False, compare=False)

    @property
    def examples(self) -> list[Example]:
        return [row for row in self.rows if isinstance(row, Example)]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(columns.source for columns in self.columns))

    def select(self, indices: Iterable[int]) -> "Data":
        examples = self.examples
        return replace(self, rows=[examples[index] for index in indices], labelled=None)

    def for_tasks(self, trained: Sequence[str]) -> "Data":
        """Give the rows whose task is a guess the task that a probe was trained on."""
        rows = [with_trained_task(r, trained) if isinstance(r, Example) else r for r in self.rows]
        return replace(self, rows=rows, labelled=None)

    def with_evidence(self, evidence: Evidence) -> "Data":
        if not (roles := evidence_roles(evidence)):
            return self
        rows = [replace(r, evidence=roles) if isinstance(r, Example) else r for r in self.rows]
        return replace(self, rows=rows)

    def gradable(self) -> "Data":
        """Only the rows that have a reference or a mark. A split without any gives way to the next."""
        if self.labelled:
            return self.labelled().gradable()
        if not _has_labels(self.rows):
            columns = self.columns[0]
            if "response" in columns.roles or "messages" in columns.roles:
                problem = "no row has a mark, or a reference answer (see also --answer-column)"
                raise columns.error(problem, "mark", _WITHOUT_LABELS)
            raise columns.error("no row has a reference answer", "answer", _WITHOUT_LABELS)
        report_skipped([f"{e.origin} (it has no reference or mark)" for e in self.examples if not e.gradable])
        return replace(self, rows=[e for e in self.examples if e.gradable])


@dataclass(frozen=True)
class _Reading:
    """The options of `load_data`. `limit` holds for each source."""

    splits: Sequence[str]
    limit: int | None = None
    task: str | None = None
    columns: Mapping[str, str] | None = None
    split: str | None = None
    dataset_config: str | None = None
    evidence: Evidence = None

    def __post_init__(self) -> None:
        if self.task is not None and self.task not in TASKS:
            raise SettingError(f"Unknown task {self.task!r}. The tasks are: {', '.join(TASKS)}.")
        if self.limit is not None and self.limit < 1:
            raise SettingError(f"The limit must be at least 1, got {self.limit}.")

    def load(self, data: Any, labelled: bool = False) -> Data:
        loaded = Data()
        for source in as_sources(data):
            splits = self.open(source)
            first, *others = splits
            [part] = self.chunks(splits[first], source, None)
            if others and not _has_labels(part.rows):
                if labelled:
                    part = self._first_labelled(source, first, {o: splits[o] for o in others}) or part
                else:
                    loaded.labelled = partial(self.load, data, labelled=True)
            loaded.rows += part.rows
            loaded.columns += part.columns
        report_skipped(list(map(str, _skipped(loaded.rows))))
        return loaded

    def open(self, source: Any) -> dict[str, Iterator[RawRow]]:
        names = (self.columns or {}).values()
        named = {squash(part) for name in names for part in (name, re.split(r"[.\[]", name)[0])}
        wanted = [self.split] if self.split else self.splits

        def is_column(name: str) -> bool:
            return is_known(name) or squash(name) in named

        return read_source(source, is_column, wanted, self.dataset_config, self.limit)

    def chunks(self, records: Iterator[RawRow], source: Any, size: int | None) -> Iterator[Data]:
        """The first chunk settles the task. One that brings a new column has the roles found again."""
        records = islice(records, self.limit)
        name = source_name(source)
        schema = None
        sample: list[RawRow] = []
        seen: set[str] = set()
        while chunk := list(islice(records, size)):
            filled = {key for row in chunk for key, cell in row.values.items() if not values.blank(cell)}
            is_first = schema is None
            if schema is None or not filled <= seen:
                sample = [*sample[:size], *chunk]
                seen |= filled
                schema = Schema(sample, self.columns or {}, name, self.task)
                schema.columns.check_unused()
            rows = list(chain.from_iterable(_read(schema, record) for record in chunk))
            if is_first and len(skipped := _skipped(rows)) == len(rows):
                raise DataError(f"No row of {name} can be used. {skipped[0].origin}: {skipped[0].reason}.")
            yield Data(rows, [schema.columns]).with_evidence(self.evidence)
        if schema is None:
            raise DataError(f"{name} holds no rows.")

    def _first_labelled(self, source: Any, bare: str, splits: Mapping[str, Iterator[RawRow]]) -> Data | None:
        for split, records in splits.items():
            [part] = self.chunks(records, source, None)
            if _has_labels(part.rows):
                message = f"{source_name(source)}: its {bare} split has no answers, so {split} is read."
                warnings.warn(message, DataWarning, stacklevel=2)
                return part
        return None


def load_data(data: Any, splits: Sequence[str], **options: Any) -> Data:
    """Read one source or a list of them. The options are the fields of `_Reading`."""
    reading = _Reading(splits, **options)
    return data.with_evidence(reading.evidence) if isinstance(data, Data) else reading.load(data)


def iter_data(data: Any, splits: Sequence[str], *, chunk_rows: int = 5_000, **options: Any) -> Iterator[Data]:
    """As `load_data`, with its `options`, but `chunk_rows` rows at a time. A later one may be all skips."""
    reading = _Reading(splits, **options)
    skipped: list[str] = []
    for source in as_sources(data):
        records = next(iter(reading.open(source).values()))
        for chunk in reading.chunks(records, source, chunk_rows):
            skipped += map(str, _skipped(chunk.rows))
            yield chunk
    report_skipped(skipped)


def evidence_roles(evidence: Evidence) -> tuple[str, ...]:
    """The roles whose messages hold the passages, from one name, "system,user" or a list of names."""
    text = ",".join(map(str, evidence)) if isinstance(evidence, list | tuple | set) else str(evidence or "")
    named = set(text.lower().replace(",", " ").split())
    if unknown := sorted(named - set(_EVIDENCE_ROLES)):
        raise SettingError(
            f"Unknown evidence {unknown[0]!r}. Name the roles whose messages hold the passages: "
            f"{', '.join(_EVIDENCE_ROLES)}, or several, as in system,user."
        )
    return tuple(role for role in _EVIDENCE_ROLES if role in named)


def as_examples(questions: Any, trained: Sequence[str], evidence: Evidence = None) -> list[Example]:
    """One question or several, as `.answer()` takes them, for a probe of the `trained` tasks."""
    roles = evidence_roles(evidence)
    is_frame = hasattr(questions, "iloc") and hasattr(questions, "columns")
    is_table = is_frame or hasattr(questions, "column_names")
    if is_frame:
        questions = questions.to_dict("records")
    questions = [questions] if isinstance(questions, str | Mapping) else list(questions)
    if questions and all(isinstance(t, Mapping) and "role" in t and not _is_asked(t) for t in questions):
        questions = [questions]
    examples = (_as_example(q, f"Question {n}", is_table) for n, q in enumerate(questions, 1))
    return [with_trained_task(replace(example, evidence=roles), trained) for example in examples]


def with_replies(examples: Sequence[Example], answers: Any, trained: Sequence[str] = ()) -> list[Example]:
    """Give each example its answer: a string, or an assistant's message, which may call a tool."""
    is_one = isinstance(answers, str | Mapping) or hasattr(answers, "model_dump")
    answers = list(answers) if isinstance(answers, Iterable) and not is_one else [answers]
    if len(answers) != len(examples):
        raise DataError(
            f"Expected one answer for each of the {len(examples)} questions; "
            f"got {len(answers)}: {str(answers)[:80]}."
        )
    return [with_trained_task(example, trained) for example in map(_with_reply, examples, answers)]


def _with_reply(example: Example, answer: Any) -> Example:
    given = answer.model_dump() if hasattr(answer, "model_dump") else answer
    if isinstance(given, str):
        given = {"role": "assistant", "content": given}
    try:
        turn = chats.message(given) if isinstance(given, Mapping) else None
    except DataError as reason:
        raise DataError(f"The answer to {example.origin} cannot be read: {reason}.") from None
    if turn is None or turn["role"] != "assistant":
        raise DataError(f"An answer is a string or an assistant's message; got {str(answer)[:80]}.")
    return replace(example, response=turn["content"], tool_calls=tools.calls(turn))


def _is_asked(row: Mapping[str, Any]) -> bool:
    return any(role_of(name) in ("question", "messages") for name in row)


def _as_example(question: Any, origin: str, in_table: bool) -> Example:
    """A string, a list of chat messages, or a mapping with a question and a context, choices or system."""
    if isinstance(question, str):
        question = {"question": question}
    elif isinstance(question, list | tuple):
        question = {"messages": list(question)}
    elif not isinstance(question, Mapping):
        raise DataError(
            "A question is a string, a list of chat messages, or a mapping with a `question`; "
            f"got {type(question).__name__}."
        )
    if not _is_asked(question):
        raise DataError(f"Expected a `question` key, found {list(question)}.")
    record = RawRow(origin, {k: v for k, v in question.items() if role_of(k) in (*_ASKING_ROLES, None)})
    schema = Schema([record], {}, origin, None)
    for name in schema.columns.unused:
        if name not in ASKING_KEYS and _may_be_input(str(name), question[name], in_table):
            raise DataError(
                f"{origin} has the key {name!r}, which would not be read. A question's keys are "
                f"{', '.join(_ASKING_ROLES + ASKING_KEYS)}. Put passages under `context`, and leave out "
                "any other key."
            )
    [example] = _read(schema, record)
    if isinstance(example, Skipped):
        raise DataError(f"{origin} cannot be asked: {example.reason}.")
    return example


def _may_be_input(name: str, cell: Any, in_table: bool) -> bool:
    """A table's other columns may also hold numbers and short labels, which are no passages."""
    if values.empty(cell) or _ID.search(name):
        return False
    return not in_table or bool(role_of(name)) or may_hold_passages(name) or not values.is_label(cell)


def with_trained_task(example: Example, trained: Sequence[str]) -> Example:
    if example.task == STRUCTURED and example.response is not None:
        if STRUCTURED in trained or (example.has_structured_reference and not trained):
            return example
        example = replace(example, task=SHORT_ANSWER, task_is_guessed=True)  # It reads only the reply's text.
    if not example.task_is_guessed or (example.task in trained and example.references):
        return example
    fitting = [EXTRACTIVE, SHORT_ANSWER, LONG_ANSWER] if example.context else [SHORT_ANSWER, LONG_ANSWER]
    if not example.references:
        fitting.append(YES_NO)
    return replace(example, task=next((task for task in fitting if task in trained), example.task))


def _read(schema: Schema, record: RawRow) -> Sequence[Example | Skipped]:
    if record.problem:
        return [Skipped(record.origin, record.problem, record.values)]
    try:
        return schema.examples(record)
    except DataError as reason:
        return [Skipped(record.origin, str(reason), record.values)]
    except RecursionError:
        return [Skipped(record.origin, "a cell's text is nested too deep", record.values)]


def _has_labels(rows: Iterable[Example | Skipped]) -> bool:
    return any(isinstance(row, Example) and row.gradable for row in rows)


def _skipped(rows: Iterable[Example | Skipped]) -> list[Skipped]:
    return [row for row in rows if isinstance(row, Skipped)]


def report_skipped(skipped: Sequence[str]) -> None:
    if count := len(skipped):
        named = "; ".join(skipped[:_NAMED_SKIPS])
        more = f"; and {count - _NAMED_SKIPS:,} more" if count > _NAMED_SKIPS else ""
        rows = "row" if count == 1 else "rows"
        warnings.warn(f"Skipped {count:,} {rows}: {named}{more}.", DataWarning, stacklevel=3)
