"""Requests that another server answers. They pass through, and we add a chat completion's confidence."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import quote

import httpx
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter, ValidationError

from i2_hf.errors import DataError
from i2_hf.inference.outputs import confidence_fields
from i2_hf.serving import protocol
from i2_hf.serving.gate import Gate, retried
from i2_hf.serving.http_errors import ApiError, api_error, json_response
from i2_hf.serving.probes import Probes
from i2_hf.serving.protocol import Json
from i2_hf.serving.replies import respond
from i2_hf.serving.settings import UPSTREAM_KEY_VARIABLE, UpstreamSettings
from i2_hf.serving.turn_log import Turn, new_id
from i2_hf.serving.upstream_reply import UpstreamReply, choices_of, events, json_object
from i2_hf.serving.worker import Update

# Only these go upstream: any other header might hold a credential that was meant for us.
_SENT = re.compile(
    "accept|content-type|user-agent|openai-.*|idempotency-key|x-request-id|traceparent|tracestate"
)
# These describe the upstream's connection or its own site, and not the reply.
_NOT_RETURNED = re.compile(
    "connection|keep-alive|transfer-encoding|content-length|content-encoding|date|server|set-cookie|etag"
    "|alt-svc|strict-transport-security|access-control-.*"
)
_CHAT = "chat/completions"
_WITHOUT_ANSWERS = re.compile("models(/.*)?|embeddings|moderations|rerank")
_USUAL_TEMPERATURE = 1  # The protocol's, for a request that names none.
_PASSAGES: TypeAdapter[list[str]] = TypeAdapter(protocol.Passages)


def open_client() -> httpx.AsyncClient:
    """It keeps no cookies, which would pass from one caller to the next."""
    return httpx.AsyncClient(
        timeout=httpx.Timeout(600, connect=10),
        # `llama-server` closes a connection after a stream, and a request that reuses it then fails.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )


@dataclass(frozen=True)
class Upstream:
    settings: UpstreamSettings
    client: httpx.AsyncClient
    probes: Probes
    gate: Gate

    async def forward(self, request: Request, route: str) -> Response:
        """Any route under /v1."""
        if ".." in re.split(r"[/\\]", route):  # It would take our key to the upstream's other paths.
            raise ApiError(404, "Not Found")
        if request.method == "POST" and route.strip("/") == _CHAT:
            return await self.create(request)
        if self.gate.settings and not _WITHOUT_ANSWERS.fullmatch(route):
            raise ApiError(403, f"This server's gate checks only /v1/{_CHAT}. Call that.", "not_gated")
        reply = await self._send(request, quote(route), await request.body())
        return StreamingResponse(reply.aiter_bytes(), reply.status_code, _headers(reply))

    async def create(self, request: Request) -> Response:
        content = await request.body()
        if (body := json_object(content)) is None:
            raise ApiError(400, "The body must be a JSON object.")
        if body.get("samples"):
            raise ApiError(
                400, "`samples` is not supported with --upstream. Use n.", "unsupported_parameter", "samples"
            )
        turn = Turn(protocol.asked(body), _temperature(body))
        if body.keys() & {"context", "samples"}:
            body = await asyncio.to_thread(self._with_passages, body)
            content = json.dumps(body).encode()
        reply = await self._send(request, _CHAT, content)
        if not reply.is_success:
            return Response(await reply.aread(), reply.status_code, _headers(reply))
        if self.gate.settings:
            return await self._gated(request, body, turn, reply)
        if _is_stream(reply):
            return StreamingResponse(self._relay(turn, reply), 200, _headers(reply) | protocol.STREAM_HEADERS)

        read = UpstreamReply()
        completion = self._named(turn, read.add_whole(await reply.aread()))
        if not (fields := await self._fields(turn, read)):
            return Response(reply.content, reply.status_code, _headers(reply))
        choices = [protocol.with_fields(one, fields[index]) for index, one in choices_of(completion, True)]
        return json_response(completion | {"choices": choices}, reply.status_code, _headers(reply))

    def _with_passages(self, body: Json) -> Json:
        """The upstream knows no `context`, so it gets the passages in the user's turn, as our model would."""
        try:
            passages = _PASSAGES.validate_python(body.get("context") or [], strict=True)
        except ValidationError:
            raise ApiError(
                400, "`context` is a text or a list of texts.", "invalid_value", "context"
            ) from None
        sent = {name: value for name, value in body.items() if name not in ("context", "samples")}
        if not passages:
            return sent
        messages = protocol.objects(body.get("messages"))
        if not (users := [n for n, turn in enumerate(messages) if turn.get("role") == "user"]):
            raise ApiError(400, "`context` needs `messages` with a user's turn.", "invalid_value", "messages")
        before, turn, after = messages[: users[-1]], messages[users[-1]], messages[users[-1] + 1 :]
        row, content = {"messages": [*before, turn], "context": passages}, turn.get("content")
        try:
            parser, example = self.probes.choose(row)
            content = parser.user_turn(example)
        except DataError:  # We cannot read it, as when it has an image, but the upstream may.
            content = [*protocol.parts("\n\n".join(passages)), *protocol.parts(content)]
        return sent | {"messages": [*before, turn | {"content": content}, *after]}

    async def _send(self, request: Request, route: str, content: bytes) -> httpx.Response:
        headers = {name: value for name, value in request.headers.items() if _SENT.fullmatch(name)}
        if key := self.settings.authorization(request.headers.get("authorization")):
            headers["authorization"] = key
        if route == _CHAT:
            headers["content-type"] = "application/json"
        encoded = {name.encode(): value.encode("latin-1") for name, value in headers.items()}
        address = self.settings.address(route, request.scope["query_string"].decode("latin-1"))
        sending = self.client.stream(request.method, address, content=content, headers=encoded)
        reply: httpx.Response = await request.state.cleanup.enter_async_context(sending)
        if reply.status_code == 401 and not self.settings.forward_key:  # Its body may quote our key.
            message = f"The upstream refused this server's key, not yours. Set {UPSTREAM_KEY_VARIABLE} there."
            raise ApiError(401, message, "upstream_key_refused")
        return reply

    async def _relay(self, turn: Turn, reply: httpx.Response) -> AsyncIterator[bytes]:
        """Each event as it came. Ours go before the usage, an error or the end, where clients stop."""
        read, last = UpstreamReply(), b""
        incoming = _events_or_error(reply)
        async for event in incoming:
            chunk = read.add_event(event)
            named = self._named(turn, chunk)
            last += event if named == chunk else protocol.event(named)
            if read.done or (read.failure and read.drafts):
                break
            if chunk.get("choices") or not chunk.get("usage"):
                yield last
                last = b""
        for index, fields in (await self._fields(turn, read)).items():
            choice = protocol.with_fields({"index": index, "delta": {}, "finish_reason": None}, fields)
            yield protocol.event(turn.head | {"object": "chat.completion.chunk", "choices": [choice]})
        yield last
        if not read.done:
            async for event in incoming:
                yield event

    def _named(self, turn: Turn, chunk: Json) -> Json:
        """Note the reply's id and model. With a log, an id that could misdirect a mark is replaced."""
        if not (chunk.get("choices") or chunk.get("id")):
            return chunk
        turn.head |= {name: chunk[name] for name in ("created", "model") if chunk.get(name)}
        log = self.gate.recorder.log
        if not turn.head.get("id"):
            turn.head["id"] = log.claim(chunk.get("id")) if log else chunk.get("id")
        return chunk | {"id": turn.head["id"]} if log else chunk

    async def _fields(self, turn: Turn, read: UpstreamReply) -> dict[int, Json]:
        """Our fields for each choice."""
        updates = await self.probes.finished(turn, read.drafts)
        for update in updates:
            self.gate.recorder.add(turn, update)
        return {update.number: confidence_fields(update.answer) for update in updates if update.answer}

    async def _gated(self, request: Request, body: Json, turn: Turn, first: httpx.Response) -> Response:
        """A reply of our own, since the upstream's may repeat its text elsewhere, as in `logprobs`."""
        turn.head |= {"id": new_id(), "model": body.get("model")}
        stream = bool(body.get("stream"))
        early = stream and self.gate.by_sentence

        async def attempt(tried: int) -> AsyncIterator[Update]:
            reply, read = first, UpstreamReply()
            if tried:
                again = body | retried(body, tried)
                turn.temperature = _temperature(again)
                reply = await self._send(request, _CHAT, json.dumps(again).encode())
            async for update in self.probes.follow(turn, read.drafts, fill(reply, read), early, early):
                yield update
            turn.usage.update({name: count for name, count in read.usage.items() if isinstance(count, int)})
            if read.failure or not read.drafts:
                raise ApiError(502, read.failure or "The upstream gave no answer.", "upstream_error")

        async def fill(reply: httpx.Response, read: UpstreamReply) -> None:
            if not _is_stream(reply):
                self._named(turn, read.add_whole(await reply.aread()))
                return
            async for event in _events_or_error(reply):
                self._named(turn, read.add_event(event))
                if read.done or read.failure:
                    return

        options = body.get("stream_options")
        with_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        return await respond(turn, self.gate.updates(turn, attempt), stream, with_usage)


async def _events_or_error(reply: httpx.Response) -> AsyncIterator[bytes]:
    try:
        async for event in events(reply.aiter_bytes()):
            yield event
    except httpx.HTTPError as error:
        yield protocol.event(api_error(error).body)


def _is_stream(reply: httpx.Response) -> bool:
    return "text/event-stream" in reply.headers.get("content-type", "")


def _temperature(body: Json) -> float:
    given = body.get("temperature")
    return given if isinstance(given, int | float) else _USUAL_TEMPERATURE


def _headers(reply: httpx.Response) -> dict[str, str]:
    pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in reply.headers.raw)
    return {name: value for name, value in pairs if not _NOT_RETURNED.fullmatch(name)}
