"""The bodies of requests, and our fields in a reply."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from i2_hf.claims.sentences import Sentence

Json = dict[str, Any]

MAX_CHOICES, MAX_SCORED, _MAX_STOPS, _LONGEST_STOP = 16, 256, 16, 256
END_OF_STREAM = b"data: [DONE]\n\n"
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}  # Or nginx would hold it back.

# Options of OpenAI's that we lack, each with the values that ask for nothing.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "tool_choice": ("none",),
    "parallel_tool_calls": (False,),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "store": (False,),
}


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
        return {name: value for name, value in body.items() if value not in (None, *_NEUTRAL.get(name, ()))}


class Message(_Body):
    model_config = ConfigDict(extra="allow")  # A chat template may read more, such as `tool_calls`.

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text_of_parts, json_schema_input_type=str | list[Json])] = ""


class StreamOptions(_Body):
    include_usage: bool = False


class _Prompted(_Body):
    def row(self) -> Json:
        """What was asked, as a row of a data file has it. The log keeps just this."""
        return self.model_dump(include={"question", "messages", "context", "choices"}, exclude_unset=True)


class ChatRequest(_Prompted):
    messages: list[Message] = Field(min_length=1)
    model: str | None = Field(None, description="Any name: the server has one model.")
    context: Passages = Field([], description="The passage or passages to answer from.")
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
        if self.messages[-1].role not in ("user", "tool"):
            raise ValueError("`messages` must end with the user's turn. /v1/score takes a finished answer")
        return self


class ScoredItem(_Prompted):
    """A `question` or `messages`, and a `response` unless the messages end with it."""

    question: str | None = None
    messages: list[Message] | None = None
    context: Passages = []
    choices: list[str] | None = None
    response: str | None = None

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

    id: str = Field(min_length=1, max_length=256, description="The completion's.")
    choice: Annotated[int, BeforeValidator(lambda choice: choice or 0)] = Field(0, ge=0)
    correct: bool | None = Field(description="A null takes the mark back.")


def sentence_fields(sentences: Sequence[Sentence]) -> Json:
    return {"sentences": list(map(asdict, sentences))}


def with_fields(choice: Json, fields: Json) -> Json:
    """They stand in `logprobs` as well, which is all that LangChain keeps of a choice."""
    if not fields:
        return choice
    logprobs = choice.get("logprobs") or {"content": [], "refusal": None}
    return choice | fields | {"logprobs": logprobs | fields}


def event(body: Json) -> bytes:
    return f"data: {json.dumps(body)}\n\n".encode()
