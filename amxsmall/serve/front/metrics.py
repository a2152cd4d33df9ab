"""What /metrics gives to Prometheus. No label takes its value from a request."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from amxsmall.serve.front.admission import Admission
from amxsmall.serve.front.pool import WorkerPool
from amxsmall.serve.messages import Work

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)


class Metrics:
    def __init__(self, admission: Admission, pool: WorkerPool) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, help: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"amxsmall_{name}", help, labels, registry=registry).labels)

        self._requests = counter("requests", "Requests that have ended.", "endpoint", "status")
        self._batches = counter("batches", "Batches through a model.", "model")
        self._rows = counter("rows", "Rows or prompts that a model read.", "model")
        self._tokens = counter("tokens", "Tokens that a network read or wrote.", "model")
        seconds = Histogram(
            "amxsmall_request_seconds",
            "Time to the last byte.",
            ["endpoint"],
            registry=registry,
            buckets=SECONDS,
        )
        self._seconds = cache(seconds.labels)
        for name, help, read in [
            ("queued_requests", "Requests that wait or are under way.", lambda: admission.requests),
            ("queued_bytes", "Of the bodies and replies that are held.", lambda: admission.bytes),
            ("ready_workers", "Workers whose kernels are warm.", lambda: len(pool.ready_workers)),
        ]:
            Gauge(f"amxsmall_{name}", help, registry=registry).set_function(read)

    def record_request(self, endpoint: str, status: int, seconds: float) -> None:
        self._requests(endpoint, status).inc()
        self._seconds(endpoint).observe(seconds)

    def record_work(self, work: Work) -> None:
        self._batches(work.model).inc()
        self._rows(work.model).inc(work.rows)
        self._tokens(work.model).inc(work.tokens)
