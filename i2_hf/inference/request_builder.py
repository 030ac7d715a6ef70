"""Examples -> token-level requests, prompted and decoded the way the probe was trained."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from transformers import GenerationConfig

from i2_hf.backends.generation import PLAIN_SETTINGS, explicit_settings, stops_for
from i2_hf.backends.grammar import grammar_for
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, Replay, Request, Write
from i2_hf.backends.sampling import Sampling
from i2_hf.claims.claim import Completion
from i2_hf.claims.evidence import Evidence, find_evidence
from i2_hf.claims.overlap import Vocabulary, terms
from i2_hf.claims.structured import JSON_IN_TAGS, Structure
from i2_hf.claims.thinking import closing_marker
from i2_hf.claims.transcript import Stops
from i2_hf.data.example import LONG_ANSWER, STRUCTURED, Example
from i2_hf.errors import ContextError, SettingError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.prompting.prompts import (
    THINKING_TOKENS,
    Prompt,
    Prompter,
    PromptSettings,
    base_template,
    default_prompt,
    main_prompt,
)

# Smaller models are near chance when asked for a letter, so they choose by likelihood.
_LETTERS_FROM_PARAMETERS = 3e9
_LEAST_ROOM = 16
_NEUTRAL_QUESTION = "What does the text say?"
# Settings that choose how to sample or what to return, or that a request has fields of its own for.
_NOT_FOR_GREEDY = {
    *("do_sample", "temperature", "top_k", "top_p", "top_h", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff", "num_return_sequences", "return_dict_in_generate"),
    *("max_length", "max_new_tokens", "stop_strings", "bos_token_id", "eos_token_id", "pad_token_id"),
    *("use_cache", "cache_implementation", "output_attentions", "output_hidden_states"),
    *("output_scores", "output_logits", "length_penalty", "early_stopping"),
}


class RequestBuilder:
    """`max_new_tokens` stands in for that of every task's prompt, and `prompts` for the probe's own."""

    def __init__(
        self,
        config: InternalInspectorConfig,
        generation_config: GenerationConfig,
        reader: StateReader,
        tokenizer: Any,
        max_new_tokens: int | None = None,
        prompts: Mapping[str, PromptSettings] | None = None,
    ) -> None:
        if tokenizer is None:
            raise SettingError(
                "Working with text needs a tokenizer: pass `tokenizer=` when you load the probe."
            )
        self.config, self.reader, self.tokenizer = config, reader, tokenizer
        self.max_new_tokens, self._prompts = max_new_tokens, {**(config.prompts or {}), **(prompts or {})}
        self._prompters: dict[str, Prompter] = {}
        self.checks_support = bool(
            config.sentences and config.training and config.training["target"] == "support"
        )

        # `generate` reads the same two configs, so that every route gives one answer.
        own, saved = (explicit_settings(one) for one in (reader.model.generation_config, generation_config))
        settings = own | saved
        if settings.get("eos_token_id") is None:
            settings["eos_token_id"] = tokenizer.eos_token_id
        trained = main_prompt(config.prompts)
        if trained and settings.get("stop_strings") == _stop_strings(trained, own):
            settings["stop_strings"] = own.get("stop_strings")  # Each task has those of its own prompt.
        self.stops = stops_for(settings, tokenizer, reader.spec.kinds)
        self._settings = {
            k: v for k, v in settings.items() if k not in _NOT_FOR_GREEDY and v != PLAIN_SETTINGS.get(k)
        }

    def prompter(self, task: str) -> Prompter:
        if task not in self._prompters:
            prompt = self._prompt(task)
            if self.max_new_tokens is not None:
                prompt = replace(prompt, max_new_tokens=self.max_new_tokens)
            self._prompters[task] = Prompter(prompt, self.tokenizer)
        return self._prompters[task]

    def chooses(self, task: str) -> bool:
        """Whether the answer is the likeliest option, and is not written."""
        return self.prompter(task).prompt.choose_by == "likelihood" and self.config.scores_whole_answers

    def request(self, example: Example) -> Request:
        if self.config.checker and example.response is not None:  # The writer has nothing to read.
            return Replay([0], Completion([], 0, 0, stopped=not example.truncated))
        prompter, limit = self.prompter(example.task), self.reader.context_length
        prompt, undated = prompter.encode(example), prompter.encode_undated(example)
        stops = self.stops_of(example)
        request: Request
        if example.response is not None:
            in_tags = stops.structure and stops.structure.calls_as == JSON_IN_TAGS
            tokens = prompter.encode_answer(example, example.response, example.tool_calls if in_tags else ())
            completion = replace(stops, strings=()).complete(prompt, tokens)
            request = Replay(
                prompt, replace(completion, stopped=not example.truncated), undated_prompt=undated
            )
        elif self.chooses(example.task):
            options = [prompter.encode_answer(example, as_reply(c)) for c in example.choices]
            request = Choose(prompt, options, list(map(len, example.choices)), undated_prompt=undated)
        else:
            stops = replace(
                stops, strings=tuple(dict.fromkeys([*prompter.prompt.stop_strings, *stops.strings]))
            )
            most = self.length_limit(example)
            if example.task in (LONG_ANSWER, STRUCTURED) and limit and self.max_new_tokens is None:
                most = min(most, max(_LEAST_ROOM, limit - len(prompt)))  # It is a ceiling, not a need.
            grammar = self.grammar(example)
            request = Write(prompt, stops, most, None, self._settings, grammar, undated_prompt=undated)

        if limit and request.size > limit:
            raise ContextError(
                f"{example.origin}: the prompt has {len(prompt):,} tokens and its answer up to "
                f"{request.size - len(prompt):,}, but the model's context holds {limit:,}. Shorten "
                f"{'its passages' if example.context else 'it'}, or lower max_new_tokens."
            )
        return request

    def stops_of(self, example: Example) -> Stops:
        structure = Structure.of(example, self.tokenizer)
        return replace(self.stops, evidence=self.evidence(example), structure=structure)

    def grammar(self, example: Example) -> str | None:
        if not example.is_structured:
            return None
        return grammar_for(example, self.stops, closing_marker(self.prompter(example.task).render(example)))

    def length_limit(self, example: Example) -> int:
        """A chat can turn thinking on or off, as with "/no_think". The default limit follows that."""
        prompter = self.prompter(example.task)
        limit = prompter.prompt.max_new_tokens
        if self.max_new_tokens is not None or "max_new_tokens" in (self.config.prompt or {}):
            return limit
        if prompter.thinks(example):
            return limit if prompter.thinks(Example("?")) else limit + THINKING_TOKENS
        return limit - THINKING_TOKENS if limit > THINKING_TOKENS and prompter.thinks(Example("?")) else limit

    def evidence(self, example: Example) -> Evidence | None:
        """For a probe that checks support. Its model would take any text of the prompt for a source."""
        if self.config.checker or not self.checks_support:
            return None
        if not (passages := "\n\n".join(find_evidence(example))):
            return None
        said = (terms(text) for text in (example.question, *(turn["content"] for turn in example.history)))
        if not (hearsay := set().union(*said) - terms(passages)):
            return None
        prompt = self.prompter(example.task).encode(Example(_NEUTRAL_QUESTION, context=passages))
        return Evidence(prompt, Vocabulary(self.tokenizer.decode(prompt)), hearsay)

    def requests(self, example: Example, wanted: Sequence[Sampling | None]) -> list[Request]:
        """One for each of `wanted`, where None is greedy."""
        request = self.request(example) if wanted else None
        if isinstance(request, Write | Choose):
            return [replace(request, sampling=sampling) for sampling in wanted]
        return [request] * len(wanted) if request else []

    def reply(self, example: Example, request: Request, completion: Completion) -> tuple[Example, str]:
        """The example with the calls that the model made, and the answer's text."""
        if isinstance(request, Write):
            example = request.stops.with_calls(example, completion)
        return example, self.text(example, request, completion)

    def text(self, example: Example, request: Request, completion: Completion) -> str:
        if isinstance(request, Choose):
            return example.choices[request.options.index(completion.tokens)]
        if isinstance(request, Write):
            return request.stops.text(completion)
        return example.response or ""

    def _prompt(self, task: str) -> Prompt:
        if task in self._prompts:
            return Prompt(**self._prompts[task])
        small = self.reader.model.num_parameters() < _LETTERS_FROM_PARAMETERS
        choose_by = "likelihood" if small and self.config.scores_whole_answers else "letter"
        settings = {"choose_by": choose_by, **(self.config.prompt or {})}
        prompt = default_prompt(task, base_template(self.tokenizer), **settings)
        if "max_new_tokens" not in settings and Prompter(prompt, self.tokenizer).thinks(Example("?")):
            return replace(prompt, max_new_tokens=prompt.max_new_tokens + THINKING_TOKENS)
        return prompt


def samplings(example: Example, temperature: float, count: int, seed: int) -> list[Sampling]:
    """The question and `seed` decide each one, so that asking for more keeps the first ones."""
    digests = (hashlib.sha256(f"{seed} {example.identity} {n}".encode()).hexdigest() for n in range(count))
    return [Sampling(temperature, int(digest[:15], 16)) for digest in digests]


def training_generation_config(current: GenerationConfig, reader: StateReader) -> GenerationConfig:
    """The `current` settings, without those of the base model that a probe turns off."""
    own, config = explicit_settings(reader.model.generation_config), copy.deepcopy(current)
    inherited = (
        name for name in PLAIN_SETTINGS if name in own and getattr(current, name) in (None, own[name])
    )
    vars(config).update({name: PLAIN_SETTINGS[name] for name in inherited})
    return config


def saved_generation_config(
    prompt: Prompt, current: GenerationConfig, reader: StateReader, tokenizer: Any
) -> GenerationConfig:
    """The greedy decoding with which the training answers were written."""
    own = explicit_settings(reader.model.generation_config)
    settings = own | explicit_settings(training_generation_config(current, reader))
    kept = {k: v for k, v in settings.items() if k not in _NOT_FOR_GREEDY or k.endswith("_token_id")}
    kept.setdefault("eos_token_id", getattr(tokenizer, "eos_token_id", None))
    return GenerationConfig(
        do_sample=False, max_new_tokens=prompt.max_new_tokens, stop_strings=_stop_strings(prompt, own), **kept
    )


def _stop_strings(prompt: Prompt, base_settings: Mapping[str, Any]) -> list[str] | None:
    return list(dict.fromkeys([*prompt.stop_strings, *stops_for({**base_settings}, None).strings])) or None


def as_reply(choice: str) -> str:
    """Replies start with a capital, so an option without one would lose for that alone."""
    return choice[:1].upper() + choice[1:]
