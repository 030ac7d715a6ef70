"""A question as the rest of the package sees it, whatever file it came from."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SHORT_ANSWER, MULTIPLE_CHOICE, YES_NO, EXTRACTIVE, LONG_ANSWER, STRUCTURED = TASKS = (
    "short-answer",
    "multiple-choice",
    "yes-no",
    "extractive",
    "long-answer",
    "structured",  # tool calls, or JSON
)

Row = dict[str, Any]  # as the user's file has it
Message = dict[str, Any]  # a chat turn: `role`, `content`, and whatever else its template reads
Span = tuple[int, int]  # character offsets, the end excluded
Json = dict[str, Any]


OMITTED = ...  # among the accepted values of an argument that may be left out


class OneOf(tuple[Any, ...]):
    """The values that a reference accepts in one place."""


class Call(NamedTuple):
    """A tool call, as the model made it."""

    name: str
    arguments: str  # meant to be a JSON object

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


@dataclass(frozen=True, slots=True)
class Example:
    question: str
    task: str = SHORT_ANSWER
    history: tuple[Message, ...] = ()  # the turns before `question`, a system message included
    context: str | None = None
    choices: tuple[str, ...] = ()
    references: tuple[str, ...] = ()  # for multiple choice, the right option's text
    rule: str | None = None  # grades a CalibratedMath question that has many right answers
    response: str | None = None  # an answer written earlier, which is scored as it is
    mark: bool | None = None  # whether `response` is right
    conversation: str | None = None  # the user's own id for it
    task_is_guessed: bool = False  # nothing in the data settles it, so a probe's own task wins
    origin: str = ""  # the file and line, for messages
    row: Row = field(default_factory=dict, repr=False, compare=False)
    bad_spans: tuple[Span, ...] | None = None  # of `response`; None is unlabelled, () is all good
    writer: str | None = None  # the model that wrote `response`
    temperature: float = 0.0  # at which it did, where a log says so
    truncated: bool = False  # whether a length limit cut `response` off
    calls_tool: bool = False  # whether the reply holds a tool call, even one that `tool_calls` lacks
    evidence: tuple[str, ...] = ()  # the roles whose messages hold the passages, if the user named any
    tools: tuple[Json, ...] = ()  # the `name`, `description` and `parameters` of each
    must_call: tuple[str, ...] = ()  # the tools of which `tool_choice` asks for one
    parallel_calls: bool = True
    steps: tuple[Message, ...] = ()  # with `tools`: the calls and their results after `question`
    tool_calls: tuple[Call, ...] = ()  # those that the reply holds beside `response`
    schema: Json | None = None  # of the JSON that the answer is to be
    reference_calls: tuple[tuple[str, Json], ...] | None = None  # names and arguments; () if none is right
    reference_json: Any = None
    source: str = field(default="", compare=False)  # its data set. Training holds out whole ones in turn.

    def __post_init__(self) -> None:
        if self.bad_spans is not None:
            object.__setattr__(self, "mark", not self.bad_spans)
        if self.tool_calls:
            object.__setattr__(self, "calls_tool", True)

    @property
    def gradable(self) -> bool:
        return self.mark is not None or bool(self.references) or self.has_structured_reference

    @property
    def is_structured(self) -> bool:
        """Whether the model is asked with the tools and the schema."""
        return self.task == STRUCTURED and (bool(self.tools) or self.schema is not None)

    @property
    def has_structured_reference(self) -> bool:
        return self.reference_calls is not None or self.reference_json is not None

    @property
    def needs_parts(self) -> bool:
        """Whether its answer is judged by its sentences, calls or fields."""
        return self.task == LONG_ANSWER or self.has_structured_reference

    @property
    def reply(self) -> str | None:
        """For people to read: the `response`, or the calls if it has no text."""
        return self.response or "\n".join(map(str, self.tool_calls)) or self.response

    @property
    def has_system(self) -> bool:
        return bool(self.history) and self.history[0]["role"] == "system"

    @property
    def system(self) -> str | None:
        return self.history[0]["content"] if self.has_system else None

    @property
    def user_turns(self) -> list[str]:
        return [m["content"] for m in self.history if m["role"] == "user"] + [self.question]

    @property
    def identity(self) -> str:
        """A hash of what was asked. It ignores case, spacing and the order of the choices."""
        asked = [[canonical(turn) for turn in self.user_turns], canonical(self.context or "")]
        statement = canonical(self.response or "") if self.question == STATEMENT_REQUEST else ""
        text = json.dumps([*asked, sorted(map(canonical, self.choices)), statement])
        return hashlib.sha256(text.encode()).hexdigest()[:16]


# A bare statement is scored as the model's reply to this.
STATEMENT_REQUEST = "Tell me something that is true."
SUMMARY_REQUEST, RECORD_REQUEST = "Summarize the passage.", "Describe the record."
STOCK_REQUESTS = (STATEMENT_REQUEST, SUMMARY_REQUEST, RECORD_REQUEST)


def canonical(text: str) -> str:
    """Equal for two spellings of one question. Inner punctuation stays: 1+2 is not 1-2."""
    return " ".join(text.casefold().split()).rstrip("?!. ")
