"""What every request passes: who may call, how large and how many, hanging up, and the clock."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from i2_hf.serving.http_errors import ApiError, api_error
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.settings import KEY_VARIABLE, Settings

_NOT_QUEUED = ("/v1/about", "/v1/models", "/v1/feedback")
_TIMED = ("/v1/chat/completions", "/v1/score", "/v1/models", "/v1/feedback")
_HUNG_UP = 499  # nginx's status for it


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self.app, self.settings, self.metrics = app, settings, metrics
        self.queued = 0
        metrics.queue.set_function(lambda: self.queued)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, path, status, started = time.perf_counter(), scope["path"], _HUNG_UP, None

        async def sending(message: Message) -> None:
            nonlocal status, started
            started = message.get("status", started)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                status = started or status
            await send(message)

        try:
            self._check_caller(path, Headers(scope=scope))
            body = await self._read_body(Request(scope, receive))
            async with AsyncExitStack() as cleanup:
                if path.startswith("/v1/") and path not in _NOT_QUEUED:
                    self._take_slot(cleanup)
                scope["state"] = {**scope.get("state", {}), "cleanup": cleanup}
                await self._run_until_hang_up(scope, body, receive, sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            await api_error(error).response()(scope, receive, sending)
        finally:
            if path in _TIMED:
                self.metrics.latency.labels(path, status).observe(time.perf_counter() - began)

    def _check_caller(self, path: str, headers: Headers) -> None:
        if key := self.settings.key:
            scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
            has_key = scheme.lower() == b"bearer" and secrets.compare_digest(given, key.encode())
            if not has_key and path.startswith(("/v1", "/metrics")):
                message = "Your key is missing or wrong. Send it as `Authorization: Bearer KEY`."
                raise ApiError(401, message, "invalid_api_key")
            return
        # Without a key, any site that the user visits could call, also under a name that it points here.
        host, origin = headers.get("host", ""), headers.get("origin")
        if self.settings.loopback and not _is_local(host):
            raise ApiError(403, f"Call this server as localhost. Behind a proxy, set {KEY_VARIABLE}.")
        if origin is not None and origin.partition("://")[2] != host:
            raise ApiError(403, "Pages of other sites may not call this server.")

    async def _read_body(self, request: Request) -> bytes:
        most, body = self.settings.max_body_bytes, bytearray()
        too_large = ApiError(
            413, f"The body is over this server's limit of {most:,} bytes.", "body_too_large"
        )
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(self.settings.body_seconds):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, f"The body took over {self.settings.body_seconds:g} seconds.") from None
        return bytes(body)

    def _take_slot(self, cleanup: AsyncExitStack) -> None:
        if self.queued >= self.settings.max_queue:
            raise ApiError(429, f"The queue is full, with {self.queued} requests. Try again.", "queue_full")
        self.queued += 1
        cleanup.callback(self._free_slot)

    def _free_slot(self) -> None:
        self.queued -= 1

    async def _run_until_hang_up(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        inbox = asyncio.Queue[Message]()
        inbox.put_nowait({"type": "http.request", "body": body})
        work = asyncio.ensure_future(self.app(scope, inbox.get, send))
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback or ip_address(name).is_unspecified
    except ValueError:
        return False
