"""Chat completions that our own engine writes."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from fastapi import Response

from i2_hf.inference.best_of import best_of
from i2_hf.probe.caveats import Caveat, Voids
from i2_hf.serving.gate import Gate, retried
from i2_hf.serving.http_errors import ApiError
from i2_hf.serving.probes import Draft, Probes
from i2_hf.serving.protocol import ChatRequest, Json
from i2_hf.serving.replies import respond
from i2_hf.serving.turn_log import Turn, new_id
from i2_hf.serving.worker import Query, Update

_NO_TEMPERATURE = Caveat(
    "Without a `temperature`, decoding is greedy: top_p changes nothing, and all choices are alike.",
    "no_temperature",
    Voids.NOTHING,
)


@dataclass(frozen=True)
class Completions:
    name: str  # for clients
    writer: str  # for the log
    probes: Probes
    gate: Gate

    async def models(self) -> Json:
        return {"object": "list", "data": [await self.model(self.name)]}

    async def model(self, name: str) -> Json:
        if name != self.name:
            raise ApiError(404, f"This server's model is {self.name}.", "model_not_found", "model")
        return {"id": name, "object": "model", "created": 0, "owned_by": "i2-hf"}

    async def create(self, body: ChatRequest) -> Response:
        seed = secrets.randbits(63)
        first = await asyncio.to_thread(self.probes.writer.chat, body, seed)
        turn = Turn(body.row(), body.temperature or 0, self.writer)
        turn.head |= {"id": new_id(), "model": self.name}

        async def attempt(tried: int) -> AsyncIterator[Update]:
            queries = first
            if tried:
                settings = {"temperature": body.temperature or 0, "seed": body.seed}
                again = body.model_copy(update={"seed": seed + tried} | retried(settings, tried))
                queries = await asyncio.to_thread(self.probes.writer.chat, again, seed)
                turn.temperature = 0 if body.samples else again.temperature or 0
            async for update in self._checked(body, turn, queries):
                if update.answer and body.temperature is None and (body.n > 1 or body.top_p < 1):
                    warnings = (*update.answer.warnings, _NO_TEMPERATURE)
                    update = update._replace(answer=replace(update.answer, warnings=warnings))
                yield update

        updates = self.gate.updates(turn, attempt)
        return await respond(turn, updates, body.stream, body.stream_options.include_usage)

    async def _checked(self, body: ChatRequest, turn: Turn, queries: list[Query]) -> AsyncIterator[Update]:
        streams = body.stream and not body.samples
        parser, _ = await asyncio.to_thread(self.probes.choose, turn.prompt)
        updates = self._written(turn, queries, streams)
        if parser is not self.probes.writer:
            drafts: dict[int, Draft] = defaultdict(Draft)
            early = self.gate.by_sentence
            updates = self.probes.follow(turn, drafts, _fill(drafts, updates), streams, early)
        elif self.probes.has_checker:
            updates = self._with_checked_calls(turn, updates)
        if body.samples:
            last = sorted([update async for update in updates], key=lambda update: update.number)
            last = [update for update in last if update.answer]
            number, best = best_of([one.answer for one in last if one.answer], parser.assessor.scorer)
            yield last[number]._replace(number=0, answer=best)
        else:
            async for update in updates:
                yield update

    async def _with_checked_calls(self, turn: Turn, updates: AsyncIterator[Update]) -> AsyncIterator[Update]:
        async for update in updates:
            if (answer := update.answer) and update.calls:
                draft = Draft(answer.text, dict(enumerate(update.calls)), True, answer.truncated)
                [checked] = await self.probes.finished(turn, {update.number: draft})
                update = checked._replace(text=update.text)
            yield update

    async def _written(self, turn: Turn, queries: list[Query], streams: bool) -> AsyncIterator[Update]:
        prompt = len(queries[0].request.prompt)
        turn.usage.update(prompt_tokens=prompt, total_tokens=prompt)
        async for update in self.probes.worker.updates(queries, streams):
            turn.usage.update(completion_tokens=update.tokens, total_tokens=update.tokens)
            yield update


async def _fill(drafts: dict[int, Draft], updates: AsyncIterator[Update]) -> None:
    async for update in updates:
        draft = drafts[update.number]
        draft.written += update.text
        if update.answer:
            draft.finished, draft.truncated = True, update.answer.truncated
            draft.calls = dict(enumerate(update.calls))
