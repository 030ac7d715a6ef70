"""Bodies -> examples and token-level requests, by the code that `answer` and `fit` use."""

from collections.abc import Mapping
from dataclasses import replace

from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.requests import Write
from i2_hf.data import values
from i2_hf.data.example import Example
from i2_hf.data.loading import as_examples, evidence_roles
from i2_hf.errors import ContextError, DataError
from i2_hf.inference.request_builder import samplings
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.serving.protocol import ChatRequest, ScoredItem
from i2_hf.serving.settings import Settings
from i2_hf.serving.worker import Query


class RequestParser:
    """For one probe."""

    def __init__(self, model: InternalInspectorForCausalLM, settings: Settings) -> None:
        backend = BatchBackend(model.reader, statistics=model.config.token_statistics)
        self.answerer, self.config = answerer_of(model, settings.max_new_tokens, backend), model.config
        self._max_context = settings.max_context
        self._context = min(settings.max_context, model.reader.context_length or settings.max_context)
        self._evidence = evidence_roles(settings.evidence)
        self._tasks = list(model.config.prompts or ())
        self._builder = answerer_of(model, 1).builder  # The real length limit is set for each request.

    def example(self, row: Mapping[str, object], origin: str = "The request") -> Example:
        try:
            example = replace(as_examples(row, self._tasks, self._evidence)[0], origin=origin)
        except DataError as error:
            raise DataError(str(error).replace("Question 1", origin)) from error
        self._check_length_first(example)
        return example

    def user_turn(self, row: Mapping[str, object]) -> str:
        example = self.example(row)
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
        self._check_size(example, len(request.prompt), request.size, self._context)

        if body.samples:
            wanted = [None, *self.answerer.samplings(example, body.samples, body.seed or 0)]
        elif body.temperature:
            drawn = samplings(example, body.temperature, body.n, seed if body.seed is None else body.seed)
            wanted = [replace(sampling, top_p=body.top_p) for sampling in drawn]
        else:
            wanted = [None] * body.n
        return [Query(example, replace(request, sampling=sampling), self.answerer) for sampling in wanted]

    def scored(self, item: ScoredItem, origin: str) -> Query:
        example = self.example(item.row(), origin)
        if item.response is None and example.response is None:
            raise DataError(f"{origin} has no `response`, and its messages do not end with one.")
        if item.response is not None and example.response is not None:
            raise DataError(f"{origin} has a `response`, but its messages end with one too.")
        return self.replay(example, item.response or example.response or "")

    def replay(self, example: Example, response: str) -> Query:
        example = replace(example, response=values.text(response))
        self._check_length_first(example)
        request = self._builder.request(example)
        self._check_size(example, len(request.prompt), request.size, self._context)
        return Query(example, request, self.answerer)

    def _check_length_first(self, example: Example) -> None:
        """Counting tokens costs far less than finding the evidence and the claims."""
        prompter = self._builder.prompter(example.task)
        prompt = len(prompter.encode(example))
        answer = len(prompter.encode_answer(example, example.response)) if example.response else 0
        self._check_size(example, prompt, prompt + answer, self._max_context)

    def _check_size(self, example: Example, prompt: int, total: int, most: int) -> None:
        if total > most:
            raise ContextError(
                f"{example.origin} has {prompt:,} tokens and its answer up to {total - prompt:,}, "
                f"but this server's context holds {self._context:,}. "
                "Shorten the messages or the passages, or lower max_tokens."
            )
