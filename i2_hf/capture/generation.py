"""The language model's own `generate`, with the trace of every sequence that it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList

from i2_hf.capture.batching import REPLAY_TOKENS, gather
from i2_hf.capture.content import Completion, Stops
from i2_hf.capture.features import Trace
from i2_hf.capture.live import Follower
from i2_hf.capture.reader import StateReader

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
# Inputs that a pass over the returned token ids can reproduce, or does not need.
_REPLAYABLE = {
    "input_ids",
    "attention_mask",
    "position_ids",
    "token_type_ids",
    "eos_token_id",
    "pad_token_id",
    "negative_prompt_ids",
    "negative_prompt_attention_mask",
}

# Told of a single row's progress: the answer so far, and the trace of its content.
Listener = Callable[[Completion, Trace], None]


@dataclass(frozen=True)
class Generation:
    output: Any  # what the language model returned
    steps: int  # how many tokens follow the prompt in `output.sequences`
    prompts: list[list[int]]  # without padding
    completions: list[Completion]
    traces: list[Trace]  # of the content tokens


def explicit_settings(config: GenerationConfig | None) -> dict[str, Any]:
    """The decoding settings that `config` sets, as keyword arguments for `generate`."""
    names = vars(GenerationConfig()).keys() - {"transformers_version"}
    values = vars(config).items() if config is not None else ()
    return {k: v for k, v in values if k in names and not k.startswith("_") and v is not None}


def merge_arguments(
    reader: StateReader, saved: GenerationConfig, given: dict[str, Any], tokenizer: Any
) -> dict[str, Any]:
    """The caller's arguments over the probe's `saved` settings, leaving the model's own config be."""
    own = explicit_settings(reader.model.generation_config)
    defaults = {k: v for k, v in explicit_settings(saved).items() if own.get(k) != v}
    if given.get("max_length") is not None:
        defaults.pop("max_new_tokens", None)
    arguments = defaults | given
    if (own | arguments).get("stop_strings") and tokenizer is not None:
        arguments.setdefault("tokenizer", tokenizer)
    return arguments


def stops_for(settings: dict[str, Any], tokenizer: Any) -> Stops:
    ids, strings = settings.get("eos_token_id"), settings.get("stop_strings") or ()
    return Stops(
        frozenset(() if ids is None else torch.as_tensor(ids).flatten().tolist()),
        (strings,) if isinstance(strings, str) else tuple(strings),
        tokenizer,
    )


def generate_and_trace(
    reader: StateReader,
    arguments: dict[str, Any],
    tokenizer: Any,
    every_step: bool = False,
    listener: Listener | None = None,
) -> Generation:
    """Call `generate(**arguments)`. Hooks follow it live where they can; otherwise it is replayed.

    With `every_step`, which a `listener` needs, a long answer's states are not pooled.
    """
    settings = explicit_settings(reader.model.generation_config) | arguments
    stops, compiled = stops_for(settings, tokenizer), _runs_compiled(reader, settings)
    ids, given_mask = _prompt(settings, stops)
    arguments, width = arguments | {"return_dict_in_generate": True}, ids.shape[1]

    def mask_of(sequences: Tensor) -> Tensor:
        return given_mask.repeat_interleave(len(sequences) // len(given_mask), dim=0).cpu()

    def prompts_of(sequences: Tensor) -> list[list[int]]:
        attended = mask_of(sequences)[:, given_mask.shape[1] - width :].bool()
        return [row[keep].tolist() for row, keep in zip(sequences[:, :width].cpu(), attended, strict=True)]

    def locate(sequences: Tensor) -> list[Completion]:
        rows = zip(prompts_of(sequences), sequences[:, width:].tolist(), strict=True)
        return [stops.complete(prompt, _without_padding(tokens, settings)) for prompt, tokens in rows]

    def tell_listener(follower: Follower) -> None:
        so_far = stops.complete(ids[0].tolist(), [int(token) for token in follower.tokens[:-1]])
        # The start of a stop string looks like content until the rest of it comes.
        if listener and not stops.may_be_stopping(so_far) and (traces := follower.traces([so_far])):
            listener(so_far, traces[0])

    follower = Follower(reader, None if every_step else locate, tell_listener if listener else None)
    if _step_by_step(settings):
        criteria = StoppingCriteriaList([*(arguments.get("stopping_criteria") or ()), follower])
        with follower.following(compiled):
            output = reader.generate(compiled, **arguments | {"stopping_criteria": criteria})
    else:
        output = reader.generate(compiled, **arguments)

    sequences = output.sequences
    mask, prompts, completions = mask_of(sequences), prompts_of(sequences), locate(sequences)
    live = follower.saw(sequences[:, width:])
    unfed = [c for c in completions if c.end == len(follower.tokens)]
    if live and any(reader.spec.reads_answer or c.start == c.end for c in unfed):
        live = follower.feed_last_token(output.get(reader.cache_name), mask)
    elif live and unfed:
        follower.repeat_last_step()
    if not (live and (traces := follower.traces(completions))):
        _check_replayable(settings, ids, mask, sequences[:, :width].cpu())
        traces = _replay(reader, prompts, completions, every_step)
    return Generation(output, sequences.shape[1] - width, prompts, completions, traces)


def generate_bare(reader: StateReader, arguments: dict[str, Any]) -> Any:
    settings = explicit_settings(reader.model.generation_config) | arguments
    return reader.generate(_runs_compiled(reader, settings), **arguments)


def _replay(
    reader: StateReader, prompts: list[list[int]], completions: list[Completion], every_step: bool
) -> list[Trace]:
    """The trace of each completion's content, from teacher-forced passes."""
    contexts = [c.context(prompt) for c, prompt in zip(completions, prompts, strict=True)]

    def replay(rows: list[int]) -> list[Trace]:
        return reader.replay([contexts[r] for r in rows], [completions[r].content for r in rows], every_step)

    lengths = [len(prompt) + c.end for c, prompt in zip(completions, prompts, strict=True)]
    return gather(replay, lengths, REPLAY_TOKENS)


def _step_by_step(settings: dict[str, Any]) -> bool:
    return (
        (settings.get("num_beams") or 1) == 1
        and settings.get("guidance_scale") in (None, 1)
        and not any(settings.get(name) for name in _NOT_STEP_BY_STEP)
    )


def _runs_compiled(reader: StateReader, settings: dict[str, Any]) -> bool:
    """On an accelerator, a static cache makes `generate` compile the model by itself."""
    static = "static" in (settings.get("cache_implementation") or "") or any(
        getattr(value, "is_compileable", False) for value in settings.values()
    )
    return reader.compiled or bool(settings.get("compile_config")) or (static and reader.device.type != "cpu")


def _prompt(settings: dict[str, Any], stops: Stops) -> tuple[Tensor, Tensor]:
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
        if embeddings is None and padding is not None and int(padding) not in stops.token_ids:
            mask = (ids != padding).long()
    return ids, mask


def _without_padding(tokens: list[int], settings: dict[str, Any]) -> list[int]:
    """A row that the caller's own criterion stopped has no stop token, only padding after it."""
    while settings.get("stopping_criteria") and tokens[-1:] == [settings.get("pad_token_id")]:
        tokens = tokens[:-1]
    return tokens


def _check_replayable(settings: dict[str, Any], ids: Tensor, mask: Tensor, echo: Tensor) -> None:
    unseen = [k for k, v in settings.items() if isinstance(v, Tensor) and k not in _REPLAYABLE]
    given = ids.cpu().repeat_interleave(len(echo) // len(ids), dim=0)
    # Token healing may rewrite the prompt's last token, and nothing before it.
    if mask.shape != echo.shape or not torch.equal(given[:, :-1], echo[:, :-1]):
        unseen.append("the prompt as it was fed")
    if unseen:
        raise ValueError(
            "This decoding mode gets its confidence from a second pass over the returned token "
            f"ids, which do not hold {' or '.join(unseen)}. Pass the whole prompt as input_ids, "
            "or use greedy or sampled decoding with the default cache."
        )
