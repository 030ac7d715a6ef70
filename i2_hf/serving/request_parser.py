"""Bodies -> examples and token-level requests, by the code that `answer` and `fit` use."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.requests import Request, Write
from i2_hf.data import values
from i2_hf.data.example import Example
from i2_hf.data.loading import as_examples, evidence_roles, with_replies
from i2_hf.errors import ContextError, DataError
from i2_hf.inference.answering import Answerer
from i2_hf.inference.request_builder import RequestBuilder, samplings
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.prompting.prompts import default_prompt
from i2_hf.serving.protocol import ChatRequest
from i2_hf.serving.settings import Settings
from i2_hf.serving.worker import Query


class RequestParser:
    """For one probe. Only writing touches a checker's language model, which is loaded on first use."""

    def __init__(self, model: InternalInspectorForCausalLM, settings: Settings) -> None:
        self.assessor, self._model, self._settings = model.assessor, model, settings
        self._tokenizer = model.checker.reader.tokenizer if model.checker else model.tokenizer

    @cached_property
    def answerer(self) -> Answerer:
        backend = BatchBackend(self._model.reader, statistics=self._model.config.token_statistics)
        return answerer_of(self._model, self._settings.max_new_tokens, backend)

    def example(
        self, row: Mapping[str, object], reply: object = None, origin: str = "The request"
    ) -> Example:
        """`reply` is a text or an assistant's message."""
        tasks, evidence = list(self._model.config.prompts or ()), evidence_roles(self._settings.evidence)
        try:
            example = replace(as_examples(row, tasks, evidence)[0], origin=origin)
        except DataError as error:
            raise DataError(str(error).replace("Question 1", origin)) from error
        if reply is not None:
            if example.response is not None:
                raise DataError(f"{origin} has a `response`, but its messages end with one too.")
            [example] = with_replies([example], [reply], tasks)
        # Counting tokens costs far less than finding the evidence and the claims, so it comes first.
        if (size := self.size(example)) > self._settings.max_context:
            raise _too_long(f"{origin} has {size:,} tokens", self._settings.max_context)
        return example

    def size(self, example: Example) -> int:
        """In tokens, without those of a chat template."""
        texts = [turn["content"] for turn in (*example.history, *example.steps)]
        texts += [example.question, example.context or "", example.response or ""]
        texts += [*map(str, example.tool_calls), *map(json.dumps, example.tools)]
        tokens = self._tokenizer(values.text("".join(texts)), add_special_tokens=False, verbose=False)
        return len(tokens["input_ids"])

    def user_turn(self, example: Example) -> str:
        if self.assessor.checker:
            return default_prompt(example.task, None).user_turn(example)
        return self._builder.prompter(example.task).prompt.user_turn(example)

    def chat(self, body: ChatRequest, seed: int) -> list[Query]:
        """One for each choice, or with `samples` the greedy answer and then those."""
        example = self.example(body.row())
        request = self._builder.request(example)
        assert isinstance(request, Write)
        usual = self.answerer.builder.length_limit(example)
        limits = [limit for limit in (body.max_tokens, body.max_completion_tokens) if limit]
        most = min(limits) if limits else max(1, min(usual, self._context - len(request.prompt)))
        stops = replace(request.stops, strings=(*request.stops.strings, *body.stop))
        request = replace(request, max_new_tokens=most, stops=stops)
        self._check_size(example, request)

        if body.samples:
            wanted = [None, *self.answerer.samplings(example, body.samples, body.seed or 0)]
        elif body.temperature:
            seed = seed if body.seed is None else body.seed
            drawn = samplings(example, body.temperature, body.n, seed)
            if self._model.reader.decoder:  # as bare vLLM seeds its choices
                drawn = [replace(sampling, seed=seed + number) for number, sampling in enumerate(drawn)]
            wanted = [replace(sampling, top_p=body.top_p) for sampling in drawn]
        else:
            wanted = [None] * body.n
        return [Query(example, replace(request, sampling=sampling), self.answerer) for sampling in wanted]

    def replay(self, example: Example) -> Query:
        request = self._builder.request(example)
        self._check_size(example, request)
        return Query(example, request, self.answerer)

    @cached_property
    def _builder(self) -> RequestBuilder:
        return answerer_of(self._model, 1).builder  # The real length limit is set for each request.

    @property
    def _context(self) -> int:
        most = self._settings.max_context
        return min(most, self._model.reader.context_length or most)

    def _check_size(self, example: Example, request: Request) -> None:
        if request.size > self._context:
            prompt, answer = len(request.prompt), request.size - len(request.prompt)
            found = f"{example.origin} has {prompt:,} tokens and its answer up to {answer:,}"
            raise _too_long(found, self._context)


def _too_long(found: str, most: int) -> ContextError:
    return ContextError(
        f"{found}, but this server's context holds {most:,}. "
        "Shorten the messages or the passages, or lower max_tokens."
    )
