"""The plugin for a stock `vllm serve`: our chat route takes the place of vLLM's, on the same engine."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from fastapi import FastAPI, Response
from starlette.types import Receive, Scope, Send

from i2_hf.vllm.support import NAME

_ROUTES = {"/v1/chat/completions": "POST", "/v1/score": "POST", "/v1/about": "GET"}
_PAGE_ROUTES = {"/": "GET", "/page/{file}": "GET"}


class Endpoint:
    name = NAME
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._cleanup = AsyncExitStack()
        self._is_named = False

    def attach_router(self, app: FastAPI) -> None:
        self._is_named = NAME in app.state.args.additional_config
        if self._is_named:
            for path, method in (_ROUTES | _PAGE_ROUTES).items():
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
        self._app = create_app(model, settings)

    async def start(self, state: Any) -> None:
        if self._is_named:
            await self._cleanup.enter_async_context(self._app.router.lifespan_context(self._app))

    async def stop(self, state: Any) -> None:
        await self._cleanup.aclose()

    async def _forward(self) -> Response:
        return _Forwarded(self._app)


class _Forwarded(Response):
    """Lets another app answer. The request's body is still unread."""

    def __init__(self, app: FastAPI) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(dict(scope), receive, send)
