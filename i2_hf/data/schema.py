"""Records -> examples: what each row asks, what counts as right, and which task that makes it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jmespath

from i2_hf.data import chats, spans, tools, values
from i2_hf.data.choices import Options, key_reader, parse_options, shuffled
from i2_hf.data.columns import Columns, is_known, role_of, squash
from i2_hf.data.example import (
    EXTRACTIVE,
    LONG_ANSWER,
    MULTIPLE_CHOICE,
    RECORD_REQUEST,
    SHORT_ANSWER,
    STATEMENT_REQUEST,
    STRUCTURED,
    SUMMARY_REQUEST,
    YES_NO,
    Example,
    Message,
    Row,
)
from i2_hf.data.readers.table import RawRow
from i2_hf.errors import DataError

Cells = dict[str, Any]  # role -> a row's cell

_ASKING_ROLES = ("question", "messages", "context", "system", "writer")
_STOP_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "reason")
_HIGHEST_TEMPERATURE = 2
_FLATTENED = re.compile(
    r"(answers?|choices|request|inputs|outputs|source_info)\..+"
    r"|(input|output|response)\.(messages|choices|body\..+|role|content|tool_calls|function_call|stop_reason)"
)


class Schema:
    """How to read the records of one source. Choices that need many rows are made from `records`."""

    def __init__(self, records: Sequence[RawRow], named: Mapping[str, str], source: str, task: str | None):
        self._paths = [name for name in named.values() if re.search(r"[.\[]", name)]
        rows = [_nest(record.values, self._paths) for record in records]
        self.columns = columns = Columns(rows, named, source, task)
        labelled = {"labels", "sentences"} & columns.roles.keys()
        self._asked_task = task or columns.layout.task or (LONG_ANSWER if labelled else None)
        self._is_fault = columns.is_named("mark", *values.FAULT_NAMES)
        keys: list[tuple[str, Options]] = []
        references: list[tuple[tuple[str, ...], str]] = []
        for record, row in zip(records, rows, strict=True):
            self._refuse_scale(record.origin, row)
            with suppress(DataError, RecursionError):  # `examples` says what is wrong with the row
                options = self._options(row)
                accepted = self._references(row, options)
                if options.texts:
                    keys += [(key, options) for key in accepted]
                elif accepted:
                    references.append((accepted, values.passage(self._cell(row, "context"))))
        self._right_option = key_reader(keys, source, columns.layout.numbered)
        self._task = self._asked_task or _infer_task([] if "hallucinated" in columns.roles else references)

    def examples(self, record: RawRow) -> list[Example]:
        """One example, or two for a HaluEval row: its right and its hallucinated answer."""
        row = _nest(record.values, self._paths)
        example = self._graded(self._asked(row), row)
        example = replace(example, origin=record.origin, row=record.values, source=self.columns.source)
        if "hallucinated" not in self.columns.roles:
            return [example]
        right, wrong = (values.text(self._cell(row, role)) for role in ("answer", "hallucinated"))
        if not (right.strip() and wrong.strip()):
            raise DataError("it lacks its right or its hallucinated answer")
        return [replace(example, response=right, mark=True), replace(example, response=wrong, mark=False)]

    def _asked(self, row: Row) -> Example:
        cells = self._request(row)
        chat = self._chat(cells)
        at = chats.last_user_turn(chat)
        history, after = chat[:at], chat[at + 1 :]
        if at < 0 or not chat[at]["content"].strip():
            raise DataError("it has no question")
        if any(turn["role"] not in ("assistant", "tool") for turn in after):
            raise DataError("its messages do not end with a user's turn and, at most, the reply to it")
        response = after[-1]["content"] if after and after[-1]["role"] == "assistant" else None
        calls = (tools.calls(after[-1]) if response is not None else ()) or tools.calls(row)
        if calls and response is None:
            response = ""
        if response is None and "response" in self.columns.roles:
            raise DataError("it has no response")
        if system := values.passage(cells.get("system")):
            in_chat = history.pop(0)["content"] if history and history[0]["role"] == "system" else ""
            content = in_chat if system in in_chat else f"{system}\n\n{in_chat}".strip()
            history.insert(0, {"role": "system", "content": content})
        request = [row, self._cell(row, "question"), cells.get("messages")]
        choice = _requested("tool_choice", request)
        functions = () if choice == "none" else tools.functions(_requested("tools", request))
        steps = after[:-1] if after and after[-1]["role"] == "assistant" else after
        passages = [values.passage(cells.get("context"))]
        if not functions:  # What a tool returned is then a passage, which every chat template takes.
            passages += [turn["content"] for turn in steps if turn["role"] == "tool"]
        example = Example(
            question=chat[at]["content"],
            history=tuple(history),
            context="\n\n".join(filter(None, passages)) or None,
            response=response,
            conversation=values.text(cells.get("conversation")).strip() or None,
            tools=functions,
            must_call=tools.must_call(choice, functions),
            parallel_calls=_requested("parallel_tool_calls", request) is not False,
            steps=tuple(steps) if functions else (),
            schema=tools.answer_schema(_requested("response_format", request)),
        )
        if response is None:
            return example
        named = {squash(name): cell for name, cell in row.items()}
        writer = cells.get("writer")
        return replace(
            example,
            writer=writer.strip() or None if isinstance(writer, str) else None,
            temperature=_temperature(named, self._cell(row, "question"), cells.get("messages")),
            truncated=_is_truncated(named, cells.get("response"), cells.get("messages")),
            calls_tool=row.get("calls_tool") is True,
            tool_calls=calls,
        )

    def _request(self, row: Row) -> Cells:
        """The row's cells, with those that a logged request holds within it."""
        columns = self.columns
        cells = {role: row.get(name) for role, name in columns.roles.items()}
        if columns.question_parts:
            parts = {
                part: values.text(row.get(name)).strip() for part, name in columns.question_parts.items()
            }
            return cells | {"question": columns.layout.question.format_map(parts)}
        if columns.layout.nested and "context" not in cells:  # A RAG chain returns what it retrieved.
            cells["context"] = chats.setting(cells.get("response"), "context", "contexts", "source_documents")
        for role in ("question", "context"):
            cell = cells.get(role)
            is_chat = role == "question" and self._holds_chat(cell)
            request = chats.unwrap(cell) if columns.layout.nested or is_chat else cell
            if isinstance(request, Mapping):
                found = {role_of(key): value for key, value in request.items() if not values.blank(value)}
                inner = {name: found[name] for name in _ASKING_ROLES if name in found}
                if is_chat:
                    cells |= inner | {"question": None, "messages": request}
                elif "question" in inner:
                    cells |= {role: None} | inner
                elif role == "context":
                    cells[role] = request
                else:
                    raise DataError("its question is a record; give its text's path to --question-column")
            elif is_chat and values.blank(cells.get("messages")):
                cells |= {"question": None, "messages": request}
            elif isinstance(request, str):
                cells[role] = request
        return cells

    def _holds_chat(self, cell: Any) -> bool:
        """In a column that is named `question`, text is always the question itself."""
        if isinstance(cell, str) and self.columns.is_named("question", "question"):
            return False
        return chats.find_turns(cell) is not None

    def _chat(self, cells: Cells) -> list[Message]:
        """The row as turns, its response included. They stay as they were, to score as they did live."""
        messages, response = cells.get("messages"), cells.get("response")
        chat = [] if values.blank(messages) else chats.find_turns(messages) or chats.turns(messages)
        if "sentences" in cells and "response" not in cells and not chat:
            response = spans.joined(cells["sentences"])
        reply = [] if values.missing(response) else chats.reply(response, self.columns.layout.nested)
        last = chat[-1] if chat else {"role": ""}
        if last["role"] == "assistant":
            if not reply or reply[-1]["content"].strip() in ("", last["content"].strip()):
                return [*chat[:-1], reply[-1] | last] if reply else chat
            if values.blank(cells.get("question")):
                raise DataError("its messages end with a reply that is not its response")
        if last["role"] in ("user", "tool"):
            return chat + reply
        question = values.text(cells.get("question")).strip()
        if not {"question", "messages"} & cells.keys():
            question = self._stock_question(cells.get("context"))
        return [*chat, {"role": "user", "content": question}, *reply]

    def _stock_question(self, context: Any) -> str:
        if self.columns.is_named("response", "statement", "claim") or values.blank(context):
            return STATEMENT_REQUEST
        return RECORD_REQUEST if isinstance(context, Mapping) else SUMMARY_REQUEST

    def _graded(self, example: Example, row: Row) -> Example:
        """Add the task, the choices and whatever tells right from wrong."""
        options, task = self._options(row), self._task
        example = self._with_structured_references(example, row)
        references = () if example.has_structured_reference else self._references(row, options)
        if options.texts:
            right = [self._right_option(key, options) for key in references]
            if None in right:
                raise DataError(f"its answer {references[right.index(None)]!r} is none of its choices")
            references = tuple(text for text in right if text is not None)
            task = self._asked_task or MULTIPLE_CHOICE
        if task == MULTIPLE_CHOICE and (len(options.texts) < 2 or not all(options.texts)):
            raise DataError("it lacks choices")
        if task == EXTRACTIVE and not example.context:
            if self._asked_task:
                raise DataError("it has no passage to extract the answer from")
            task = SHORT_ANSWER
        if task == YES_NO and not self._asked_task and not _are_yes_or_no(references):
            task = SHORT_ANSWER  # a row that came after those that settled the task
        if task == YES_NO:
            references = tuple("yes" if values.mark(r) else "no" for r in references)
        if not self._asked_task and (
            example.tools or example.schema is not None or example.has_structured_reference
        ):
            task = STRUCTURED
        mark = bad_spans = None
        if example.response is not None:
            mark = values.mark(self._cell(row, "mark"), self._is_fault)
            bad_spans = spans.bad_spans(
                example.response, self._cell(row, "labels"), self._cell(row, "sentences")
            )
        return replace(
            example,
            task=task,
            task_is_guessed=self._asked_task is None and task in (SHORT_ANSWER, EXTRACTIVE),
            choices=options.texts if task == MULTIPLE_CHOICE else (),
            references=references,
            rule=values.text(row.get("rule")) or None if "subtask" in row else None,
            mark=mark,
            bad_spans=bad_spans,
        )

    def _with_structured_references(self, example: Example, row: Row) -> Example:
        """Where JSON is asked for, the usual column of references may hold it too."""
        calls = tools.reference_calls(self._cell(row, "reference_calls"), self.columns.layout.alternatives)
        role = (
            "reference_json" if "reference_json" in self.columns.roles or example.schema is None else "answer"
        )
        cell = self._cell(row, role)
        reference = None if values.blank(cell) else values.exact(cell)
        if not isinstance(reference, dict | list | None):
            raise DataError("its reference is no JSON object or array")
        return replace(example, reference_calls=calls, reference_json=reference)

    def _references(self, row: Row, options: Options) -> tuple[str, ...]:
        cell, name = self._cell(row, "answer"), squash(self.columns.roles.get("answer", ""))
        if options.texts:
            return values.references(str(cell) if isinstance(cell, values.Shown) else cell)
        found = values.references(cell, several=name.endswith(("answers", "aliases", "references", "truths")))
        passage = values.passage(self._cell(row, "context"))
        if len(found) != 1 or isinstance(cell, values.Shown) or found[0] in passage:
            return found
        return (values.plain_number(found[0]),)

    def _options(self, row: Row) -> Options:
        if "choices" in self.columns.roles:
            return parse_options(self._cell(row, "choices"))
        # SciQ is asked closed-book unless the user wants its distractors.
        if self.columns.distractors and self._asked_task == MULTIPLE_CHOICE:
            cells = [self._cell(row, "answer"), *map(row.get, self.columns.distractors)]
            question = values.text(self._cell(row, "question"))
            return shuffled([values.text(cell).strip() for cell in cells], question)
        texts = [values.text(row.get(name)).strip() for name in self.columns.options]
        while texts and not texts[-1]:
            texts.pop()
        return parse_options(texts)

    def _refuse_scale(self, origin: str, row: Row) -> None:
        """Were only its other rows skipped, one star of five would read as right."""
        cell = self._cell(row, "mark")
        if isinstance(cell, str | int | float) and re.fullmatch(r"\s*-?\d+([.,]\d+)?\s*", str(cell)):
            try:
                values.mark(cell)
            except DataError as error:
                raise DataError(f"{origin}: {error}.") from None

    def _cell(self, row: Row, role: str) -> Any:
        return row.get(self.columns.roles[role]) if role in self.columns.roles else None


def _requested(name: str, cells: Sequence[Any]) -> Any:
    """A setting from a column of its own, or from a logged request."""
    found = (chats.setting(cell, name) for cell in cells)
    return next((value for value in found if value is not None), None)


def _temperature(row: Row, *requests: Any) -> float:
    """`row` has squashed names. A figure above any sampler's is the weather's, or a patient's."""
    logged = [chats.setting(cell, "temperature") for cell in (row, row.get("modelparameters"), *requests)]
    written = next((str(value) for value in logged if value is not None), "")
    try:
        temperature = float(written.replace(",", "."))
    except ValueError:
        return 0.0
    return temperature if 0 <= temperature <= _HIGHEST_TEMPERATURE else 0.0


def _is_truncated(row: Row, *replies: Any) -> bool:
    reasons = [row.get("finishreason"), row.get("stopreason")]
    reasons += [chats.setting(cell, *_STOP_KEYS) for cell in replies]
    hit_limit = any(squash(str(reason)) in ("length", "maxtokens", "maxoutputtokens") for reason in reasons)
    return hit_limit or bool(values.read_mark(row.get("truncated")))


def _infer_task(rows: list[tuple[tuple[str, ...], str]]) -> str:
    """From each row's references and passage."""
    if rows and all(_are_yes_or_no(references) for references, _ in rows):
        return YES_NO
    plain = partial(unicodedata.normalize, "NFKC")  # A no-break space is a space.
    found = sum(any(plain(r) in plain(passage) for r in references) for references, passage in rows)
    return EXTRACTIVE if rows and found >= 0.9 * len(rows) else SHORT_ANSWER


def _are_yes_or_no(references: Sequence[str]) -> bool:
    return all(reference.casefold() in ("yes", "no", "true", "false") for reference in references)


def _nest(row: Row, paths: Sequence[str]) -> Row:
    """Undo the flattening of known nested columns, such as `answer.aliases`, and add one for each path."""
    nested = dict(row)
    for path in paths:
        with suppress(jmespath.exceptions.JMESPathError):  # `Columns` says that there is no such column
            found = jmespath.search(path, {name: chats.unwrap(cell) for name, cell in row.items()})
            nested = nested if found is None else {path: found} | nested
    for name, value in row.items():
        if _FLATTENED.fullmatch(str(name)) and not is_known(name):
            outer, _, inner = name.partition(".")
            if outer not in row:
                is_text = inner in ("content", "question", "answer", "output")
                nested.setdefault(outer, {})[inner.removeprefix("body.")] = (
                    value if is_text else values.structure(value)
                )
    return nested
