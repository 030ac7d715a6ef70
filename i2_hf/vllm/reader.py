"""A `StateReader` whose passes vLLM runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from i2_hf.backends.batched import decode
from i2_hf.backends.batching import Limits
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.backends.runner import Caching
from i2_hf.backends.taps import sample_ids
from i2_hf.claims.claim import Completion
from i2_hf.claims.transcript import Stops
from i2_hf.errors import ModelError, SettingError
from i2_hf.features.trace import FeatureSpec, Trace, state_tolerance
from i2_hf.vllm.decoder import VllmDecoder
from i2_hf.vllm.support import WAY_OUT

# Takes the layers and the state types to read. It gives the same decoder for the same two.
Connect = Callable[[tuple[int, ...], tuple[str, ...]], VllmDecoder]
_BATCH_TOKENS = 2**22  # vLLM keeps within its own memory, whatever it is sent.
_TEXT_ONLY = "Inside vLLM, a probe takes text: use `answer`, `inspect` or `score`."


class VllmReader(StateReader):
    """`language_model` only says which model this is. It never runs."""

    def __init__(self, language_model: Any, spec: FeatureSpec, connect: Connect) -> None:
        self.language_model = self.model = language_model
        self.spec, self.caching, self.missing_states = spec, Caching.SHARED, {}
        self.taps, self._paths = [], []
        self._connect = connect

    @property
    def decoder(self) -> VllmDecoder:
        return self._connect(self.spec.layers, self.spec.state_types)

    @property
    def context_length(self) -> int:
        """vLLM needs room for one token after an answer's last."""
        return int(self.decoder.client.config.model_config.max_model_len) - 1

    @property
    def limits(self) -> Limits:
        return replace(super().limits, batch_tokens=_BATCH_TOKENS)

    def replay(
        self,
        prompts: Sequence[list[int]],
        completions: Sequence[Completion],
        every_step: bool = False,
        statistics: bool = True,
    ) -> list[Trace]:
        """The states are always summed, and the statistics always given."""
        return self.decoder.replay(prompts, completions)

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise SettingError(_TEXT_ONLY)

    def generate(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise SettingError(_TEXT_ONLY)

    def check_states(self) -> None:
        """Write a few tokens. Their states must add up within a block, and match those of a replay."""
        prompt = sample_ids(self.model, 8)
        [(answer, live)] = decode(self, [Write(prompt, Stops(frozenset()), 3)])
        problem = next(filter(None, self.decoder.client.call("i2_hf_problem")), None)
        if not problem:
            [replayed] = self.replay([prompt], [answer])
            if not live.distance(replayed) < state_tolerance(self.model.dtype):
                problem = "those of decoding differ from those of one pass"
        if problem:
            raise ModelError(
                f"The states that vLLM gives are not the model's: {problem}. "
                f"Try again with VLLM_DISABLE_COMPILE_CACHE=1, or with --enforce-eager. {WAY_OUT}"
            )
