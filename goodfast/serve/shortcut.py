"""Takes valid requests for the two busiest routes straight to their functions.

FastAPI's routing and resolving of parameters cost more than storing an answer or predicting one. Anything
that is unusual or wrong goes on to FastAPI untouched, so there is still only one source of refusals.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goodfast.errors import StoreError
from goodfast.serve.messages import MAX_BODY_BYTES, id_in_path
from goodfast.serve.problems import store_unavailable

Endpoint = Callable[[str, Any], Awaitable[Any]]

_PATH = re.compile(r"/students/([^/]+)/(\w+)")
_JSON = (b"content-type", b"application/json")


class Shortcut:
    """Middleware in front of a FastAPI application.

    Args:
        app: the application.
        endpoints: functions of `id` and `body`, which `app` serves at POST /students/{id}/ and their name.
            They may raise `RequestValidationError` only before they have changed anything.
    """

    def __init__(self, app: ASGIApp, endpoints: list[Endpoint]) -> None:
        self.app = app
        self._routes = {
            endpoint.__name__: (endpoint, TypeAdapter(get_type_hints(endpoint, include_extras=True)["body"]))
            for endpoint in endpoints
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = _PATH.fullmatch(scope["path"]) if scope.get("method") == "POST" else None
        if match is None or match[2] not in self._routes or not _declares_small_json(scope):
            return await self.app(scope, receive, send)
        endpoint, body_type = self._routes[match[2]]
        first = await receive()
        try:
            if first["type"] != "http.request" or first.get("more_body"):
                raise ValueError("The body has not arrived in one piece.")
            arguments = id_in_path(match[1]), body_type.validate_json(first["body"])
        except ValueError:
            return await self.app(scope, _starting_with(first, receive), send)
        scope["endpoint"] = endpoint
        try:
            body = to_json(await endpoint(*arguments), inf_nan_mode="null")
        except RequestValidationError:
            return await self.app(scope, _starting_with(first, receive), send)
        except StoreError as error:
            return await store_unavailable(error)(scope, receive, send)
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def _declares_small_json(scope: Scope) -> bool:
    headers = dict(scope["headers"])
    kind, length = headers.get(b"content-type", b""), headers.get(b"content-length", b"")
    return kind.partition(b";")[0] == _JSON[1] and length.isdigit() and int(length) <= MAX_BODY_BYTES


def _starting_with(first: Message, receive: Receive) -> Receive:
    """`receive`, as it was before `first` was taken from it."""
    pending = [first]

    async def receive_again() -> Message:
        return pending.pop() if pending else await receive()

    return receive_again
