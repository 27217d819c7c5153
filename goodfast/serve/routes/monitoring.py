"""Requests from a load balancer, and from Prometheus."""

from contextlib import suppress

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from goodfast.errors import StoreError
from goodfast.serve import metrics
from goodfast.serve.messages import responses
from goodfast.serve.service import Service
from goodfast.serve.store.tables import SCORES_FACT


def add_routes(app: FastAPI, service: Service) -> None:
    """Add these routes to `app`."""

    @app.get("/health")
    async def health() -> responses.Health:
        """Check that the store can be used, and name the model in use. This needs no token."""
        await service.in_thread(service.store.ping)
        fitted = service.model.saved
        model: responses.ModelInUse = {
            "name": fitted.plan.label,
            "fingerprint": fitted.fingerprint,
            "outdated": service.model.outdated,
        }
        return {"status": "ok", "version": app.version, "model": model}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        """Metrics in Prometheus's text format."""
        scores = None
        # The counts matter most in an outage, so they are given even if the store fails.
        with suppress(StoreError), service.store.reading() as transaction:
            scores = transaction.fact(SCORES_FACT)
        return Response(metrics.exposition(scores), media_type=CONTENT_TYPE_LATEST)
