"""Forward passes of a language model, with the states that a probe reads."""

import inspect
import math
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from i2_hf.backends import hooks
from i2_hf.backends.batching import Limits, limits_for
from i2_hf.backends.rope import RopeScaling
from i2_hf.backends.taps import Tap, find_taps, input_device, refusal, unwrap
from i2_hf.features.trace import FeatureSpec

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Caching(IntEnum):
    """How far a model's cache gives what one plain pass over the row gives. Each implies those before."""

    NONE = 0
    ONE_ROW = 1  # It decodes rows that have no padding.
    PADDED = 2  # Rows may be padded on the left, copied and dropped.
    SHARED = 3  # It is keys and values alone, so rows can share those of a prefix.


class Recording:
    """The tapped states at the last `steps` positions of the latest forward pass."""

    def __init__(self, taps: list[Tap], spec: FeatureSpec, steps: int) -> None:
        self.taps, self.spec, self.steps = taps, spec, steps
        self.outputs: dict[int, Tensor] = {}

    def keep(self, index: int, output: Any) -> None:
        self.outputs[index] = self.taps[index].read(output, self.steps)

    @property
    def complete(self) -> bool:
        return len(self.outputs) == len(self.taps)

    def take(self, rows: int) -> Tensor:
        """Hand over the states: (rows, steps, layers, state types, hidden)."""
        if not self.complete:
            raise RuntimeError("The language model ran without calling the hooks that read it.")
        outputs = [self.outputs.pop(index) for index in range(len(self.taps))]
        device = outputs[0].device
        # OPT's feed-forward output is flat, and gets its rows back here.
        states = [x.reshape(rows, -1, x.shape[-1])[:, -self.steps :].to(device) for x in outputs]
        return torch.unflatten(torch.stack(states, dim=2), 2, (len(self.spec.layers), -1))


class _TapsRead(Exception):
    """Ends a pass whose later layers nobody reads."""


class Runner:
    """A language model, and the taps on it that `spec` asks for.

    `missing_states` has the layers that lack each state type. Those states read as zeros.
    """

    def __init__(self, language_model: Any, spec: FeatureSpec) -> None:
        self.language_model, self.spec = language_model, spec
        self.model = unwrap(language_model)
        self.caching = Caching.NONE
        self._arguments = set(inspect.signature(self.model.forward).parameters)
        self.cache_name = next((name for name in _CACHE_NAMES if name in self._arguments), "past_key_values")
        with hooks.eagerly(hooks.compiled_calls(list(language_model.modules()))):
            available = find_taps(language_model)

        layers = {number: available.layers[number] for number in spec.layers}
        self.missing_states = {
            kind: lacking
            for kind in spec.state_types
            if (lacking := [number for number, taps in layers.items() if kind not in taps])
        }
        self.taps = [
            taps.get(kind) or replace(taps["residual"], scale=0.0)
            for taps in layers.values()
            for kind in spec.state_types
        ]
        if not any(tap.scale for tap in self.taps):
            raise refusal(
                self.model,
                f"layers {list(spec.layers)} have no {' or '.join(spec.state_types)} output; "
                'add "residual" to state_types, or choose other layers',
            )
        self.final = available.final
        self._tapped = [tap.module for tap in self.taps]
        self._tapped_run_once = available.repeated.isdisjoint(self._tapped)
        readable = {tap.module for taps in available.layers for tap in taps.values()}
        self._paths = _paths_to(self.model, readable)
        self.rope = RopeScaling.of(self.model.config.get_text_config())
        # Such a model keeps its frequencies in its rotary module, where all threads write them.
        self._rope_lock = threading.RLock() if self.rope.limit < math.inf else None

    @property
    def device(self) -> torch.device:
        return input_device(self.model)

    @property
    def context_length(self) -> int | None:
        length = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        return length if length and length > 0 else None

    @property
    def limits(self) -> Limits:
        return limits_for(self.model, self.device)

    @property
    def may_pad(self) -> bool:
        """Whether rows of any lengths can share a pass, and each still gets what it would alone."""
        return self.caching >= Caching.PADDED and self.rope.limit == math.inf

    @property
    def compiled(self) -> bool:
        """Whether any of the layers runs compiled. It is asked at every pass."""
        return bool(self._compiled_calls())

    def reads_as_alone(self, mask: Tensor, shortest: int, new_tokens: int = 0) -> bool:
        """Whether a caller's batch, after `new_tokens` of decoding, gives each row its own states.

        `shortest` is the length of the shortest prompt.
        """
        width, mask = mask.shape[1], pad(mask.long(), (0, min(new_tokens, 1)), value=1)
        starts = (pad(mask, (1, 0)).diff() > 0).sum(1)
        if starts.max() > 1:  # Padding between tokens.
            return False
        padded = not mask[:, 0].all()  # On the right it changes nothing.
        needed = Caching.PADDED if padded else Caching.ONE_ROW if new_tokens else Caching.NONE
        same_rope = self.rope.regime(shortest) == self.rope.regime(width + new_tokens)
        return self.caching >= needed and same_rope

    def generate(self, compiled: bool, **arguments: Any) -> Any:
        """The language model's own `generate`."""
        if compiled:  # A hook that comes and goes would make it compile again.
            return self.language_model.generate(**arguments)
        rotary = [m for m in self.model.modules() if hasattr(m, "rope_type")] if self._rope_lock else []
        with (
            hooks.contiguous_input(self.model.get_output_embeddings()),
            hooks.holding(self._rope_lock, rotary) if self._rope_lock else nullcontext(),
        ):
            return self.language_model.generate(**arguments)

    def run(self, ids: Tensor, mask: Tensor, steps: int, **kwargs: Any) -> tuple[Tensor, Any]:
        """One forward pass: the states at the last `steps` positions, and the model's output.

        `ids` is (rows, new tokens) and `mask` is (rows, cached + new tokens).
        """
        recording = Recording(self.taps, self.spec, steps)
        output = self.forward(ids, mask, on_tap=recording.keep, **{"logits_to_keep": steps} | kwargs)
        return recording.take(len(ids)), output

    def run_to_final(
        self, ids: Tensor, mask: Tensor, steps: int, **kwargs: Any
    ) -> tuple[Tensor, Tensor, Any]:
        """`run`, and between its results the last states before the logits: (rows, steps, hidden)."""
        recording = Recording([self.final], replace(self.spec, layers=(0,)), steps)
        with self.watch([self.final.module], recording.keep):
            states, output = self.run(ids, mask, steps, **{"use_cache": False} | kwargs)
        return states, recording.take(len(ids))[:, :, 0, 0], output

    def run_to_taps(self, ids: Tensor, mask: Tensor, steps: int, **kwargs: Any) -> Tensor:
        """The states of `run`, from a pass that ends with the last of them."""
        recording = Recording(self.taps, self.spec, steps)
        may_end = self._tapped_run_once and not self._resets_rope(mask)

        def keep(index: int, output: Any) -> None:
            recording.keep(index, output)
            if may_end and recording.complete:
                raise _TapsRead

        with suppress(_TapsRead):
            self.forward(ids, mask, logits_to_keep=1, on_tap=keep, **kwargs)
        return recording.take(len(ids))

    def forward(
        self, ids: Tensor, mask: Tensor, logits_to_keep: int, on_tap: hooks.Hook | None = None, **kwargs: Any
    ) -> Any:
        """The model's output. Compiled code would compile anew for our shapes, so we step around it."""
        ids, mask, compiled = ids.to(self.device), mask.to(self.device), self._compiled_calls()
        if (cache := kwargs.pop("cache", None)) is not None:
            kwargs[self.cache_name] = cache
        # A model without attention would multiply its one new token by the whole mask.
        recurrent = ids.shape[1] < mask.shape[1] and set(getattr(cache, "is_linear", ())) == {True}
        if "logits_to_keep" in self._arguments:
            # Indices make the head's input contiguous, for a model on which we set no plain hook.
            by_index = compiled and logits_to_keep
            kwargs["logits_to_keep"] = torch.arange(-logits_to_keep, 0) if by_index else logits_to_keep
        if "position_ids" in self._arguments and kwargs.get("position_ids") is None:
            kwargs["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        with (
            _watch(self._tapped, on_tap, bool(compiled)) if on_tap else nullcontext(),
            hooks.eagerly(compiled),
            hooks.contiguous_input(None if compiled else self.model.get_output_embeddings()),
            self._rope_lock or nullcontext(),
        ):
            if self._resets_rope(mask):
                self.language_model(input_ids=ids[:1, :1], use_cache=False)
            return self.language_model(input_ids=ids, attention_mask=None if recurrent else mask, **kwargs)

    def watch(self, modules: list[nn.Module], hook: hooks.Hook) -> AbstractContextManager[None]:
        return _watch(modules, hook, self.compiled)

    def _resets_rope(self, mask: Tensor) -> bool:
        """Dynamic frequencies stay those of the longest row so far, until a short one comes."""
        return self.rope.dynamic and self.rope.regime(mask.shape[1]) > 0

    def _compiled_calls(self) -> list[tuple[nn.Module, str]]:
        return hooks.compiled_calls([self.language_model, *map(self.model.get_submodule, self._paths)])


def _watch(modules: list[nn.Module], hook: hooks.Hook, compiled: bool) -> AbstractContextManager[None]:
    """On a compiled model, a plain hook could disturb another thread that is compiling it."""
    return (hooks.watch_compiled if compiled else hooks.watch)(modules, hook)


def _paths_to(model: Any, modules: set[nn.Module]) -> list[str]:
    """The names of `modules` and of all that hold them, outermost first."""
    paths = [name.split(".") for name, module in model.named_modules() if module in modules]
    return sorted({".".join(path[:depth]) for path in paths for depth in range(len(path) + 1)})
