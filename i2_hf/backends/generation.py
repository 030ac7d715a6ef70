"""The language model's own `generate`, with the trace of every sequence that it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from i2_hf.backends.batching import gather
from i2_hf.backends.follower import Follower
from i2_hf.backends.grammar import GrammarProcessor
from i2_hf.backends.reader import StateReader, check_replayable
from i2_hf.backends.requests import Write
from i2_hf.backends.sampling import Picker, pick_tokens
from i2_hf.claims.claim import Completion
from i2_hf.claims.transcript import Stops
from i2_hf.errors import SettingError
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.trace import Trace

# Each of these reorders rows, feeds tokens that are later rejected, or adds forward passes.
_NOT_STEP_BY_STEP = (
    "assistant_model",
    "assistant_early_exit",
    "prompt_lookup_num_tokens",
    "use_mtp",
    "prefill_chunk_size",
    "token_healing",
    "custom_generate",
)
# What leaves greedy decoding plain, in place of a model's own settings.
PLAIN_SETTINGS = {"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0}

Kwargs = dict[str, Any]  # of `generate`


@dataclass(frozen=True)
class Generation:
    output: Any  # what the language model returned
    steps: int  # how many tokens follow the prompt in `output.sequences`
    prompts: list[list[int]]  # without padding
    completions: list[Completion]
    traces: list[Trace]  # of the content tokens


def explicit_settings(config: GenerationConfig | None) -> Kwargs:
    """The decoding settings that `config` sets, as keyword arguments for `generate`."""
    names = vars(GenerationConfig()).keys() - {"transformers_version"}
    values = vars(config).items() if config is not None else ()
    return {k: v for k, v in values if k in names and not k.startswith("_") and v is not None}


def merge_arguments(reader: StateReader, saved: GenerationConfig, given: Kwargs, tokenizer: Any) -> Kwargs:
    """The caller's arguments over the probe's `saved` settings, leaving the model's own config be."""
    base = explicit_settings(reader.model.generation_config)
    defaults = {k: v for k, v in explicit_settings(saved).items() if base.get(k) != v}
    if given.get("max_length") is not None:
        defaults.pop("max_new_tokens", None)
    arguments = _cache_setting(reader) | defaults | given
    if (base | arguments).get("stop_strings") and tokenizer is not None:
        arguments.setdefault("tokenizer", tokenizer)
    return arguments


def _cache_setting(reader: StateReader) -> Kwargs:
    """Some models are published with the `use_cache: false` of their training."""
    return {"use_cache": True} if reader.caching else {}


def stops_for(settings: Kwargs, tokenizer: Any, kinds: tuple[str, ...] = ()) -> Stops:
    if kinds and tokenizer is None:
        raise SettingError("A probe for sentences needs a tokenizer: pass `tokenizer=` when you load it.")
    ids, strings = settings.get("eos_token_id"), settings.get("stop_strings") or ()
    return Stops(
        frozenset(() if ids is None else torch.as_tensor(ids).flatten().tolist()),
        (strings,) if isinstance(strings, str) else tuple(strings),
        tokenizer,
        kinds,
    )


def generate_and_trace(
    reader: StateReader,
    arguments: Kwargs,
    stops_of: Callable[[list[int]], Stops],
    every_step: bool = False,
    on_step: Callable[[Accumulator], None] | None = None,
) -> Generation:
    """Call `generate(**arguments)`. Hooks follow it live where they can; otherwise it is replayed.

    `stops_of` gives a prompt's stops. With `every_step`, a long answer's states are not pooled.
    `on_step` is told of each step of the first row.
    """
    settings = explicit_settings(reader.model.generation_config) | arguments
    compiled = _runs_compiled(reader, settings)
    arguments = arguments | {"return_dict_in_generate": True}
    ids, mask = (
        rows.repeat_interleave(settings.get("num_return_sequences") or 1, 0) for rows in _prompt(settings)
    )
    mask, width = mask.cpu(), ids.shape[1]
    prompts = _unpadded(ids, mask)
    accumulators = [Accumulator(stops_of(prompt), prompt, every_step=every_step) for prompt in prompts]
    # A row that the caller's own criterion stopped has no stop token, only padding after it.
    padding = settings.get("pad_token_id") if settings.get("stopping_criteria") else None
    padding = None if padding in accumulators[0].transcript.stops.token_ids else padding
    follower = Follower(reader, accumulators, padding, on_step)
    if step_by_step(settings) and reader.caching:
        criteria = StoppingCriteriaList([*(arguments.get("stopping_criteria") or ()), follower])
        with follower.following(compiled):
            output = reader.generate(compiled, **arguments | {"stopping_criteria": criteria})
    else:
        output = reader.generate(compiled, **arguments)

    sequences = output.sequences
    steps = sequences.shape[1] - width
    rows = [_without(padding, row) for row in sequences[:, width:].tolist()]
    shortest = int(mask.sum(1).min())
    if follower.saw(sequences[:, width:]) and reader.reads_as_alone(mask, shortest, len(follower.tokens)):
        follower.hand_over(ends=len(follower.tokens) > steps)
        completions = [_completion(*pair) for pair in zip(accumulators, rows, strict=True)]
        unfed = [answer for answer in completions if answer.end == len(follower.tokens)]
        if any(reader.spec.reads_answer or not answer.content for answer in unfed):
            follower.feed_last_token(output.get(reader.cache_name), mask)
        elif unfed:
            follower.repeat_last_step()
        traces = [trace for a, c in zip(accumulators, completions, strict=True) if (trace := a.trace(c))]
        if len(traces) == len(completions):
            return Generation(output, steps, prompts, completions, traces)

    check_replayable(
        settings, [] if _holds_prompt(sequences[:, :width], ids, mask) else ["the prompt as it was fed"]
    )
    prompts = _unpadded(sequences[:, :width], mask)
    completions = [stops_of(prompt).complete(prompt, row) for prompt, row in zip(prompts, rows, strict=True)]

    def replay(batch: list[int]) -> list[Trace]:
        return reader.replay([prompts[r] for r in batch], [completions[r] for r in batch], every_step)

    lengths = [len(prompt) + c.end for c, prompt in zip(completions, prompts, strict=True)]
    traces = gather(replay, lengths, reader.limits.batch_tokens)
    return Generation(output, steps, prompts, completions, traces)


def _unpadded(ids: Tensor, mask: Tensor) -> list[list[int]]:
    attended = mask[:, mask.shape[1] - ids.shape[1] :].bool()
    return [row[keep].tolist() for row, keep in zip(ids.cpu(), attended, strict=True)]


def _completion(accumulator: Accumulator, tokens: list[int]) -> Completion:
    """The answer in the `tokens` that `generate` returned. The accumulator may have seen more or fewer."""
    transcript = accumulator.transcript
    if len(transcript.tokens) > len(tokens):
        return transcript.stops.complete(transcript.prompt, tokens)
    return transcript.read(tokens).completion()


def generate_request(reader: StateReader, request: Write, pick: Picker | None) -> tuple[Completion, Trace]:
    """For what our own loop cannot write: beams, say, or any answer of a model with an odd cache."""

    def force(ids: Tensor, scores: Tensor) -> Tensor:
        step = ids.shape[1] - len(request.prompt)
        token = pick(scores) if pick else pick_tokens(scores, [request.sampling], [step])
        return torch.full_like(scores, -torch.inf).scatter(1, token[:, None], 0)

    stops, arguments = request.stops, _arguments(reader, request)
    if pick or request.sampling:  # A sample is one sequence, so it takes no beams.
        arguments |= {"logits_processor": [force], "num_beams": 1}
    if request.grammar:
        held = GrammarProcessor(request.grammar, stops)
        arguments["logits_processor"] = [held, *arguments.get("logits_processor", ())]
    if stops.strings:
        arguments |= {"stop_strings": list(stops.strings), "tokenizer": stops.tokenizer}
    generation = generate_and_trace(reader, arguments, lambda _: stops)
    return generation.completions[0], generation.traces[0]


def logits_processors(reader: StateReader, request: Write) -> LogitsProcessorList:
    """Those that `generate` would make of the request's settings."""
    if not request.settings:
        return LogitsProcessorList()

    def instead_of_decoding(_model: Any, _ids: Tensor, logits_processor: Any, **_: Any) -> Any:
        return logits_processor

    no_cache = {"use_cache": False, "cache_implementation": None, "stop_strings": None}
    return reader.model.generate(
        **_arguments(reader, request) | no_cache, custom_generate=instead_of_decoding
    )


def generate_bare(reader: StateReader, arguments: Kwargs) -> Any:
    settings = explicit_settings(reader.model.generation_config) | arguments
    return reader.generate(_runs_compiled(reader, settings), **arguments)


def _arguments(reader: StateReader, request: Write) -> Kwargs:
    ids = torch.tensor([request.prompt], device=reader.device)
    return {
        **PLAIN_SETTINGS,
        **_cache_setting(reader),
        **request.settings,
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "do_sample": False,
        "max_new_tokens": request.max_new_tokens,
        "eos_token_id": sorted(request.stops.token_ids) or None,
    }


def step_by_step(settings: Mapping[str, Any]) -> bool:
    return (
        (settings.get("num_beams") or 1) == 1
        and settings.get("guidance_scale") in (None, 1)
        and not any(settings.get(name) for name in _NOT_STEP_BY_STEP)
    )


def _runs_compiled(reader: StateReader, settings: Kwargs) -> bool:
    """On an accelerator, a static cache makes `generate` compile the model by itself."""
    static = "static" in (settings.get("cache_implementation") or "") or any(
        getattr(value, "is_compileable", False) for value in settings.values()
    )
    return reader.compiled or bool(settings.get("compile_config")) or (static and reader.device.type != "cpu")


def _prompt(settings: Kwargs) -> tuple[Tensor, Tensor]:
    """The ids that the returned sequences start with, and the mask that `generate` will use."""
    ids, mask = settings.get("input_ids"), settings.get("attention_mask")
    embeddings = settings.get("inputs_embeds")
    if ids is None and embeddings is not None:
        ids = torch.zeros((len(embeddings), 0), dtype=torch.long)
    elif ids is None:
        ids = torch.tensor([[settings.get("bos_token_id") or 0]])
    if mask is None:
        mask = torch.ones((ids if embeddings is None else embeddings).shape[:2], dtype=torch.long)
        padding = settings.get("pad_token_id")
        stop_tokens = stops_for(settings, None).token_ids
        if embeddings is None and padding is not None and int(padding) not in stop_tokens:
            mask = (ids != padding).long()
    return ids, mask


def _without(padding: int | None, tokens: list[int]) -> list[int]:
    while tokens[-1:] == [padding]:
        tokens = tokens[:-1]
    return tokens


def _holds_prompt(echo: Tensor, ids: Tensor, mask: Tensor) -> bool:
    """Token healing may rewrite the prompt's last token, and nothing before it."""
    return mask.shape == echo.shape and torch.equal(ids[:, :-1].cpu(), echo[:, :-1].cpu())
