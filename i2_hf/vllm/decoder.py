"""A `Decoder` whose tokens vLLM picks. The text is followed here, and the states stay with the workers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import torch

from i2_hf.backends.requests import Write
from i2_hf.claims.claim import Completion
from i2_hf.claims.transcript import Stops
from i2_hf.errors import ModelError, SettingError
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.running import RECENT_STEPS
from i2_hf.features.trace import Step, Trace
from i2_hf.vllm.clients import Client, Tokens, Traces
from i2_hf.vllm.sums import Outline, outline_of, read_trace
from i2_hf.vllm.support import NAME, WAY_OUT

_NO_STATES = torch.empty(0)


class RemoteAnswer(Accumulator):
    """An answer that vLLM writes, or with `replayed`, one that ends its prompt."""

    def __init__(self, request: Write, replayed: Completion | None = None) -> None:
        super().__init__(request.stops, request.prompt, request.max_new_tokens, every_step=True)
        self.id = uuid4().hex
        self.replayed = replayed
        self.summed = 0  # steps
        self.wanted: Outline | None = None  # by a stream
        self.fetched: tuple[Outline, Trace | None] | None = None
        self.error: Exception | None = None
        self.running = True  # in vLLM
        self.written = False
        self.has_last_trace = False
        self.handed_over = False

    @property
    def done(self) -> bool:
        return self.handed_over

    @property
    def is_ready(self) -> bool:
        return self.has_last_trace or self.error is not None

    def take(self, event: Tokens) -> None:
        self.running = not event.finished
        for token in event.tokens:
            if not self.written:
                self.add(Step(_NO_STATES, 0.0, token, 0.0))
                self.written = self.replayed is not None or super().done
        if event.finished and not self.written:
            self.error = event.error or ModelError("vLLM ended the request before its answer was whole.")

    def completion(self) -> Completion:
        return self.replayed or super().completion()

    def trace(self, answer: Completion) -> Trace | None:
        """None until the workers have sent it, so a stream gets it a token or two later."""
        if self.error:
            raise self.error
        outline = outline_of(answer)
        if self.fetched and self.fetched[0] == outline:
            return self.fetched[1]
        if answer.end < self.steps:
            self.wanted = outline
        return None


class VllmDecoder:
    """At most one exchange with the workers is under way. It carries what all answers need by then."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.rows: dict[str, RemoteAnswer] = {}  # by the caller's key; those that are not done
        self._open: dict[str, RemoteAnswer] = {}  # by id, with the replays
        self._changed: set[RemoteAnswer] = set()
        self._reading: list[tuple[RemoteAnswer, Outline, bool]] | None = None  # in that exchange
        self._failure: Exception | None = None

    def takes(self, request: Write) -> bool:
        return True

    def add(self, key: str, request: Write) -> RemoteAnswer:
        check_settings(request)
        # vLLM never feeds a request's last token, so it is asked for one more.
        options: dict[str, Any] = {"max_tokens": request.max_new_tokens + 1, "temperature": 0}
        options |= {"ignore_eos": True, "stop_token_ids": sorted(request.stops.token_ids)}
        if sampling := request.sampling:
            top_p = max(sampling.top_p, 1e-9)  # vLLM takes no 0.
            options |= {"temperature": sampling.temperature, "top_p": top_p, "seed": sampling.seed % 2**63}
        self.rows[key] = self._submit(RemoteAnswer(request), options | {"grammar": request.grammar})
        return self.rows[key]

    def remove(self, key: str) -> None:
        self._close(self.rows.pop(key))

    def reset(self) -> None:
        if self._failure:
            raise self._failure
        for key in list(self.rows):
            self.remove(key)

    def release(self) -> None:
        """vLLM runs a model of its own."""

    def step(self) -> list[str]:
        """The keys that have news. Those that are done have left."""
        if not self.rows:
            return []
        self._receive()
        keys = [key for key, answer in self.rows.items() if answer in self._changed]
        self._changed.clear()
        for key in keys:
            if self.rows[key].is_ready:
                self.rows[key].handed_over = True
                self.remove(key)
        return keys

    def replay(self, prompts: Sequence[list[int]], completions: Sequence[Completion]) -> list[Trace]:
        """The trace of each completion's content. Meanwhile, news of the `rows` waits for `step`."""
        answers = []
        # A cached block would not be fed again, and so would give no states.
        options = {"max_tokens": 1, "temperature": 0, "skip_reading_prefix_cache": True}
        try:
            for prompt, completion in zip(prompts, completions, strict=True):
                content = replace(completion, tokens=completion.content, start=0, end=len(completion.content))
                request = Write(completion.context(prompt) + content.tokens, Stops(frozenset()), 1)
                answers.append(self._submit(RemoteAnswer(request, content), options))
            while not all(answer.is_ready for answer in answers):
                self._receive()
        finally:
            for answer in answers:
                self._close(answer)
        traces = [trace for answer in answers if (trace := answer.trace(answer.completion()))]
        if len(traces) < len(answers):
            raise ModelError("vLLM did not feed every token of an answer, so its states are missing.")
        return traces

    def _submit(self, answer: RemoteAnswer, options: dict[str, Any]) -> RemoteAnswer:
        order = {"key": answer.id, "replayed": answer.replayed and outline_of(answer.replayed)}
        self.client.submit(answer.id, answer.transcript.prompt, options | {"extra_args": {NAME: order}})
        self._open[answer.id] = answer
        return answer

    def _close(self, answer: RemoteAnswer) -> None:
        del self._open[answer.id]
        self._changed.discard(answer)
        if answer.running or not answer.has_last_trace:
            self.client.abort(answer.id, drop=not answer.has_last_trace)

    def _receive(self) -> None:
        if self._failure:
            raise self._failure
        try:
            for event in self.client.events():
                if not isinstance(event, Tokens):
                    self._deliver(event)
                elif answer := self._open.get(event.key):
                    answer.take(event)
                    self._changed.add(answer)
            if self._reading is None:
                self._exchange()
        except Exception as error:  # An event may be lost, so nothing that follows could be trusted.
            self._failure = error
            raise

    def _exchange(self) -> None:
        to_sum, reading = [], []
        for answer in self._open.values():
            if answer.is_ready:
                continue
            if answer.written:
                reading.append((answer, outline_of(answer.completion()), True))
                continue
            if answer.wanted:
                reading.append((answer, answer.wanted, False))
            # The claims of calls and of JSON show only at the end.
            if answer.steps - answer.summed >= 2 * RECENT_STEPS and not answer.transcript.stops.structure:
                answer.summed = answer.steps - RECENT_STEPS
                to_sum.append((answer.id, answer.summed, outline_of(answer.completion())))
        if to_sum or reading:
            self._reading = reading
            self.client.exchange(to_sum, [(answer.id, *rest) for answer, *rest in reading])

    def _deliver(self, traces: Traces) -> None:
        assert self._reading is not None
        for (answer, outline, is_last), content in zip(self._reading, traces, strict=True):
            answer.fetched = outline, (read_trace(content) if content else None)
            answer.wanted, answer.has_last_trace = None, is_last
            if answer.id in self._open:
                self._changed.add(answer)
        self._reading = None


def check_settings(request: Write) -> None:
    if request.settings:
        raise SettingError(
            f"This probe or its model decodes with {', '.join(request.settings)}, which is not passed on to "
            f"vLLM. Leave out `--engine vllm`. {WAY_OUT}"
        )
