"""Chat completions that our own engine writes."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from fastapi import Response
from fastapi.responses import StreamingResponse

from i2_hf.inference.best_of import best_of
from i2_hf.inference.outputs import confidence_fields
from i2_hf.probe.caveats import Caveat, Voids
from i2_hf.serving import protocol
from i2_hf.serving.http_errors import ApiError, api_error, json_response
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.protocol import ChatRequest, Json
from i2_hf.serving.request_parser import RequestParser
from i2_hf.serving.turn_log import Turn, TurnLog
from i2_hf.serving.worker import Query, Update, Worker

OWN_ID = re.compile("chatcmpl-[0-9a-f]{32}")
_NO_TEMPERATURE = Caveat(
    "Without a `temperature`, decoding is greedy: top_p changes nothing, and all choices are alike.",
    "no_temperature",
    Voids.NOTHING,
)


@dataclass(frozen=True)
class Completions:
    name: str  # for clients
    writer: str  # for the log
    parser: RequestParser
    worker: Worker
    metrics: Metrics
    log: TurnLog | None

    async def models(self) -> Json:
        return {"object": "list", "data": [await self.model(self.name)]}

    async def model(self, name: str) -> Json:
        if name != self.name:
            raise ApiError(404, f"This server's model is {self.name}.", "model_not_found", "model")
        return {"id": name, "object": "model", "created": 0, "owned_by": "i2-hf"}

    async def create(self, body: ChatRequest) -> Response:
        queries = await asyncio.to_thread(self.parser.chat, body, secrets.randbits(63))
        turn = Turn(f"chatcmpl-{secrets.token_hex(16)}", body.row(), self.writer, body.temperature or 0)
        head = {"id": turn.id, "created": int(time.time()), "model": self.name}
        updates, prompt_tokens = self._updates(body, queries, turn), len(queries[0].request.prompt)
        if body.stream:
            chunks = _chunks(body, head | {"object": "chat.completion.chunk"}, updates, prompt_tokens)
            return StreamingResponse(chunks, headers=protocol.STREAM_HEADERS, media_type="text/event-stream")

        last = sorted([update async for update in updates], key=lambda update: update.number)
        choices = [_choice(u, {"message": {"role": "assistant", "content": u.text}}) for u in last]
        usage = _usage(prompt_tokens, sum(update.tokens for update in last))
        return json_response(head | {"object": "chat.completion", "choices": choices, "usage": usage})

    async def _updates(self, body: ChatRequest, queries: list[Query], turn: Turn) -> AsyncIterator[Update]:
        notes = (_NO_TEMPERATURE,) if body.temperature is None and (body.n > 1 or body.top_p < 1) else ()
        updates = self._best(queries) if body.samples else self.worker.updates(queries, body.stream)
        async for update in updates:
            if answer := update.answer:
                answer = replace(answer, warnings=answer.warnings + notes)
                self.metrics.count(answer)
                if self.log:
                    self.log.add_turn(turn, update.number, answer, update.thinking)
            yield update._replace(answer=answer)

    async def _best(self, queries: list[Query]) -> AsyncIterator[Update]:
        updates = await self.worker.finished(queries)
        best = best_of(
            [update.answer for update in updates if update.answer], self.parser.answerer.assessor.scorer
        )
        winner = next(update for update in updates if update.text == best.text)
        yield Update(
            0, best.text, best.sentences or [], best, sum(u.tokens for u in updates), winner.thinking
        )


async def _chunks(
    body: ChatRequest, head: Json, updates: AsyncIterator[Update], prompt_tokens: int
) -> AsyncIterator[bytes]:
    def chunk(update: Update, delta: Json) -> bytes:
        return protocol.event(head | {"choices": [_choice(update, {"delta": delta})]})

    for number in range(body.n):
        yield chunk(Update(number, ""), {"role": "assistant", "content": ""})
    tokens = 0
    try:
        async for update in updates:
            tokens += update.tokens
            yield chunk(update, {"content": update.text} if update.text else {})
    except Exception as error:  # The status has gone out, so OpenAI's clients look for this event.
        yield protocol.event(api_error(error).body)
        return
    if body.stream_options.include_usage:
        yield protocol.event(head | {"choices": [], "usage": _usage(prompt_tokens, tokens)})
    yield protocol.END_OF_STREAM


def _choice(update: Update, content: Json) -> Json:
    answer, ended = update.answer, update.sentences
    choice = {"index": update.number, **content, "logprobs": None, "finish_reason": None}
    if answer is None:
        return protocol.with_fields(choice, protocol.sentence_fields(ended) if ended else {})
    choice["finish_reason"] = "length" if answer.truncated else "stop"
    unsent = {} if answer.sentences is None else protocol.sentence_fields(ended)
    return protocol.with_fields(choice, confidence_fields(answer) | unsent)


def _usage(prompt: int, completion: int) -> Json:
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
