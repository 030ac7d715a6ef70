"""The routes, and the parts behind them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from i2_hf.backends.engines import open_engine
from i2_hf.errors import DataError
from i2_hf.inference.outputs import confidence_fields
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.serving.completions import Completions
from i2_hf.serving.gate import Gate
from i2_hf.serving.http_errors import ApiError, api_error, json_response
from i2_hf.serving.middleware import AdmissionMiddleware
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.probes import Probes
from i2_hf.serving.protocol import Feedback, ScoreRequest
from i2_hf.serving.recorder import Recorder
from i2_hf.serving.request_parser import RequestParser
from i2_hf.serving.settings import Settings
from i2_hf.serving.turn_log import OWN_ID, Turn
from i2_hf.serving.upstream import Upstream, open_client
from i2_hf.serving.worker import BROKEN, Worker

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


def create_app(
    model: InternalInspectorForCausalLM,
    settings: Settings,
    support: InternalInspectorForCausalLM | None = None,
) -> FastAPI:
    """`model` writes. A second probe, for `support`, checks the turns that have evidence."""
    tokens = settings.cache_tokens or settings.max_context
    engine, decoder = ("upstream", None) if settings.upstream else open_engine(model.reader, tokens)
    worker, metrics = Worker(decoder), Metrics()
    parsers = {one.assessor.target: RequestParser(one, settings) for one in (model, support) if one}
    probes, recorder = Probes(parsers, worker), Recorder(metrics, settings.log)
    gate = Gate(settings.gate, recorder, probes.is_flagged)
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
        telemetry={
            "auto_configure": True,
            "operation_spans": False,
            "metrics": False,
            "logs": False,  # They would quote a faulty request.
            "exclude": lambda scope: not scope["path"].startswith("/v1/"),
        },
    )
    app.add_middleware(AdmissionMiddleware, settings, metrics)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, lambda _, error: api_error(error).response())

    @app.get("/v1/about")
    async def about() -> Response:
        """What a client needs to explain the numbers."""
        mode = settings.gate and settings.gate.mode
        return json_response({"targets": list(parsers), "log": bool(settings.log), "gate": mode})

    @app.post("/v1/score")
    async def score(body: ScoreRequest) -> Response:
        """Score answers that were written elsewhere."""
        turn = Turn({}, head={"model": settings.name})
        chosen = []
        for number, item in enumerate(body.data):
            parser, example = await asyncio.to_thread(
                probes.choose, item.row(), item.response, f"data.{number}"
            )
            if example.response is None:
                raise DataError(f"{example.origin} has no `response`, and its messages do not end with one.")
            chosen.append((parser, example))
        answers = await probes.answers(chosen)
        for number, answer in enumerate(answers):
            recorder.observe(replace(turn, prompt=body.data[number].row()), number, answer, (), "score")
        data = [{"index": number, **confidence_fields(answer)} for number, answer in enumerate(answers)]
        tokens = await asyncio.to_thread(sum, (parser.size(example) for parser, example in chosen))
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
        if not settings.log.takes_mark(body.id, body.choice):
            message = "That answer takes no mark: it was held back or broken off, or there is no such choice."
            raise ApiError(404, message, "unknown_choice", "choice")
        settings.log.add_feedback(body.id, body.choice, body.correct)
        return json_response({"object": "feedback", **body.model_dump()})

    if settings.upstream:
        upstream = Upstream(settings.upstream, client, probes, gate)
        app.post("/v1/chat/completions")(upstream.create)
        methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
        app.add_api_route("/v1/{route:path}", upstream.forward, methods=methods, include_in_schema=False)
    else:
        completions = Completions(settings.name, model.reader.model.name_or_path, probes, gate)
        app.post("/v1/chat/completions")(completions.create)
        app.get("/v1/models")(completions.models)
        app.get("/v1/models/{name:path}")(completions.model)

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
