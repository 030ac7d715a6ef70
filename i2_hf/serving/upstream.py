"""Chat completions that another server writes. They pass through, and we add the confidence."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter, ValidationError

from i2_hf.errors import DataError
from i2_hf.inference.outputs import Answer, confidence_fields
from i2_hf.probe.caveats import TOOL_CALL, Caveat, Voids
from i2_hf.serving import protocol
from i2_hf.serving.http_errors import ApiError, api_error, json_response
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.protocol import Json
from i2_hf.serving.request_parser import RequestParser
from i2_hf.serving.settings import UPSTREAM_KEY_VARIABLE, UpstreamSettings
from i2_hf.serving.turn_log import Turn, TurnLog
from i2_hf.serving.worker import Worker

# Only these go upstream: any other header might hold a credential that was meant for us.
_SENT = re.compile("accept|user-agent|openai-.*|idempotency-key|x-request-id|traceparent|tracestate")
# These describe the upstream's connection or its own site, and not the reply.
_NOT_RETURNED = re.compile(
    "connection|keep-alive|transfer-encoding|content-length|content-encoding|date|server|set-cookie|etag"
    "|alt-svc|strict-transport-security|access-control-.*"
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_USUAL_TEMPERATURE = 1  # The protocol's, for a request that names none.
_PASSAGES: TypeAdapter[list[str]] = TypeAdapter(protocol.Passages)


@dataclass(frozen=True)
class _Reply:
    """What the upstream has said in one choice."""

    text: str = ""
    calls_tool: bool = False
    truncated: bool = False

    def plus(self, choice: Json) -> "_Reply":
        message = choice.get("message") or choice.get("delta")
        message = message if isinstance(message, dict) else {}
        content = message.get("content")
        return _Reply(
            self.text + content if isinstance(content, str) else self.text,
            self.calls_tool or bool(message.get("tool_calls") or message.get("function_call")),
            self.truncated or choice.get("finish_reason") == "length",
        )


_Replies = dict[int, _Reply]  # by the index of their choice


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
    parser: RequestParser
    worker: Worker
    metrics: Metrics
    log: TurnLog | None

    async def models(self, request: Request) -> Response:
        return await _whole(await self._send(request, "models", None))

    async def create(self, request: Request) -> Response:
        content = await request.body()
        if (body := _object(content)) is None:
            raise ApiError(400, "The body must be a JSON object.")
        if body.get("samples"):
            raise ApiError(
                400, "`samples` is not supported with --upstream. Use n.", "unsupported_parameter", "samples"
            )
        if body.keys() & {"context", "samples"}:
            content = json.dumps(self._with_passages(body)).encode()
        reply = await self._send(request, "chat/completions", content)
        if reply.status_code == 200 and "text/event-stream" in reply.headers.get("content-type", ""):
            return StreamingResponse(self._relay(body, reply), 200, _headers(reply) | protocol.STREAM_HEADERS)

        response = await _whole(reply)
        if reply.status_code != 200 or not (choices := _choices(completion := _object(reply.content) or {})):
            return response
        replies = dict(enumerate(map(_Reply().plus, choices)))
        for number, fields in (await self._score_all(body, completion, replies)).items():
            choices[number] |= protocol.with_fields(choices[number], fields)
        return json_response(completion, 200, _headers(reply))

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
        messages = body.get("messages")
        users = [n for n, turn in enumerate(_objects(messages)) if turn.get("role") == "user"]
        if not isinstance(messages, list) or not users:
            raise ApiError(400, "`context` needs `messages` with a user's turn.", "invalid_value", "messages")
        before, turn, after = messages[: users[-1]], messages[users[-1]], messages[users[-1] + 1 :]
        example = self.parser.example({"messages": [*before, turn], "context": passages})
        text = self.parser.answerer.builder.prompter(example.task).prompt.user_turn(example)
        return sent | {"messages": [*before, turn | {"content": text}, *after]}

    async def _send(self, request: Request, path: str, content: bytes | None) -> httpx.Response:
        headers = {name: value for name, value in request.headers.items() if _SENT.fullmatch(name)}
        if key := self.settings.authorization(request.headers.get("authorization")):
            headers["authorization"] = key
        if content is not None:
            headers["content-type"] = "application/json"
        encoded = {name.encode(): value.encode("latin-1") for name, value in headers.items()}
        address = self.settings.address(path)
        sending = self.client.stream(request.method, address, content=content, headers=encoded)
        reply: httpx.Response = await request.state.cleanup.enter_async_context(sending)
        if reply.status_code == 401 and not self.settings.forward_key:  # Its body may quote our key.
            message = f"The upstream refused this server's key, not yours. Set {UPSTREAM_KEY_VARIABLE} there."
            raise ApiError(401, message, "upstream_key_refused")
        return reply

    async def _relay(self, body: Json, reply: httpx.Response) -> AsyncIterator[bytes]:
        """Each event as it came. Ours follows the last choice's end, before the usage."""
        head: Json = {}
        replies: _Replies = {}
        unfinished: set[int] = set()
        try:
            async for event in _events(reply):
                data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
                chunk = _object(data) or {}
                is_usage = chunk.get("usage") and not chunk.get("choices") and not unfinished
                if "error" in chunk:
                    replies = {}
                elif replies and (is_usage or data.strip() == b"[DONE]"):
                    yield await self._confidence_events(body, head, replies)
                    replies = {}
                yield event
                for choice in _choices(chunk):
                    head, index = chunk, choice.get("index", 0)
                    replies[index] = replies.get(index, _Reply()).plus(choice)
                    (unfinished.discard if choice.get("finish_reason") else unfinished.add)(index)
            if replies and not unfinished:
                yield await self._confidence_events(body, head, replies)
        except httpx.HTTPError as error:
            yield protocol.event(api_error(error).body)

    async def _confidence_events(self, body: Json, head: Json, replies: _Replies) -> bytes:
        choices = [
            protocol.with_fields({"index": index, "delta": {}, "finish_reason": None}, fields)
            for index, fields in (await self._score_all(body, head, replies)).items()
        ]
        own = {name: head[name] for name in ("id", "object", "created", "model") if name in head}
        return b"".join(protocol.event(own | {"choices": [choice]}) for choice in choices)

    async def _score_all(self, body: Json, head: Json, replies: _Replies) -> dict[int, Json]:
        """Our fields for each choice."""
        prompt = {name: body[name] for name in ("messages", "context") if body.get(name)}
        given = body.get("temperature")
        temperature = given if isinstance(given, int | float) else _USUAL_TEMPERATURE
        turn = Turn(str(head.get("id")), prompt, head.get("model"), temperature)
        fields = await asyncio.gather(*(self._score(turn, index, reply) for index, reply in replies.items()))
        return dict(zip(replies, fields, strict=True))

    async def _score(self, turn: Turn, index: int, reply: _Reply) -> Json:
        unscored = self.parser.answerer.assessor.unscored
        try:
            answer = (
                unscored("", TOOL_CALL)
                if reply.calls_tool and not reply.text
                else await self._read(turn, reply)
            )
        except Exception as error:  # Whatever went wrong here, the caller gets the answer.
            answer = unscored(
                reply.text, Caveat(f"There is no confidence. {api_error(error)}", "failed", Voids.PARTS)
            )
        self.metrics.count(answer)
        if self.log and reply.text:
            self.log.add_turn(turn, index, answer)
        return confidence_fields(answer)

    async def _read(self, turn: Turn, reply: _Reply) -> Answer:
        if not reply.text:
            raise DataError("The reply has no text.")
        example = await asyncio.to_thread(self.parser.example, turn.prompt)
        if example.response is not None:
            raise DataError("The reply continues the assistant's own turn.")
        example = replace(
            example, temperature=turn.temperature, truncated=reply.truncated, calls_tool=reply.calls_tool
        )
        query = await asyncio.to_thread(self.parser.replay, example, reply.text)
        return (await self.worker.answers([query]))[0]


async def _events(reply: httpx.Response) -> AsyncIterator[bytes]:
    rest = b""
    async for part in reply.aiter_bytes():
        rest += part
        while end := _EVENT_END.search(rest):
            yield rest[: end.end()]
            rest = rest[end.end() :]
    if rest.strip():
        yield rest + b"\n\n"


async def _whole(reply: httpx.Response) -> Response:
    return Response(await reply.aread(), reply.status_code, _headers(reply))


def _headers(reply: httpx.Response) -> dict[str, str]:
    pairs = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in reply.headers.raw)
    return {name: value for name, value in pairs if not _NOT_RETURNED.fullmatch(name)}


def _object(content: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(content), dict) else None
    return None


def _objects(listed: Any) -> list[Json]:
    return listed if isinstance(listed, list) and all(isinstance(item, dict) for item in listed) else []


def _choices(reply: Json) -> list[Json]:
    return _objects(reply.get("choices"))
