"""Run a language model and keep the states that a probe reads."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from i2_hf.capture import key_values
from i2_hf.capture.content import Completion
from i2_hf.capture.features import FeatureSpec, Trace
from i2_hf.capture.hooks import contiguous_input, first_tensor, watch
from i2_hf.capture.layers import Tap, find_taps, input_device, unwrap
from i2_hf.capture.pooling import RunningPool

_PART_STEPS = 128


class Recording:
    """The tapped states at the last `steps` positions of the latest forward pass."""

    def __init__(self, taps: list[Tap], spec: FeatureSpec, steps: int) -> None:
        self.taps, self.spec, self.steps = taps, spec, steps
        self.outputs: dict[int, Tensor] = {}

    def keep(self, index: int, output: Any) -> None:
        tensor = first_tensor(output)
        assert tensor is not None
        if tensor.dim() == 3:  # OPT's feed-forward output is flat; `take` gives it its rows back.
            tensor = tensor[:, -self.steps :]
        # Multiplying copies, so that no view keeps the whole sequence alive.
        self.outputs[index] = tensor.detach() * self.taps[index].scale

    @property
    def complete(self) -> bool:
        return len(self.outputs) == len(self.taps)

    def take(self, rows: int) -> Tensor:
        """Hand over the states: (rows, steps, layers, state types, hidden)."""
        if not self.complete:
            raise RuntimeError("The language model ran without calling the hooks that read it.")
        outputs = [self.outputs.pop(index) for index in range(len(self.taps))]
        device = outputs[0].device
        states = [x.reshape(rows, -1, x.shape[-1])[:, -self.steps :].to(device) for x in outputs]
        return torch.unflatten(torch.stack(states, dim=2), 2, (len(self.spec.layers), -1))


class StateReader:
    """A language model, and the taps on it that `spec` asks for."""

    def __init__(self, language_model: Any, spec: FeatureSpec) -> None:
        self.language_model, self.spec = language_model, spec
        self.model = unwrap(language_model)
        self._arguments = set(inspect.signature(self.model.forward).parameters)
        self.cache_name = "cache" if "cache" in self._arguments else "past_key_values"
        self._paths = [name for name, _ in self.model.named_modules()]
        with self.hookable():
            taps = find_taps(language_model)
            self.taps = [taps[layer][kind] for layer in spec.layers for kind in spec.state_types]
            with torch.no_grad():
                ids = torch.zeros((1, 1), dtype=torch.long, device=self.device)
                sample = self.model(ids, attention_mask=torch.ones_like(ids), use_cache=True)
        self.caches_keys_and_values = key_values.is_plain(sample.get(self.cache_name))
        self._paths = _paths_to(
            self.model, {self.model.get_output_embeddings(), *(t.module for t in self.taps)}
        )

    @property
    def device(self) -> torch.device:
        return input_device(self.model)

    @property
    def context_length(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @property
    def compiled(self) -> bool:
        """Whether compiled code is on the way to a module that we hook. It is asked at every pass."""
        return hasattr(self.language_model, "_orig_mod") or any(
            module._compiled_call_impl or hasattr(module.forward, "_torchdynamo_orig_callable")
            for module in map(self.model.get_submodule, self._paths)
        )

    @contextmanager
    def hookable(self) -> Iterator[None]:
        """For passes of our own. Compiled code would overlook their hooks, so they step around it."""
        eager = torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()
        with eager, contiguous_input(self.model.get_output_embeddings()):
            yield

    def generate(self, compiled: bool, **arguments: Any) -> Any:
        # A hook that comes and goes would make a compiled model compile again.
        with contiguous_input(None if compiled else self.model.get_output_embeddings()):
            return self.language_model.generate(**arguments)

    def run(self, ids: Tensor, mask: Tensor, steps: int, **kwargs: Any) -> tuple[Tensor, Any]:
        """One forward pass: the states at the last `steps` positions, and the model's output.

        `ids` is (rows, new tokens) and `mask` is (rows, cached + new tokens).
        """
        ids, mask = ids.to(self.device), mask.to(self.device)
        if "cache" in kwargs:
            kwargs[self.cache_name] = kwargs.pop("cache")
        if "logits_to_keep" in self._arguments:
            kwargs.setdefault("logits_to_keep", steps)
        if "position_ids" in self._arguments and kwargs.get("position_ids") is None:
            kwargs["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        recording = Recording(self.taps, self.spec, steps)
        with self.hookable(), watch([tap.module for tap in self.taps], recording.keep):
            output = self.language_model(input_ids=ids, attention_mask=mask, **kwargs)
        return recording.take(len(ids)), output

    @torch.no_grad()
    def replay(
        self,
        contexts: Sequence[list[int]],
        answers: Sequence[list[int]],
        every_step: bool = False,
        share_opening: bool = False,
    ) -> list[Trace]:
        """The trace of each answer after its context, teacher-forced.

        `share_opening` feeds the tokens that all rows start with only once, in a pass of their own.
        """
        if max(map(len, answers)) >= _PART_STEPS and self.caches_keys_and_values:
            return [self._replay_in_parts(*row, every_step) for row in zip(contexts, answers, strict=True)]
        ids, mask = pad_left([c + a for c, a in zip(contexts, answers, strict=True)])
        steps = max(map(len, answers)) + 1
        opening, shared = self.feed_opening(contexts if share_opening else [])
        # A padded row's opening reaches past the cached columns, so the end of it is fed again.
        cache = key_values.behind_padding(opening, (1 - mask).sum(1)) if shared else None
        states, output = self.run(ids[:, shared:], mask, steps, cache=cache, use_cache=bool(shared))
        return [
            Trace.from_logits(
                states[row, -len(answer) - 1 :],
                output.logits[row, -len(answer) - 1 :],
                torch.tensor(answer, dtype=torch.long),
            )
            for row, answer in enumerate(answers)
        ]

    def feed_opening(self, prompts: Sequence[list[int]]) -> tuple[DynamicCache, int]:
        """A cache of the tokens that all of several prompts start with, and their number."""
        # A cache made without a config keeps every position, also for sliding-window layers.
        cache, columns = DynamicCache(), zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda ids: len(set(ids)) == 1, columns)))
        if not shared or len(prompts) == 1 or not self.caches_keys_and_values:
            return cache, 0
        self.run(*pad_left([prompts[0][:shared]]), 1, cache=cache, use_cache=True)
        return cache, shared

    def _replay_in_parts(self, context: list[int], answer: list[int], every_step: bool) -> Trace:
        """A long answer's logits would take far more memory than its keys and values do."""
        ids, cache, pool = torch.tensor([context + answer]), DynamicCache(), RunningPool()
        whole, parts = Completion(answer, 0, len(answer), stopped=True), []
        for step in range(0, len(answer) + 1, _PART_STEPS):
            steps = min(_PART_STEPS, len(answer) + 1 - step)
            so_far = ids[:, : len(context) - 1 + step + steps]
            new = so_far[:, cache.get_seq_length() :]
            [states], output = self.run(new, torch.ones_like(so_far), steps, cache=cache, use_cache=True)
            tokens = torch.tensor(answer[step : step + steps], dtype=torch.long)
            if not every_step:
                pool.add(states, whole)
                states = states[:0].clone()
            parts.append(Trace.from_logits(states, output.logits[0, -steps:], tokens)[:3])
            del output  # Or its logits would outlive the next pass.
        trace = pool.finish(Trace(*map(torch.cat, zip(*parts, strict=True))), whole)
        assert trace is not None
        return trace

    def read_masked(
        self, ids: Tensor, mask: Tensor, answer_mask: Tensor, **kwargs: Any
    ) -> tuple[list[Trace], Any]:
        """The trace of the tokens under `answer_mask`, and the model's output at every position."""
        spans = _masked_spans(mask, answer_mask)
        first = min(start for start, _ in spans) - 1
        if "logits_to_keep" in self._arguments:
            kwargs["logits_to_keep"] = 0
        states, output = self.run(ids, mask, ids.shape[1] - first, **kwargs)
        traces = [
            Trace.from_logits(
                states[row, start - 1 - first : end - first],
                output.logits[row, start - 1 : end].detach(),
                ids[row, start:end],
            )
            for row, (start, end) in enumerate(spans)
        ]
        return traces, output


def pad_left(rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
    """Ids and attention mask, both (rows, longest). The mask hides the padding, so any id does."""
    width = max(map(len, rows))
    ids = [[0] * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(ids), torch.tensor(mask)


def _paths_to(model: Any, modules: set[Any]) -> list[str]:
    """The names of `modules` and of all that hold them, outermost first."""
    paths = [name.split(".") for name, module in model.named_modules() if module in modules]
    return sorted({".".join(path[:depth]) for path in paths for depth in range(len(path) + 1)})


def _masked_spans(mask: Tensor, answer_mask: Tensor) -> list[tuple[int, int]]:
    if answer_mask.shape != mask.shape:
        raise ValueError(
            f"answer_mask has shape {tuple(answer_mask.shape)}, but the input has "
            f"{tuple(mask.shape)}. Give one value per token: 1 on the answer, 0 elsewhere."
        )
    spans = []
    for row, (attended, marked) in enumerate(zip(mask.tolist(), answer_mask.tolist(), strict=True)):
        length = sum(map(bool, marked))
        start = next((i for i, value in enumerate(marked) if value), len(marked))
        before = attended[start - 1 : start + length] if start else [0]
        if length and not (all(marked[start : start + length]) and all(before)):
            raise ValueError(
                f"answer_mask must mark one unbroken run of tokens that follows a prompt token, "
                f"with no padding between them or inside it. Row {row} does not."
            )
        spans.append((start, start + length))
    return spans
