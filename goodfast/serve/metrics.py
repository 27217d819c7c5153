"""Prometheus metrics. Their labels come from fixed sets, so no id ever appears in them."""

import os
import time
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUESTS = Histogram(
    "goodfast_request_seconds",
    "The time to answer a request.",
    ["route", "status"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
ANSWERS = Counter("goodfast_answers", "Answers received: stored, or repeated and left out.", ["outcome"])
BATCHES = Histogram(
    "goodfast_batch_requests", "Requests in one pass of the model.", buckets=(1, 2, 4, 8, 16, 32, 64, 128)
)
STATES = Counter(
    "goodfast_states", "Students' states, by where they came from: memory, store or answers.", ["source"]
)
MODELS = Counter("goodfast_model_changes", "Replacements of the model: loaded or refused.", ["outcome"])


_requests_of = cache(REQUESTS.labels)


def exposition() -> bytes:
    """Every metric in Prometheus's text format, summed over the workers."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return generate_latest(registry)


class RequestTimer:
    """Middleware that records each request's duration under the name of its route."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, note_status)
        finally:
            route = scope["endpoint"].__name__ if "endpoint" in scope else "none"
            _requests_of(route, status).observe(time.perf_counter() - started)
