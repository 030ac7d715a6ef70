"""Examples -> token-level requests, prompted the way the probe was trained."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transformers import GenerationConfig

from i2_hf.capture.content import Completion
from i2_hf.capture.generation import explicit_settings, stops_for
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Choose, Replay, Request, Write
from i2_hf.configuration import InternalInspectorConfig
from i2_hf.data.example import SHORT_ANSWER, Example
from i2_hf.data.prompts import Prompt, Prompter, base_template, default_prompt

# Smaller models are near chance when asked for a letter, so they choose by likelihood.
_LETTERS_FROM_PARAMETERS = 3e9
_NEUTRAL = {"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0}


class Asker:
    """`max_new_tokens` stands in for that of every task's prompt."""

    def __init__(
        self,
        config: InternalInspectorConfig,
        reader: StateReader,
        tokenizer: Any,
        max_new_tokens: int | None = None,
    ) -> None:
        if tokenizer is None:
            raise ValueError(
                "Working with text needs a tokenizer: pass `tokenizer=` when you load the probe."
            )
        self.config, self.reader, self.tokenizer = config, reader, tokenizer
        self.max_new_tokens = max_new_tokens
        self.stops = stops_for({"eos_token_id": _eos(reader, tokenizer)}, tokenizer)
        self._prompters: dict[str, Prompter] = {}

    def prompter(self, task: str) -> Prompter:
        if task not in self._prompters:
            prompt = self._prompt(task)
            if self.max_new_tokens is not None:
                prompt = replace(prompt, max_new_tokens=self.max_new_tokens)
            self._prompters[task] = Prompter(prompt, self.tokenizer)
        return self._prompters[task]

    def request(self, example: Example) -> Request:
        prompter = self.prompter(example.task)
        prompt, settings = prompter.encode(example), prompter.prompt
        request: Request
        if example.response is not None:
            tokens = prompter.encode_answer(example, example.response)
            completion = self.stops.complete(prompt, tokens)
            request = Replay(prompt, replace(completion, stopped=True))
        elif settings.choose_by == "likelihood":
            options = [prompter.encode_answer(example, as_reply(c)) for c in example.choices]
            request = Choose(prompt, options, [len(choice) for choice in example.choices])
        else:
            stops = replace(self.stops, strings=tuple(settings.stop_strings))
            request = Write(prompt, stops, settings.max_new_tokens)

        if (limit := self.reader.context_length) and request.size > limit:
            raise ValueError(
                f"{example.origin}: the prompt has {len(prompt):,} tokens and its answer up to "
                f"{request.size - len(prompt):,}, but the model's context holds {limit:,}. "
                "Shorten it, or lower max_new_tokens."
            )
        return request

    def text(self, example: Example, request: Request, completion: Completion) -> str:
        if isinstance(request, Choose):
            return example.choices[request.options.index(completion.tokens)]
        if isinstance(request, Write):
            return request.stops.text(completion)
        return example.response or ""

    def _prompt(self, task: str) -> Prompt:
        if task in (saved := self.config.prompts or {}):
            return Prompt(**saved[task])
        small = self.reader.model.num_parameters() < _LETTERS_FROM_PARAMETERS
        settings = {"choose_by": "likelihood" if small else "letter"} | (self.config.prompt or {})
        return default_prompt(task, base_template(self.tokenizer), **settings)


def main_prompt(config: InternalInspectorConfig) -> Prompt | None:
    """The trained prompt that a plain chat message gets."""
    prompts = config.prompts or {}
    tasks = sorted(prompts, key=lambda task: (task != SHORT_ANSWER, task))
    return Prompt(**prompts[tasks[0]]) if tasks else None


def prompted_tokenizer(tokenizer: Any, config: InternalInspectorConfig) -> Any:
    """A copy of `tokenizer` whose chat template prompts as the training questions were."""
    if tokenizer is None or (prompt := main_prompt(config)) is None:
        return tokenizer
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = Prompter(prompt, tokenizer).chat_template
    tokenizer.padding_side = "left"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def trained_generation_config(prompt: Prompt, reader: StateReader, tokenizer: Any) -> Any:
    """Plain greedy decoding, with which the training answers were written."""
    own = explicit_settings(reader.model.generation_config)
    settings: dict[str, Any] = {name: own[name] for name in ("bos_token_id", "pad_token_id") if name in own}
    settings |= {name: value for name, value in _NEUTRAL.items() if name in own}
    return GenerationConfig(
        do_sample=False,
        max_new_tokens=prompt.max_new_tokens,
        stop_strings=prompt.stop_strings or None,
        eos_token_id=_eos(reader, tokenizer),
        **settings,
    )


def _eos(reader: StateReader, tokenizer: Any) -> int | Sequence[int] | None:
    own: int | Sequence[int] | None = reader.model.generation_config.eos_token_id
    return getattr(tokenizer, "eos_token_id", None) if own is None else own


def as_reply(choice: str) -> str:
    """Replies start with a capital, so an option without one would lose for that alone."""
    return choice[:1].upper() + choice[1:]
