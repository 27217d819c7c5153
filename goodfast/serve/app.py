"""Assembles the application: its middleware, its routes and the responses that errors become."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

import goodfast
from goodfast.errors import ArgumentError, StoreError
from goodfast.serve.guards import OPEN_PATH, Guard
from goodfast.serve.limits import BODY_STALLED, MAX_BODY_BYTES, Limits
from goodfast.serve.messages.responses import Problems
from goodfast.serve.metrics import RequestTimer
from goodfast.serve.problems import UNAVAILABLE, problem_response, store_unavailable
from goodfast.serve.routes import catalogue, groups, monitoring, records, teaching
from goodfast.serve.service import Service
from goodfast.serve.settings import ServiceSettings

_REFUSALS = {
    400: "The request cannot be parsed.",
    401: "The bearer token is missing or wrong.",
    403: "The request came from a web page, or was addressed to another host name.",
    408: BODY_STALLED,
    413: f"The body is larger than {MAX_BODY_BYTES:,} bytes.",
    422: "A field is wrong, and nothing was stored.",
    503: UNAVAILABLE,
}


def create_app(settings: ServiceSettings) -> ASGIApp:
    """Load the model, open the store, and return the application that serves them."""
    service = Service(settings)
    refusals: dict[Any, Any] = {
        status: {"model": Problems, "description": t} for status, t in _REFUSALS.items()
    }
    refusals[400]["content"] = {"text/plain": {}}  # uvicorn's own answer to bad HTTP, or to a URL over 64 KiB
    app = FastAPI(
        title="goodfast",
        version=goodfast.__version__,
        summary="Takes students' answers, and predicts their next.",
        lifespan=lambda _: service.running(),
        responses=refusals,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # These pages would load scripts from another site.
        docs_url=None,
        redoc_url=None,
        # Traces and logs would carry paths, which hold students' ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            RequestValidationError: _bad_field,
            ArgumentError: _bad_option,
            HTTPException: _http_error,
            StoreError: _store_unavailable,
        },
    )
    for subject in (records, teaching, groups, catalogue, monitoring):  # the busiest routes are tried first
        subject.add_routes(app, service)
    if settings.token is not None:
        _describe_token(app.openapi())
    return RequestTimer(Guard(Limits(KeepEscapes(app)), settings.token))


class KeepEscapes:
    """Middleware that has routes match the path as it was sent, so that an id may hold a "/" as %2F."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = scope["raw_path"].decode("latin-1")
        await self.app(scope, receive, send)


def _describe_token(schema: dict[str, Any]) -> None:
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    schema["paths"][OPEN_PATH]["get"]["security"] = []


async def _bad_field(request: Request, error: RequestValidationError) -> Response:
    """Say where the first few faults are. Unlike FastAPI's own response, this never repeats the input."""
    if isinstance(error.body, bytes):  # FastAPI parses a body only if it is declared to be JSON
        return problem_response(422, [(("header", "content-type"), "it must be application/json")])
    problems = [(e["loc"], e["msg"].removeprefix("Value error, ")) for e in error.errors()[:10]]
    return problem_response(422, problems)


async def _bad_option(request: Request, error: ArgumentError) -> Response:
    """An option that only the model can judge, such as a concept's name. The message names it."""
    return problem_response(422, [(("query",), str(error))])


async def _http_error(request: Request, error: HTTPException) -> Response:
    location = {400: ("body",), 404: ("path",), 413: ("body",)}.get(error.status_code, ())
    message = _REFUSALS.get(error.status_code, error.detail)
    headers = error.headers
    if error.status_code == 405:  # Starlette names the methods of only the first route with this path
        routes = [route for route in request.app.routes if route.path_regex.match(request.scope["path"])]
        headers = {"Allow": ", ".join(sorted(method for route in routes for method in route.methods))}
    return problem_response(error.status_code, [(location, message)], headers)


async def _store_unavailable(request: Request, error: StoreError) -> Response:
    return store_unavailable(error)
