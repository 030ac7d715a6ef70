"""What writes the answers: the continuous engine, or for a model that it cannot run, a slower one."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from i2_hf.backends.continuous import ContinuousEngine, Predictions
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.backends.sampling import pick_tokens
from i2_hf.claims.transcript import Stops
from i2_hf.errors import InspectorWarning, ModelError
from i2_hf.features.trace import Step, distribution
from i2_hf.serving.generation import Generation

_SERIAL_ROWS = 8
_TRIAL_TOKENS = 3


@dataclass
class _Row:
    unfed: list[int]
    length: int = 0
    cache: Any = None


class SerialEngine:
    """The requests take turns, each with the model's own cache. It has the methods of `ContinuousEngine`."""

    def __init__(self, reader: StateReader) -> None:
        self._reader = reader
        self._rows: dict[str, _Row] = {}

    def add(self, key: str, request: Write) -> None:
        self._rows[key] = _Row(request.prompt)

    def remove(self, key: str) -> None:
        del self._rows[key]

    def predict(self) -> Predictions:
        keys = list(islice(self._rows, _SERIAL_ROWS))
        states, logits = zip(*(self._feed(self._rows[key]) for key in keys), strict=True)
        return Predictions(keys, torch.stack(states), torch.stack(logits))

    def advance(self, tokens: Tensor) -> None:
        for row, token in zip(self._rows.values(), tokens.tolist(), strict=False):
            row.unfed = [token]

    def reset(self) -> None:
        self._rows.clear()

    def release(self) -> None:
        """It changes nothing in the model."""

    def _feed(self, row: _Row) -> tuple[Tensor, Tensor]:
        row.length += len(row.unfed)
        ids, mask = torch.tensor([row.unfed]), torch.ones((1, row.length), dtype=torch.long)
        states, output = self._reader.run(ids, mask, 1, cache=row.cache, use_cache=True)
        row.cache = output[self._reader.cache_name]
        return states[0, 0], output.logits[0, -1]


Engine = ContinuousEngine | SerialEngine


def open_engine(reader: StateReader, tokens: int) -> Engine | None:
    """None for a model that cannot decode from a cache either."""
    try:
        engine = ContinuousEngine(reader, tokens)
        try:
            _check(engine, reader)
        finally:
            engine.release()
    except Exception as error:  # An engine that does not know a model fails in any way.
        message = (
            f"Continuous batching cannot run this model ({type(error).__name__}: {str(error)[:200]}). "
            "Requests will take turns, which is slower when there are several."
        )
        warnings.warn(message, InspectorWarning, stacklevel=2)
        return SerialEngine(reader) if reader.caching else None
    return engine


@torch.no_grad()
def take_step(engine: Engine, generations: Mapping[str, Generation]) -> list[str]:
    """Run one pass. Returns the keys of the generations that got a step from it."""
    if (predicted := engine.predict()) is None:
        return []
    keys, states, logits = predicted
    own = [generations[key] for key in keys]
    logprobs, entropies = distribution(logits)
    # In a packed row, one request's overflow reaches the others through attention.
    if logprobs[:, 0].isnan().any():
        raise ModelError("its logits are not finite")
    tokens = pick_tokens(logits, [one.request.sampling for one in own], [one.steps for one in own])
    chosen = logprobs.gather(-1, tokens[:, None])[:, 0]
    engine.advance(tokens)
    steps = map(Step, states, entropies.tolist(), tokens.tolist(), chosen.tolist())
    for generation, step in zip(own, steps, strict=True):
        generation.add(step)
    return keys


def _check(engine: Engine, reader: StateReader) -> None:
    """Write three answers, each joining a running batch, and compare their states with a replay's."""
    size = reader.model.config.get_text_config().vocab_size
    ids = torch.randint(size // 8, size // 2, (24,), generator=torch.Generator().manual_seed(0)).tolist()
    prompts = [ids[:19], ids[-3:], ids]  # The first and last share a page.
    generations = {
        f"check {len(p)}": Generation(Write(p, Stops(frozenset()), _TRIAL_TOKENS)) for p in prompts
    }
    for key, generation in generations.items():
        engine.add(key, generation.request)
        take_step(engine, generations)
    for _ in range(_TRIAL_TOKENS):
        take_step(engine, generations)
    engine.reset()
    engine.release()

    tolerance = 1e-3 if reader.model.dtype == torch.float32 else 0.15
    answers = [generation.completion() for generation in generations.values()]
    replays = reader.replay(prompts, answers)
    for generation, answer, replayed in zip(generations.values(), answers, replays, strict=True):
        live = generation.trace(answer)
        assert live is not None
        states, expected = live.states.flatten(1).float(), replayed.states.flatten(1).float()
        gaps = (states - expected).norm(dim=1) / expected.norm(dim=1)
        if not (gaps.max() < tolerance and (live.logprobs - replayed.logprobs).abs().max() < 10 * tolerance):
            raise ModelError("its states differ from those of a plain pass")
