"""How a task's questions are put to the model.

A prompt compiles to a Jinja preamble in front of the model's own chat template. Training and the
stock pipeline then render a question with the same code, and cannot drift apart.
"""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from string import ascii_uppercase as LETTERS
from typing import Any, cast

from jinja2 import TemplateError
from typing_extensions import TypedDict

from i2_hf.claims.structured import CLOSE_TAG, OPEN_TAG
from i2_hf.claims.thinking import closing_marker, has_thinking, will_think
from i2_hf.data.example import (
    EXTRACTIVE,
    LONG_ANSWER,
    MULTIPLE_CHOICE,
    SHORT_ANSWER,
    STRUCTURED,
    YES_NO,
    Call,
    Example,
    Message,
)
from i2_hf.data.tools import calls as calls_of
from i2_hf.errors import DataError, SettingError
from i2_hf.prompting.escaping import Escaper

INSTRUCTIONS = {
    SHORT_ANSWER: "Answer in a few words.",
    MULTIPLE_CHOICE: "Answer with the letter of the best option.",
    YES_NO: "Answer with yes or no.",
    EXTRACTIVE: "Answer in a few words, copied from the passage.",
    LONG_ANSWER: "",
    STRUCTURED: "",
}
_MAX_NEW_TOKENS = {
    SHORT_ANSWER: 24,
    MULTIPLE_CHOICE: 12,
    YES_NO: 8,
    EXTRACTIVE: 24,
    LONG_ANSWER: 512,
    STRUCTURED: 512,
}
THINKING_TOKENS = 1024
_NEARBY = 200  # characters. Text further back has no say in how an answer's start is tokenized.
_NO_DATE = "{% macro strftime_now(format) %}{{ format }}{% endmacro %}"
_FIELD = re.compile(r"\{(question|context|choices)\}")
_PREAMBLE_END = "{#- end of the i2-hf prompt #}{{- '' }}"

# Stands in for the chat template of a model that has none. An answer then ends with its line.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content + '\\n\\n' }}"
    "{% elif m.role == 'user' %}{{ 'Q: ' + m.content + '\\n' }}"
    "{% else %}{{ 'A: ' + m.content + '\\n' }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}A:{% endif %}"
)


class PromptSettings(TypedDict, total=False):
    """The fields of `Prompt`, as a config holds them."""

    system: str
    max_new_tokens: int
    template: str | None
    examples: list[dict[str, str]]
    chat_template_kwargs: dict[str, Any]
    stop_strings: list[str]
    choose_by: str | None


@dataclass(frozen=True)
class Prompt:
    """The prompt and decoding settings of one task. A chat with its own system message keeps it."""

    system: str
    max_new_tokens: int
    template: str | None = None  # the user's turn, with {question}, {context} and {choices}
    examples: list[dict[str, str]] = field(default_factory=list)  # each a question and its answer
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    stop_strings: list[str] = field(default_factory=list)
    choose_by: str | None = None  # multiple choice: "letter" or "likelihood"

    def __post_init__(self) -> None:
        if self.template is not None and "{question}" not in self.template:
            raise SettingError(f"The prompt template must hold {{question}}, got {self.template!r}.")
        if self.max_new_tokens < 1:
            raise SettingError(f"max_new_tokens must be at least 1, got {self.max_new_tokens}.")
        if self.choose_by not in (None, "letter", "likelihood"):
            raise SettingError(f"choose_by is 'letter' or 'likelihood', got {self.choose_by!r}.")
        if not all(set(example) == {"question", "answer"} for example in self.examples):
            raise SettingError("Each few-shot example is a dict of a `question` and an `answer`.")
        if not all(name.isidentifier() for name in self.chat_template_kwargs):
            raise SettingError(f"Not all are variable names: {list(self.chat_template_kwargs)}.")

    def to_dict(self) -> PromptSettings:
        return cast(PromptSettings, asdict(self))

    def user_turn(self, example: Example) -> str:
        listed = () if self.choose_by == "likelihood" else example.choices
        # Where the model is not shown the tools, what they returned is a passage.
        steps = () if example.is_structured else example.steps
        results = [turn["content"] for turn in steps if turn["role"] == "tool"]
        fields = {
            "question": example.question,
            "context": "\n\n".join(filter(None, [example.context, *results])),
            "choices": "\n".join(f"{LETTERS[i]}. {choice}" for i, choice in enumerate(listed)),
        }
        template = self.template if self.template and not example.has_system else "{question}"
        # A passage or choices that the template has no place for are never dropped.
        if fields["context"] and "{context}" not in template:
            template = "{context}\n\n" + ("Question: {question}" if template == "{question}" else template)
        if fields["choices"] and "{choices}" not in template:
            template += "\n{choices}"
        turn = _FIELD.sub(lambda match: fields[match[1]], template)
        if example.is_structured and example.schema is not None:
            turn += f"\n\nAnswer in JSON with this schema: {json.dumps(example.schema, ensure_ascii=False)}"
        return turn

    def messages(self, example: Example) -> list[Message]:
        """The whole chat, for people to read. `Prompter` renders the same one for the model."""
        opening = [] if example.has_system else self.opening()
        return [*opening, *example.history, {"role": "user", "content": self.user_turn(example)}]

    def opening(self) -> list[Message]:
        turns = [{"role": "system", "content": self.system}] if self.system else []
        for example in self.examples:
            turns.append({"role": "user", "content": self.user_turn(Example(example["question"]))})
            turns.append({"role": "assistant", "content": example["answer"]})
        return turns


def default_prompt(task: str, chat_template: str | None, **settings: Any) -> Prompt:
    """The prompt for `task`, with the user's `settings` in place of the defaults."""
    if unknown := settings.keys() - Prompt.__dataclass_fields__.keys():
        raise SettingError(
            f"Unknown prompt settings {sorted(unknown)}. They are: {', '.join(Prompt.__dataclass_fields__)}."
        )
    choose_by = settings.pop("choose_by", "letter")
    by_likelihood = task == MULTIPLE_CHOICE and choose_by == "likelihood"
    defaults: PromptSettings = {
        "system": INSTRUCTIONS[SHORT_ANSWER if by_likelihood else task],
        "max_new_tokens": _MAX_NEW_TOKENS[task],
        "stop_strings": ["\nQ:" if task in (LONG_ANSWER, STRUCTURED) else "\n"]
        if chat_template == PLAIN_TEMPLATE
        else [],
        "choose_by": choose_by if task == MULTIPLE_CHOICE else None,
    }
    return Prompt(**{**defaults, **settings})


def base_template(tokenizer: Any) -> str:
    """The model's own chat template, without any probe's preamble."""
    template: str = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
    return template.rpartition(_PREAMBLE_END)[2]


class Prompter:
    """A prompt, bound to a tokenizer."""

    def __init__(self, prompt: Prompt, tokenizer: Any) -> None:
        self.prompt, self.tokenizer = prompt, tokenizer
        self.chat_template = self._compile(base_template(tokenizer))
        self._escaper = Escaper(tokenizer, base_template(tokenizer))

    def render(self, example: Example, preamble: str = "") -> str:
        """The prompt, in which the user's own text is escaped."""
        turns = [*example.history, {"role": "user", "content": self.prompt.user_turn(example)}]
        variables: dict[str, Any] = {"i2_formatted": True}
        if example.is_structured and example.tools:
            turns += example.steps
            variables["tools"] = [{"type": "function", "function": tool} for tool in example.tools]
        escaped = [
            turn | {"content": self._escaper.escape(turn["content"], by_model=turn["role"] == "assistant")}
            for turn in turns
        ]
        template = preamble + self.chat_template
        if "tools" in variables and "tool_calls" not in template:  # As SmolLM3's, it shows only the content.
            escaped = [
                turn | {"content": self._with_calls(turn["content"], calls_of(turn))} for turn in escaped
            ]
        try:
            # A call's arguments arrive as JSON text. Most templates take a mapping, and a few the text.
            with suppress(TemplateError, TypeError):
                return self._apply(list(map(_with_parsed_calls, escaped)), template, **variables)
            return self._apply(escaped, template, **variables)
        except (TemplateError, TypeError) as error:
            where = example.origin or "The question"
            raise DataError(f"{where}: the model's chat template refuses it: {error}") from error

    def thinks(self, example: Example) -> bool:
        """Whether the model will think before it answers. The chat template decides that."""
        template = base_template(self.tokenizer)
        return will_think(template, "") and will_think(template, self.render(example))

    def encode(self, example: Example) -> list[int]:
        return self._escaper.tokenize(self.render(example))

    def encode_undated(self, example: Example) -> list[int] | None:
        """For a template that writes today's date: the prompt without it."""
        if "strftime_now" not in self.chat_template:
            return None
        return self._escaper.tokenize(self.render(example, _NO_DATE))

    def encode_answer(self, example: Example, answer: str, calls: Sequence[Call] = ()) -> list[int]:
        """The tokens with which the model would have written `answer`, and then `calls` as JSON in tags."""
        prompt = self.render(example)
        if (closing := closing_marker(prompt)) and not has_thinking(answer):
            answer = f"{closing}{answer}"  # The prompt opened a thinking section, and the log has none.
        elif prompt.endswith((":", "]")) and answer and not answer[0].isspace():
            answer = " " + answer  # after "A:" or "[/INST]"
        written = self._with_calls(self._escaper.escape(answer, by_model=True), calls)
        return self._escaper.tokenize(written, after=prompt[-_NEARBY:])

    def _with_calls(self, escaped: str, calls: Sequence[Call]) -> str:
        lines = [escaped] if escaped else []
        for name, arguments in calls:
            call = self._escaper.escape(f'{{"name": {json.dumps(name)}, "arguments": {arguments}}}')
            lines += [OPEN_TAG, call, CLOSE_TAG]
        return "\n".join(lines)

    def encode_reply(self, text: str) -> list[int]:
        """`text` as a whole answer, with the token that ends it."""
        return [*self.encode_answer(Example("?"), text), self.end_token]

    @cached_property
    def end_token(self) -> int:
        """The first that the chat template puts after an answer."""
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "Yes"}]
        closing = self._apply(chat, base_template(self.tokenizer)).rpartition("Yes")[2].lstrip(" ")
        after = self._escaper.tokenize(f"Yes{closing}")[len(self._escaper.tokenize("Yes")) :]
        return after[0] if after else int(self.tokenizer.eos_token_id)

    def _compile(self, base: str) -> str:
        prompt = self.prompt
        lines = [
            f"{{%- set {name} = {name} if {name} is defined else {value!r} -%}}"
            for name, value in prompt.chat_template_kwargs.items()
        ]
        lines.append("{%- if messages[0]['role'] != 'system' -%}")
        if prompt.template:
            parts = prompt.user_turn(Example("\0")).split("\0")
            lines += [
                "{%- if i2_formatted is not defined and messages[-1]['role'] == 'user' -%}",
                "{%- set messages = messages[:-1] + [{'role': 'user', "
                f"'content': messages[-1]['content'].join({parts!r})}}] -%}}",
                "{%- endif -%}",
            ]
        lines += [f"{{%- set messages = {prompt.opening()!r} + messages -%}}", "{%- endif -%}"]
        if not self._takes_system(base):
            lines += [
                "{%- if messages[0]['role'] == 'system' -%}",
                "{%- set messages = [{'role': 'user', 'content': messages[0]['content'] + '\\n\\n' "
                "+ messages[1]['content']}] + messages[2:] -%}",
                "{%- endif -%}",
            ]
        return "\n".join([*lines, _PREAMBLE_END]) + base

    def _takes_system(self, template: str) -> bool:
        chat = [{"role": "system", "content": "<rules>"}, {"role": "user", "content": "?"}]
        try:
            return "<rules>" in self._apply(chat, template)
        except TemplateError:
            return False

    def _apply(self, messages: list[Message], template: str, **variables: Any) -> str:
        text: str = self.tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True, tokenize=False, **variables
        )
        return text


def _with_parsed_calls(turn: Message) -> Message:
    parsed = copy.deepcopy(turn)
    for call in parsed.get("tool_calls") or ():
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict) and isinstance(text := function.get("arguments"), str):
            try:
                function["arguments"] = dict(json.loads(text or "{}"))
            except (ValueError, TypeError):  # A model may have written anything.
                function["arguments"] = {"arguments": text}
    return parsed


def main_task(prompts: Mapping[str, PromptSettings] | None) -> str | None:
    """The trained task that a plain chat message gets."""
    return min(
        prompts or (), key=lambda task: (task != LONG_ANSWER, task != SHORT_ANSWER, task), default=None
    )


def main_prompt(prompts: Mapping[str, PromptSettings] | None) -> Prompt | None:
    task = main_task(prompts)
    return Prompt(**prompts[task]) if prompts and task else None


def prompted_tokenizer(tokenizer: Any, prompts: Mapping[str, PromptSettings] | None) -> Any:
    """A copy of `tokenizer` whose chat template prompts as the training questions were."""
    if tokenizer is None or (prompt := main_prompt(prompts)) is None:
        return tokenizer
    template = Prompter(prompt, tokenizer).chat_template
    tokenizer = copy.deepcopy(tokenizer)
    named = tokenizer.chat_template
    tokenizer.chat_template = named | {"default": template} if isinstance(named, dict) else template
    tokenizer.padding_side = "left"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer
