"""Where each finished answer is noted: the metrics, the trace and the log."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace

from i2_hf.inference.outputs import Answer
from i2_hf.serving.monitoring import Metrics
from i2_hf.serving.protocol import HeldBack
from i2_hf.serving.turn_log import Turn, TurnLog
from i2_hf.serving.worker import Update

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_tracer = trace.get_tracer("i2_hf")


@dataclass(frozen=True)
class Recorder:
    metrics: Metrics
    log: TurnLog | None

    def add(self, turn: Turn, update: Update, held_back: Sequence[HeldBack] = ()) -> None:
        """The answer as it was written, whatever the gate made of it."""
        answer = update.answer
        assert answer is not None
        self.observe(turn, update.number, answer, held_back, "chat")
        if self.log:
            self.log.add_turn(turn, update, bool(held_back))

    def observe(
        self, turn: Turn, number: int, answer: Answer, held_back: Sequence[HeldBack], operation: str
    ) -> None:
        """Without the log. Names are those of OpenTelemetry's conventions for generative AI."""
        self.metrics.count(answer)
        for part in held_back:
            self.metrics.held_back.labels(part.kind, part.reason).inc()
        evaluation: dict[str, Any] = {
            "gen_ai.evaluation.name": answer.target,
            "gen_ai.evaluation.score.value": answer.confidence,
            "gen_ai.evaluation.explanation": ", ".join(caveat.code for caveat in answer.warnings) or None,
            "gen_ai.response.id": turn.head.get("id"),
        }
        evaluation = {name: value for name, value in evaluation.items() if value is not None}
        attributes: dict[str, Any] = evaluation | {
            "gen_ai.operation.name": operation,
            "gen_ai.response.model": str(turn.head.get("model")),
            "i2_hf.index": number,
            "i2_hf.abstained": answer.abstained,
            "i2_hf.certified": answer.certified,
            "i2_hf.held_back": len(held_back),
        }
        if os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event"):
            said = {"role": "assistant", "parts": [{"type": "text", "content": answer.text}]}
            said["finish_reason"] = "length" if answer.truncated else "stop"
            attributes["gen_ai.output.messages"] = json.dumps([said])
            attributes["i2_hf.request"] = json.dumps(turn.prompt)
        name = f"{operation} {turn.head.get('model')}"
        with _tracer.start_as_current_span(name, attributes=attributes, start_time=turn.began) as span:
            span.add_event("gen_ai.evaluation.result", evaluation)
