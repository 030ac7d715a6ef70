"""The routes, and the parts behind them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.engines import open_engine
from i2_hf.inference.outputs import confidence_fields
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.serving.completions import OWN_ID, Completions
from i2_hf.serving.http_errors import ApiError, api_error, json_response
from i2_hf.serving.middleware import AdmissionMiddleware
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.protocol import Feedback, ScoreRequest
from i2_hf.serving.request_parser import RequestParser
from i2_hf.serving.settings import Settings
from i2_hf.serving.upstream import Upstream, open_client
from i2_hf.serving.worker import BROKEN, Worker

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


def create_app(model: InternalInspectorForCausalLM, settings: Settings) -> FastAPI:
    reader = model.reader
    backend = BatchBackend(reader, statistics=model.config.token_statistics)
    answerer = answerer_of(model, settings.max_new_tokens, backend)
    tokens = settings.cache_tokens or settings.max_context
    engine, decoder = ("upstream", None) if settings.upstream else open_engine(reader, tokens)
    parser = RequestParser(model, answerer, settings)
    worker = Worker(answerer, decoder)
    metrics = Metrics()
    metrics.load.set_function(lambda: worker.load)
    client = open_client()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker.start()
        async with client:
            yield
        await asyncio.to_thread(worker.stop)

    app = FastAPI(
        title="i2-hf",
        version=version("i2-hf"),
        lifespan=lifespan,
        responses={"4XX": {"description": "An `error` object, as OpenAI's."}},
        docs_url=None,  # These two pages load their scripts from another host.
        redoc_url=None,
    )
    app.add_middleware(AdmissionMiddleware, settings, metrics)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, lambda _, error: api_error(error).response())

    writer: Upstream | Completions
    if settings.upstream:
        writer = Upstream(settings.upstream, client, parser, worker, metrics, settings.log)
    else:
        writer = Completions(settings.name, reader.model.name_or_path, parser, worker, metrics, settings.log)
        app.get("/v1/models/{name:path}")(writer.model)
    app.post("/v1/chat/completions")(writer.create)
    app.get("/v1/models")(writer.models)

    @app.get("/v1/about")
    async def about() -> Response:
        """What a client needs to explain the numbers."""
        return json_response({"targets": [answerer.assessor.target], "log": bool(settings.log), "gate": None})

    @app.post("/v1/score")
    async def score(body: ScoreRequest) -> Response:
        """Score answers that were written elsewhere."""
        items = enumerate(body.data)
        queries = await asyncio.to_thread(lambda: [parser.scored(item, f"data.{n}") for n, item in items])
        answers = await worker.answers(queries)
        for answer in answers:
            metrics.count(answer)
        data = [{"index": number, **confidence_fields(answer)} for number, answer in enumerate(answers)]
        tokens = sum(request.size for _, request in queries)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response({"object": "list", "model": settings.name, "data": data, "usage": usage})

    @app.post("/v1/feedback")
    async def feedback(body: Feedback) -> Response:
        """Mark an answer right or wrong in the log, or take the mark back."""
        if settings.log is None:
            raise ApiError(409, "This server keeps no log. Start it with --log FILE.", "no_log")
        # Another replica may have written the turn, so only the form of its id can be checked.
        if not settings.upstream and not OWN_ID.fullmatch(body.id):
            raise ApiError(404, "`id` is not that of a completion from this server.", "unknown_id", "id")
        settings.log.add_feedback(body.id, body.choice, body.correct)
        return json_response({"object": "feedback", **body.model_dump()})

    @app.get("/health")
    async def health() -> Response:
        if worker.broken:
            raise ApiError(503, BROKEN)
        return json_response({"status": "ok", "engine": engine})

    @app.get("/metrics")
    async def figures() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app
