"""The server's figures, for Prometheus."""

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from i2_hf.inference.outputs import Answer
from i2_hf.probe.familiarity import FAR_OUT

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_TENTHS = tuple(number / 10 for number in range(1, 11))
_RECENT_ANSWERS = 1_000


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "i2_hf_request_latency_seconds",
            "From a request's arrival to the end of its reply.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queue = Gauge("i2_hf_queue_length", "Requests that wait or are under way.", registry=registry)
        self.load = Gauge("i2_hf_pending_answers", "Answers that the model has yet to do.", registry=registry)
        self._confidence = Histogram("i2_hf_confidence", "Of answers.", buckets=_TENTHS, registry=registry)
        self._abstained = Counter("i2_hf_abstained", "Answers under the threshold.", registry=registry)
        self._unscored = Counter("i2_hf_unscored", "Answers without a confidence.", registry=registry)
        self.held_back = Counter("i2_hf_held_back", "By the gate.", ["kind", "reason"], registry=registry)
        self._recent: deque[bool] = deque(maxlen=_RECENT_ANSWERS)
        Gauge(
            "i2_hf_unfamiliar_share",
            f"Of the last {_RECENT_ANSWERS:,} inputs, the share that are unlike the probe's training data.",
            registry=registry,
        ).set_function(lambda: sum(self._recent) / max(1, len(self._recent)))

    def count(self, answer: Answer) -> None:
        self._abstained.inc(answer.abstained)
        if answer.confidence is None:
            self._unscored.inc()
        else:
            self._confidence.observe(answer.confidence)
            self._recent.append(answer.novelty == FAR_OUT)
