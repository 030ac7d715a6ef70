"""The one decoding loop. An engine runs the passes; the loop picks the tokens and keeps the states."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from i2_hf.backends.generation import logits_processors, step_by_step
from i2_hf.backends.grammar import GrammarProcessor
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.backends.sampling import Picker, pick_tokens
from i2_hf.errors import ModelError
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.trace import NOT_FINITE, Step, token_statistics


class Predictions(NamedTuple):
    """The positions of one pass that predict a request's next token."""

    keys: list[str]
    states: Tensor  # (rows, layers, state types, hidden)
    logits: Tensor  # (rows, vocabulary)


class Engine(Protocol):
    """It schedules requests, and keeps their key-value cache."""

    def takes(self, request: Write) -> bool:
        """Whether it gives this request what a pass of its own would."""

    def add(self, key: str, request: Write) -> None: ...

    def remove(self, key: str) -> None: ...

    def predict(self) -> Predictions | None:
        """Run the model. `advance` must follow, unless the result is None."""

    def advance(self, tokens: Tensor) -> None:
        """`tokens` is (rows,): the one that each request of the last `predict` goes on with."""

    def reset(self) -> None:
        """Forget every request."""

    def release(self) -> None:
        """Leave the model fit for ordinary passes, until the next `predict`."""


class _Row(NamedTuple):
    request: Write
    processors: LogitsProcessorList
    accumulator: Accumulator


class Decoder:
    """`pick` stands in for the requests' own `sampling`."""

    def __init__(self, reader: StateReader, engine: Engine, pick: Picker | None = None) -> None:
        self.reader, self.engine, self.pick = reader, engine, pick
        self.rows: dict[str, _Row] = {}  # those that are not done
        self._at_once = reader.limits.statistic_steps

    def takes(self, request: Write) -> bool:
        return step_by_step(request.settings) and self.engine.takes(request)

    def add(self, key: str, request: Write) -> Accumulator:
        accumulator = Accumulator(request.stops, request.prompt, request.max_new_tokens)
        processors = logits_processors(self.reader, request)
        if request.grammar:
            processors.append(GrammarProcessor(request.grammar, request.stops))
        self.rows[key] = _Row(request, processors, accumulator)
        self.engine.add(key, request)
        return accumulator

    def remove(self, key: str) -> None:
        del self.rows[key]
        self.engine.remove(key)

    def reset(self) -> None:
        self.rows.clear()
        self.engine.reset()

    def release(self) -> None:
        self.engine.release()

    @torch.no_grad()
    def step(self) -> list[str]:
        """Run one pass. Returns the keys that got a step from it; those that are done have left."""
        if not self.rows or (predicted := self.engine.predict()) is None:
            return []
        keys, states, logits = predicted
        rows = [self.rows[key] for key in keys]
        tokens = self._next_tokens(rows, logits)
        entropies, logprobs = token_statistics(logits.split(self._at_once), tokens)
        values = torch.stack([entropies, tokens.to(entropies), logprobs], dim=1).tolist()
        # In a packed row, one request's overflow reaches the others through attention.
        if any(math.isnan(logprob) for _, _, logprob in values):
            raise ModelError(NOT_FINITE)
        self.engine.advance(tokens)
        for key, row, row_states, (entropy, token, logprob) in zip(keys, rows, states, values, strict=True):
            row.accumulator.add(Step(row_states, entropy, int(token), logprob))
            if row.accumulator.done:
                self.remove(key)
        return keys

    def _next_tokens(self, rows: Sequence[_Row], logits: Tensor) -> Tensor:
        """Each row's processors see that row alone, without padding, as they would in its own `generate`."""
        if any(row.processors for row in rows):
            logits = logits.to(torch.float32, copy=True)
        for index, (request, processors, accumulator) in enumerate(rows):
            if processors:
                ids = torch.tensor([request.prompt + accumulator.transcript.tokens], device=logits.device)
                logits[index] = processors(ids, logits[index, None])[0]
        if self.pick:
            return self.pick(logits)
        return pick_tokens(
            logits, [row.request.sampling for row in rows], [row.accumulator.steps for row in rows]
        )
