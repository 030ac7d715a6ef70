"""Which column plays which role."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from statistics import median
from string import ascii_lowercase
from typing import Any

from i2_hf.data import spans, values
from i2_hf.data.example import LONG_ANSWER, Row
from i2_hf.data.layouts import LAYOUTS, Layout
from i2_hf.errors import DataError, DataWarning, SettingError

# For each role, groups of names from the surest down. Two columns in one group are ambiguous.
ROLES: dict[str, tuple[str, ...]] = {
    "question": (
        "question",
        "question_stem question_text questions query prompt input instruction problem q",
        "dialogue_history user_message user_input",
        "user_query user_prompt inputs request",
    ),
    "messages": ("messages", "conversations conversation chat"),
    "answer": (
        "correct_answer right_answer reference references reference_answer gold gold_answer "
        "ground_truth expected expected_answer expected_output answer_key true_answer "
        "right_response right_summary",
        "answer answers",
        "target targets solution",
        "correct_answers accepted_answers acceptable_answers gold_answers reference_answers ground_truths "
        "reference_outputs",
        "best_answer",
    ),
    "context": (
        "context",
        "passage contexts passages knowledge doc document documents paragraph",
        "retrieved_contexts retrieval_context retrieved_context retrieved_documents retrieved_passages",
    ),
    "choices": ("choices options", "candidates"),
    "response": (
        "response model_response model_answer model_output completion reply generated_text "
        "assistant_response llm_response bot_response",
        "statement claim",
        "output prediction generation",
        "actual_output outputs generated_answer",
    ),
    "mark": (
        "mark correct is_correct supported",
        "label rating feedback thumbs thumb vote user_rating user_feedback verdict grade",
        " ".join(values.FAULT_NAMES),
    ),
    "conversation": ("conversation_id chat_id thread_id session_id dialogue_id", "source_id"),
}
# Roles without a flag of their own. Of several columns, the first name here is taken.
_MORE_ROLES = {
    "system": "system system_prompt system_message system_instruction instructions",
    "writer": "model model_name writer",
    "labels": "labels bad_spans spans hallucination_labels sentence_labels annotation annotations",
    "sentences": "sentences",
    "reference_calls": "reference_calls reference_tool_calls expected_calls expected_tool_calls",
    "reference_json": "reference_json expected_json",
    "hallucinated": "hallucinated_answer hallucinated_response hallucinated_summary",
}
NAMES = ROLES | {role: tuple(names.split()) for role, names in _MORE_ROLES.items()}

_OPTION_SERIES = [
    *([prefix + letter for letter in ascii_lowercase] for prefix in ("", "option", "choice", "answer")),
    *([f"{prefix}{n}" for n in range(first, 99)] for prefix in ("option", "choice") for first in (0, 1)),
]
_LOOK_ALIKE = re.compile(
    "context|passage|document|retriev|evidence|knowledge|system|instruction|history|response|completion"
    "|output|reply|prediction|generat|label|rating|feedback|(?<!in)correct|thumb|verdict|halluc"
)
_PASSAGES = re.compile("context|passage|document|^docs?$|retriev|evidence|knowledge|chunk|snippet")
_BOOKKEEPING = re.compile(r"(id|tokens|time|ms|count|length|cost|price|fingerprint|format|type|url)s?$")
_SENTENCE_WORDS, _PASSAGE_WORDS = 5, 20


@lru_cache(4096)
def squash(name: str) -> str:
    """A column name without its case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


_ROLE_OF = {squash(n): role for role, groups in NAMES.items() for group in groups for n in group.split()}
_IN_LAYOUTS = {squash(name) for layout in LAYOUTS for name in layout.needs.split()}


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(squash(name))


def is_known(name: str) -> bool:
    return squash(name) in _ROLE_OF or squash(name) in _IN_LAYOUTS


def may_hold_passages(name: str) -> bool:
    return bool(_PASSAGES.search(squash(name))) and not _BOOKKEEPING.search(squash(name))


class Columns:
    """The roles of one source's columns. `named` gives the user's own choices, by role."""

    def __init__(self, rows: Sequence[Row], named: Mapping[str, str], source: str, task: str | None) -> None:
        self.source, self.named = source, named
        self._filled: dict[str, list[Any]] = {}  # each column's cells, but for the blank ones
        for row in rows:
            for name, cell in row.items():
                self._filled.setdefault(name, []).extend(() if values.blank(cell) else [cell])
        self.names = list(self._filled)
        self.roles = {role: self._named(role, name) for role, name in named.items()}
        self.question_parts: dict[str, str] = {}  # the layout's name for a column -> the file's
        self.options: list[str] = []
        fitting = (known for known in LAYOUTS if all(map(self.matching, known.needs.split())))
        self.layout = next(fitting, Layout())
        self._follow_layout()
        for role in NAMES:
            if role not in self.roles and (found := self._find(role)):
                self.roles[role] = found
        self.distractors = self.matching("distractor1", "distractor2", "distractor3")
        self.options = self._option_columns()
        if not self._has_questions(task or self.layout.task):
            raise self.error("found no column of questions", "question")
        self._settle()

    def matching(self, *wanted: str) -> list[str]:
        squashed = set(map(squash, wanted))
        return [name for name in self.names if squash(name) in squashed]

    def error(self, problem: str, role: str, advice: str = "") -> DataError:
        return DataError(
            f"{self.source}: {problem}. Its columns are: {', '.join(map(repr, self.names))}. "
            f"Say which to use with --{role}-column NAME, or columns={{{role!r}: NAME}}.{advice}"
        )

    def is_named(self, role: str, *names: str) -> bool:
        return squash(self.roles.get(role, "")) in map(squash, names)

    @property
    def unused(self) -> list[str]:
        used = {*self.roles.values(), *self.question_parts.values(), *self.options}
        return [name for name in self.names if name not in used and str(name).partition(".")[0] not in used]

    def check_unused(self) -> None:
        """A passage is never left out unasked. Any other column that looks useful gets a warning."""
        self._check_reference()
        dropped = []
        for name in self._free():
            cells = self._filled[name]
            has_path = any(str(used).startswith((f"{name}.", f"{name}[")) for used in self.roles.values())
            if has_path or values.empty(cells) or _BOOKKEEPING.search(squash(name)):
                continue
            if "context" not in self.roles and may_hold_passages(name) and not values.is_label(cells):
                raise self.error(f"{name!r} looks like passages", "context", " Or else, rename it.")
            if _LOOK_ALIKE.search(squash(name)):
                dropped.append(repr(name))
        if dropped:
            warnings.warn(
                f"{self.source}: did not use {', '.join(dropped)}. To use a column, name it with "
                "--context-column, --response-column, --mark-column or the like.",
                DataWarning,
                stacklevel=2,
            )

    def _check_reference(self) -> None:
        """Some tools call the passage `reference`."""
        is_guess = self.is_named("answer", "reference", "references") and "answer" not in self.named
        if not is_guess or "context" in self.roles:
            return
        name = self.roles["answer"]
        lengths = []
        for cell in self._filled[name]:
            with suppress(DataError):
                lengths += [len(reference.split()) for reference in values.references(cell)]
        # Beside marks, or a bare claim, a right answer has no use.
        is_idle = self.is_named("response", "statement", "claim") or {"mark", "labels"} & self.roles.keys()
        if lengths and median(lengths) >= (_SENTENCE_WORDS if is_idle else _PASSAGE_WORDS):
            problem = f"{name!r} may be the passage, or the right answer (for which use --answer-column)"
            raise self.error(problem, "context")

    def _follow_layout(self) -> None:
        """The user's choices come first, and so does a column that is plainly the question."""
        asked = "question" in self.roles or self.matching("question", "messages")
        for role, name in self.layout.roles.items():
            if (found := self._free(name)) and self._filled[found[0]] and not (asked and role == "question"):
                self.roles.setdefault(role, found[0])
        parts = {name: self._free(name) for name in re.findall(r"\{(\w+)\}", self.layout.question)}
        if not asked and all(parts.values()):
            self.question_parts = {name: found[0] for name, found in parts.items()}

    def _option_columns(self) -> list[str]:
        """`A`, `B`, ... or `option 1`, `option 2`, ..., as far as they run."""
        free = {squash(name): name for name in self._free()}
        longest = max((list(takewhile(free.__contains__, series)) for series in _OPTION_SERIES), key=len)
        return [free[name] for name in longest] if len(longest) > 1 else []

    def _has_questions(self, task: str | None) -> bool:
        """Statements, summaries and long answers are judged without one."""
        if self.question_parts or {"question", "messages", "hallucinated", "sentences"} & self.roles.keys():
            return True
        is_long = task == LONG_ANSWER or "labels" in self.roles
        stands_alone = self.is_named("response", "statement", "claim", "summary")
        return stands_alone or (is_long and "response" in self.roles)

    def _settle(self) -> None:
        """Without a column of responses, `answer` and `label` can each mean two things."""
        roles = self.roles
        if "response" in roles or "messages" in roles:
            return
        if (spare := self._free("answer", "a")) and not self.options and "answer" not in self.named:
            # `answer` beside `ground_truth` is the model's; `A` beside `Q` is the reference.
            roles["response" if "answer" in roles else "answer"] = spare[0]
        if "response" in roles:
            return
        if "labels" in roles and self.is_named("answer", "answer") and "answer" not in self.named:
            roles["response"] = roles.pop("answer")
        elif "mark" in roles:
            self._settle_lone_mark()

    def _settle_lone_mark(self) -> None:
        roles = self.roles
        is_fault = self.is_named("mark", *values.FAULT_NAMES)
        mark = roles.pop("mark")
        answer = None if "answer" in self.named else roles.get("answer")
        if "mark" in self.named and not answer:
            raise self.error("a mark needs the response that it rates", "response")
        if "answer" not in roles and not is_fault:
            roles["answer"] = mark  # there is nothing to rate, so `label` is the right answer
        elif answer and ("mark" in self.named or is_fault or self._rates(mark, answer)):
            roles["mark"], roles["response"] = mark, roles.pop("answer")
        elif answer and squash(mark) not in ("label", "grade"):
            raise self.error(
                f"{answer!r} may be the response that {mark!r} rates, or the right answer (for which use "
                "--answer-column)",
                "response",
            )

    def _rates(self, mark: str, answer: str) -> bool:
        """A `label` may also number the right choice, or repeat a yes-no answer."""
        marks = [values.read_mark(cell) for cell in self._filled[mark]]
        if squash(answer) != "answer" or self.options or "choices" in self.roles:
            return False
        mostly_marks = 10 * marks.count(None) < len(marks)
        return mostly_marks and marks != [values.read_mark(cell) for cell in self._filled[answer]]

    def _free(self, *wanted: str) -> list[str]:
        names = self.matching(*wanted) if wanted else self.names
        unused, ignored = set(self.unused), self.matching(*self.layout.ignores.split())
        return [name for name in names if name in unused and name not in ignored]

    def _find(self, role: str) -> str | None:
        if role == "question" and self.question_parts:
            return None
        for group in NAMES[role]:
            found = self._free(*group.split())
            if role in ("labels", "sentences"):  # names this common count only with the right contents
                has_sentences = "sentences" in self.roles or bool(self.matching("sentences"))
                found = [n for n in found if spans.holds(role, self._filled[n], has_sentences)]
            if len(found) > 1 and role in ROLES:
                raise self.error(f"{' and '.join(map(repr, found))} could each be the {role}", role)
            if found:
                return found[0]
        return None

    def _named(self, role: str, name: str) -> str:
        if role not in NAMES:
            raise SettingError(f"Unknown column role {role!r}. The roles are: {', '.join(NAMES)}.")
        found = [name] if name in self.names else self.matching(name)
        if len(found) != 1:
            raise self.error(f"there is no column named {name!r}", role)
        return found[0]
