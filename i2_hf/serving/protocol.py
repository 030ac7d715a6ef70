"""The bodies of requests, and our fields in a reply."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from i2_hf.serving.turn_log import LONGEST_ID

Json = dict[str, Any]

MAX_CHOICES, MAX_SCORED, _MAX_STOPS, _LONGEST_STOP = 16, 256, 16, 256
END_OF_STREAM = b"data: [DONE]\n\n"
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}  # Or nginx would hold it back.

# Options of OpenAI's and vLLM's that we lack, each with the values that ask for nothing.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs", "min_p", "min_tokens"), (0,)),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", "length_penalty", "best_of"), (1,)),
    **dict.fromkeys(("logprobs", "store", "echo", "ignore_eos", "continuous_usage_stats"), (False,)),
    **dict.fromkeys(("logit_bias", "chat_template_kwargs", "tools", "functions"), ({}, [])),
    "top_k": (0, -1),
    "tool_choice": ("auto",),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),
}
# No value of these changes the answer.
_IGNORED = (
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "include_obfuscation",
)
_SYSTEM_ROLES = ("system", "developer")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _text_of_parts(content: object) -> object:
    if not isinstance(content, list):
        return content
    for part in content:
        if not isinstance(part, dict) or part.get("type") != "text" or not isinstance(part.get("text"), str):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise ValueError(f"only parts with text are supported, and this one is `{kind}`")
    return "\n".join(part["text"] for part in content)


def _one_or_several(item: Any, most: int | None = None) -> Any:
    listed = Annotated[list[item], Field(max_length=most)]
    return BeforeValidator(_as_list, json_schema_input_type=item | listed)


_Stop = Annotated[str, Field(min_length=1, max_length=_LONGEST_STOP)]
Passages = Annotated[list[str], _one_or_several(str)]


class _Body(BaseModel):
    """An unknown field is refused by its name. A null is a field that was left out."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_unset(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {
            name: value
            for name, value in body.items()
            if name not in _IGNORED and value not in (None, *_NEUTRAL.get(name, ()))
        }


class Message(_Body):
    model_config = ConfigDict(extra="allow")  # A chat template may read more, such as `tool_calls`.

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str, BeforeValidator(_text_of_parts, json_schema_input_type=str | list[Json])] = ""


class StreamOptions(_Body):
    include_usage: bool = False


class _Prompted(_Body):
    tools: list[Json] | None = None
    response_format: Json | None = None

    def row(self) -> Json:
        given = self.model_dump(exclude_unset=True)
        names = ("question", "choices", "tools", "tool_choice", "parallel_tool_calls")
        return asked(given) | {name: given[name] for name in names if name in given}


class ChatRequest(_Prompted):
    messages: list[Message] = Field(min_length=1)
    model: str | None = Field(None, description="Any name: the server has one model.")
    context: Passages = Field([], description="The passage or passages to answer from.")
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    samples: int = Field(0, ge=0, le=MAX_CHOICES, description="The best of the greedy answer and N samples.")
    temperature: float | None = Field(None, ge=0, le=2, description="Without one, decoding is greedy.")
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Annotated[list[_Stop], Field(max_length=_MAX_STOPS), _one_or_several(_Stop, _MAX_STOPS)] = []
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    user: str | None = Field(None, description="The caller's own name for its user. It changes nothing.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.samples and (self.n > 1 or self.temperature or self.top_p < 1):
            raise ValueError(
                "`samples` draws as the probe was trained, so leave out n, temperature and top_p"
            )
        roles = [message.role for message in self.messages if message.role not in _SYSTEM_ROLES]
        if roles[-1:] in ([], ["assistant"]):
            raise ValueError("`messages` must end with the user's turn. /v1/score takes a finished answer")
        return self


class ScoredItem(_Prompted):
    """A `question` or `messages`, and a `response` unless the messages end with it."""

    question: str | None = None
    messages: list[Message] | None = None
    context: Passages = []
    choices: list[str] | None = None
    response: str | Json | None = Field(None, description="A text, or an assistant's message.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.question is None) == (self.messages is None):
            raise ValueError("give either a `question` or `messages`")
        return self


class ScoreRequest(_Body):
    data: list[ScoredItem] = Field(min_length=1, max_length=MAX_SCORED)
    model: str | None = None


class Feedback(BaseModel):
    model_config = _Body.model_config

    id: str = Field(min_length=1, max_length=LONGEST_ID, description="The completion's.")
    choice: Annotated[int, BeforeValidator(lambda choice: choice or 0)] = Field(0, ge=0)
    correct: bool | None = Field(description="A null takes the mark back.")


@dataclass(frozen=True)
class HeldBack:
    """What the gate did not send. It quotes none of it."""

    kind: str
    at: int  # in the content that was sent
    name: str | None  # of a tool
    confidence: float | None
    reason: str


def asked(body: Json) -> Json:
    """What a request asks, as a row of a data file has it. The log keeps just this."""
    row = {name: body[name] for name in ("messages", "context", "response_format") if body.get(name)}
    # The upstream runs any other kind of tool itself.
    functions = [tool for tool in objects(body.get("tools")) if "function" in tool]
    if (tools := functions or body.get("functions")) and body.get("tool_choice") != "none":
        row["tools"] = tools
    turns = objects(body.get("messages"))
    question = max((n for n, turn in enumerate(turns) if turn.get("role") == "user"), default=len(turns))
    # Many chat templates take a system message only at the start, so a late one joins that.
    if any(turn.get("role") in _SYSTEM_ROLES for turn in turns[question:]):
        system = [turn.get("content") for turn in turns if turn.get("role") in _SYSTEM_ROLES]
        merged = {"role": "system", "content": [part for content in system for part in parts(content)]}
        row["messages"] = [merged, *(turn for turn in turns if turn.get("role") not in _SYSTEM_ROLES)]
    return row


def parts(content: object) -> list[object]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def objects(listed: Any) -> list[Json]:
    return listed if isinstance(listed, list) and all(isinstance(item, dict) for item in listed) else []


def with_fields(choice: Json, fields: Json) -> Json:
    """They stand in `logprobs` as well, which is all that LangChain keeps of a choice."""
    logprobs = choice.get("logprobs") or {"content": [], "refusal": None}
    if fields and isinstance(logprobs, dict):
        return choice | fields | {"logprobs": logprobs | fields}
    return choice | fields


def event(body: Json) -> bytes:
    return f"data: {json.dumps(body)}\n\n".encode()
