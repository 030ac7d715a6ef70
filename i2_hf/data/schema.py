"""Records -> examples: what each row asks, what counts as right, and which task that makes it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from i2_hf.data import values
from i2_hf.data.choices import Options, key_reader, parse_options, shuffled
from i2_hf.data.columns import Columns
from i2_hf.data.example import (
    EXTRACTIVE,
    MULTIPLE_CHOICE,
    SHORT_ANSWER,
    STATEMENT_REQUEST,
    YES_NO,
    Example,
)
from i2_hf.data.readers.table import Record

_SUMMARY_REQUEST = "Summarize the passage."
_YES_OR_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}


class Skip(Exception):
    """A row that lacks something it needs. It is counted and named, and the rest go on."""


def column_names(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in _nest(record.values)))


class Schema:
    """How to read the records of one source. Choices that need every row are made up front."""

    def __init__(self, records: Sequence[Record], columns: Columns, task: str | None) -> None:
        self.columns, self.asked_task = columns, task
        keys: list[tuple[str, Options]] = []
        references: list[tuple[tuple[str, ...], str]] = []
        for record in records:
            with _at(record):
                row = _nest(record.values)
                own = values.references(self._cell(row, "answer"))
                if (options := self._options(row)).texts:
                    keys += [(key, options) for key in own]
                elif own:
                    references.append((own, values.passage(self._cell(row, "context"))))
        numbered = len(columns.matching("subject", "choices", "answer")) == 3  # MMLU
        self._right_option = key_reader(keys, columns.source, numbered)
        self.task = task or (SHORT_ANSWER if columns.hallucinated else _infer_task(references))

    def examples(self, record: Record) -> list[Example]:
        """One example, or two for a HaluEval row: its right and its hallucinated answer."""
        with _at(record):
            row = _nest(record.values)
            example = self._graded(self._asked(row, record), row)
            if not self.columns.hallucinated:
                return [example]
            wrong = values.text(row.get(self.columns.hallucinated))
            right = values.text(self._cell(row, "answer"))
            if not (right.strip() and wrong.strip()):
                raise Skip("it lacks its right or its hallucinated answer")
            pair = ((right, True), (wrong, False))
            return [replace(example, response=text, mark=mark) for text, mark in pair]

    def _asked(self, row: dict[str, Any], record: Record) -> Example:
        question = self._cell(row, "question")
        chat = self._cell(row, "messages") or (question if isinstance(question, list) else None)
        turns = values.messages(chat) if isinstance(chat, list) or values.text(chat) else []
        response = values.text(self._cell(row, "response"))
        has_response = "response" in self.columns.roles and self._cell(row, "response") is not None
        if turns and turns[-1]["role"] == "assistant":
            last = turns[-1]["content"]
            if not response or response.strip() == last.strip():
                response, has_response, turns = last, True, turns[:-1]
        if turns and turns[-1]["role"] == "user":
            question, turns = turns[-1]["content"], turns[:-1]
        elif turns and (isinstance(question, list) or not values.text(question).strip()):
            raise Skip("its messages do not end with a user's turn and, at most, the reply to it")
        elif "question" not in self.columns.roles and "messages" not in self.columns.roles:
            question = STATEMENT_REQUEST if self.columns.statements else _SUMMARY_REQUEST
        if not values.text(question).strip():
            raise Skip("it has no question")
        if "response" in self.columns.roles and not has_response:
            raise Skip("it has no response")
        return Example(
            # A chat turn stays as it was, so that it scores as it did live.
            question=values.text(question) if chat else values.text(question).strip(),
            history=tuple(turns),
            context=values.passage(self._cell(row, "context")) or None,
            response=response if has_response else None,
            conversation=values.text(self._cell(row, "conversation")).strip() or None,
            origin=record.origin,
            row=record.values,
        )

    def _graded(self, example: Example, row: dict[str, Any]) -> Example:
        """Add the task, the choices and whatever tells right from wrong."""
        references = values.references(self._cell(row, "answer"))
        options, task = self._options(row), self.task
        if options.texts:
            right = [self._right_option(key, options) for key in references]
            if None in right:
                raise Skip(f"its answer {references[right.index(None)]!r} is none of its choices")
            references = tuple(text for text in right if text is not None)
            task = self.asked_task or MULTIPLE_CHOICE
        if task == MULTIPLE_CHOICE and (len(options.texts) < 2 or not all(options.texts)):
            raise Skip("it lacks choices")
        if task == EXTRACTIVE and not example.context:
            if self.asked_task:
                raise Skip("it has no passage to extract the answer from")
            task = SHORT_ANSWER
        if task == YES_NO:
            references = tuple("yes" if values.mark(r) else "no" for r in references)
        rated = example.response is not None
        return replace(
            example,
            task=task,
            task_is_guessed=self.asked_task is None and task in (SHORT_ANSWER, EXTRACTIVE),
            choices=options.texts if task == MULTIPLE_CHOICE else (),
            references=references,
            rule=values.text(row.get("rule")) or None if "subtask" in row else None,
            mark=values.mark(self._cell(row, "mark")) if rated else None,
        )

    def _options(self, row: dict[str, Any]) -> Options:
        if "choices" in self.columns.roles:
            return parse_options(self._cell(row, "choices"))
        # SciQ is asked closed-book unless the user wants its distractors.
        if self.columns.distractors and self.asked_task == MULTIPLE_CHOICE:
            cells = [self._cell(row, "answer"), *map(row.get, self.columns.distractors)]
            question = values.text(self._cell(row, "question"))
            return shuffled([values.text(cell).strip() for cell in cells], question)
        texts = [values.text(row.get(name)).strip() for name in self.columns.options]
        while texts and not texts[-1]:
            texts.pop()
        return Options(tuple(texts))

    def _cell(self, row: dict[str, Any], role: str) -> Any:
        return row.get(self.columns.roles[role]) if role in self.columns.roles else None


def _infer_task(rows: list[tuple[tuple[str, ...], str]]) -> str:
    """From each row's references and passage."""
    if rows and all(r.casefold() in _YES_OR_NO for references, _ in rows for r in references):
        return YES_NO
    spans = sum(any(r in passage for r in references) for references, passage in rows)
    return EXTRACTIVE if rows and spans >= 0.9 * len(rows) else SHORT_ANSWER


def _nest(row: Mapping[str, Any]) -> dict[str, Any]:
    """Undo the flattening of known nested columns: `answer.aliases`, `choices.text`."""
    nested = dict(row)
    for name, value in row.items():
        outer, _, inner = str(name).partition(".")
        if outer in ("answer", "answers", "choices") and inner and outer not in row:
            nested.setdefault(outer, {})[inner] = values.structure(value)
    return nested


@contextmanager
def _at(record: Record) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{record.origin}: {error}.") from error
