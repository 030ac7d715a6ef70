"""Choose the engine that a server decodes with. A new engine is a file, and a line in `ENGINES`."""

import warnings
from collections.abc import Callable

import torch

from i2_hf.backends.batch_engine import BatchEngine
from i2_hf.backends.continuous import ContinuousEngine
from i2_hf.backends.decoding import Decoder, Engine
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.claims.transcript import Stops
from i2_hf.errors import InspectorWarning, ModelError
from i2_hf.features.trace import state_tolerance

# The fastest first. Each is made from a reader and the size of its cache, in tokens.
ENGINES: dict[str, Callable[[StateReader, int], Engine]] = {
    "continuous": ContinuousEngine,
    "serial": BatchEngine,
}
_CHECKED_TOKENS = 3


def open_engine(reader: StateReader, tokens: int) -> tuple[str, Decoder | None]:
    """The first engine that gives this model's true states, and its name. Some models have none."""
    if reader.decoder:
        return "vllm", reader.decoder
    for name, engine in ENGINES.items():
        try:
            decoder = Decoder(reader, engine(reader, tokens))
            _check(decoder)
        except Exception as error:  # An engine that does not know a model fails in any way.
            message = (
                f"The {name} engine cannot run this model ({type(error).__name__}: {str(error)[:200]}). "
                "Requests will take turns, which is slower when there are several."
            )
            warnings.warn(message, InspectorWarning, stacklevel=2)
        else:
            return name, decoder
    return "serial", None


def _check(decoder: Decoder) -> None:
    """Write three answers, each joining a running batch, and compare their states with a replay's."""
    reader = decoder.reader
    size = reader.model.config.get_text_config().vocab_size
    ids = torch.randint(size // 8, size // 2, (24,), generator=torch.Generator().manual_seed(0)).tolist()
    prompts, accumulators = [ids[:19], ids[-3:], ids], []  # The first and last share a page.
    try:
        for prompt in prompts:
            request = Write(prompt, Stops(frozenset()), _CHECKED_TOKENS)
            accumulators.append(decoder.add(f"check {len(prompt)}", request))
            decoder.step()
        for _ in range(len(prompts) * _CHECKED_TOKENS):
            decoder.step()
        decoder.reset()
    finally:
        decoder.engine.release()

    tolerance = state_tolerance(reader.model.dtype)
    answers = [accumulator.completion() for accumulator in accumulators]
    replays = reader.replay(prompts, answers)
    for accumulator, answer, replayed in zip(accumulators, answers, replays, strict=True):
        live = accumulator.trace(answer)
        assert live is not None
        logprob_gap = (live.logprobs - replayed.logprobs).abs().max()
        if not (live.distance(replayed) < tolerance and logprob_gap < 10 * tolerance):
            raise ModelError("its states differ from those of a plain pass")
