"""Prometheus metrics. Their labels come from fixed sets, so no id ever appears in them."""

import math
import os
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUESTS = Histogram(
    "goodfast_request_seconds",
    "The time to answer a request.",
    ["route", "status"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
ANSWERS = Counter(
    "goodfast_answers",
    "Answers received: stored, or repeated; and those repeats that were conflicting.",
    ["outcome"],
)
BATCHES = Histogram(
    "goodfast_batch_requests", "Requests in one pass of the model.", buckets=(1, 2, 4, 8, 16, 32, 64, 128)
)
STATES = Counter(
    "goodfast_states", "Students' states, by where they came from: memory, store or answers.", ["source"]
)
MODELS = Counter("goodfast_model_changes", "Replacements of the model: loaded or refused.", ["outcome"])

# What `goodfast retrain` found when it last scored a model: each figure's metric, and its meaning.
SCORES = {
    "answers": ("goodfast_scored_answers", "How many answers the model was scored on."),
    "auc": ("goodfast_auc", "The model's AUC on answers that it was not trained on."),
    "log_loss": ("goodfast_log_loss", "The model's log loss on those answers."),
    "calibration_error": ("goodfast_calibration_error", "The model's calibration error on those answers."),
}

# Finding a label's series takes longer than counting in it.
_requests_of, answers_that_were, states_from = (
    cache(REQUESTS.labels),
    cache(ANSWERS.labels),
    cache(STATES.labels),
)


def exposition(scores: dict[str, Any] | None) -> bytes:
    """Every metric in Prometheus's text format, summed over the workers, and the store's latest scores."""
    counted, scored = REGISTRY, CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        multiprocess.MultiProcessCollector(counted := CollectorRegistry())
    if scores is not None:
        scored.register(_Scores(scores))
    return generate_latest(counted) + generate_latest(scored)


class _Scores(Collector):
    def __init__(self, scores: dict[str, Any]) -> None:
        self._scores = scores

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("goodfast_scored_timestamp_seconds", "When it was.", self._scores["time"])
        for figure, (name, meaning) in SCORES.items():
            family = GaugeMetricFamily(name, meaning, labels=["span"])
            for span, figures in self._scores["spans"].items():
                family.add_metric([span], math.nan if figures[figure] is None else figures[figure])
            yield family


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
