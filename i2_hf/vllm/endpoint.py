"""The plugin for a stock `vllm serve`: our chat route takes the place of vLLM's, on the same engine."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from i2_hf.vllm.support import NAME

_CHAT = "/v1/chat/completions"
_OTHER_ROUTES = {"/v1/score": "POST", "/v1/about": "GET", "/": "GET", "/page/{file}": "GET"}


class Endpoint:
    name = NAME
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._cleanup = AsyncExitStack()
        self._is_named = False

    def attach_router(self, app: FastAPI) -> None:
        self._is_named = NAME in app.state.args.additional_config
        if self._is_named:
            [theirs] = (route for route in app.routes if isinstance(route, APIRoute) and route.path == _CHAT)
            self._their_chat = theirs.get_route_handler()
            app.add_api_route(_CHAT, self._chat, methods=["POST"], include_in_schema=False)
            for path, method in _OTHER_ROUTES.items():
                app.add_api_route(path, self._forward, methods=[method], include_in_schema=False)

    async def init_state(self, engine: Any, state: Any, args: Any) -> None:
        if not self._is_named:
            return
        from i2_hf.serving.app import create_app
        from i2_hf.serving.settings import Settings
        from i2_hf.vllm.clients import AsyncClient
        from i2_hf.vllm.loading import from_client

        model = await asyncio.to_thread(from_client, AsyncClient(engine, asyncio.get_running_loop()))
        # Who may call, and how many at once, is left to vLLM.
        settings = Settings(
            name=engine.model_config.served_model_name,
            loopback=False,
            max_context=engine.model_config.max_model_len,
            max_queue=2**31,
        )
        self._app, self._assessor = create_app(model, settings), model.assessor

    async def start(self, state: Any) -> None:
        if self._is_named:
            await self._cleanup.enter_async_context(self._app.router.lifespan_context(self._app))

    async def stop(self, state: Any) -> None:
        await self._cleanup.aclose()

    async def _chat(self, request: Request) -> Response:
        """vLLM's own route answers a request for a LoRA adapter."""
        from i2_hf.serving.upstream_reply import json_object
        from i2_hf.vllm.internals import lora_names
        from i2_hf.vllm.lora import without_confidence

        if not (adapters := lora_names(request.app.state)):
            return _Forwarded(self._app)
        body = await request.body()
        if str((json_object(body) or {}).get("model")) not in adapters:
            return _Forwarded(self._app, body)
        return without_confidence(await self._their_chat(request), self._assessor)

    async def _forward(self) -> Response:
        return _Forwarded(self._app)


class _Forwarded(Response):
    """Lets another app answer. `body` is the request's, if that has been read."""

    def __init__(self, app: FastAPI, body: bytes | None = None) -> None:
        super().__init__()
        self._app = app
        self._read: list[Message] = [] if body is None else [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return self._read.pop() if self._read else await receive()

        await self._app(dict(scope), receive_again, send)
