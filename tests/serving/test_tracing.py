"""Spans, as a collector on loopback gets them."""

import json

import pytest
from fastapi import FastAPI, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from i2_hf.serving.server import in_background
from tests.serving.harness import serving

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def values(item):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in item.attributes}


@pytest.fixture
def fresh_provider(monkeypatch):
    """A process sets its provider once, so this one is undone afterwards."""
    from opentelemetry import trace
    from opentelemetry.util._once import Once

    from i2_hf.serving import recorder

    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(recorder, "_tracer", trace.get_tracer("i2_hf"))


def test_each_answer_has_a_span_under_the_callers_trace(trained, monkeypatch, fresh_provider):
    collector, received = FastAPI(telemetry={"tracing": False}), []

    @collector.post("/v1/traces")
    async def export(request: Request):
        received.append(await request.body())
        return Response()

    with in_background(collector) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        with serving(trained, max_context=512) as client:
            client.headers["traceparent"] = f"00-{TRACE}-{CALLER}-01"
            whole, chunks = client.chat("A secret?").json(), client.chunks("A secret?", n=2)
            client.post("/v1/score", json={"data": [{"question": "A secret?", "response": "c" * 99}]})
            assert client.chat(messages="A secret?").status_code == 400
            monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
            told = client.choice("Told?")

    exports = map(ExportTraceServiceRequest.FromString, received)
    spans = [s for one in exports for r in one.resource_spans for scope in r.scope_spans for s in scope.spans]
    requests = {span.span_id for span in spans if span.parent_span_id.hex() == CALLER}
    first, *streamed, unscored, captured = answers = [span for span in spans if span.events]
    assert all(span.trace_id.hex() == TRACE and span.parent_span_id in requests for span in answers)
    assert first.events[0].name == "gen_ai.evaluation.result"
    assert values(first.events[0]) == {
        "gen_ai.evaluation.name": "truth",
        "gen_ai.evaluation.score.value": whole["choices"][0]["confidence"],
        "gen_ai.response.id": whole["id"],
    }
    assert [values(span)["gen_ai.response.id"] for span in streamed] == [chunks[0]["id"]] * 2
    assert values(unscored.events[0]) == {
        "gen_ai.evaluation.name": "truth",
        "gen_ai.evaluation.explanation": "too_long",
    }
    assert b"secret" not in b"".join(received) and "gen_ai.output.messages" not in values(first)
    [said] = json.loads(values(captured)["gen_ai.output.messages"])
    assert said["parts"][0]["content"] == told["message"]["content"]
    assert "Told?" in values(captured)["i2_hf.request"]
