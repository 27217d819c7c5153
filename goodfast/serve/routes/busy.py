"""A kind of route for the two busiest requests."""

from contextlib import suppress
from functools import cached_property
from typing import Any, get_type_hints

from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

_JSON = b"application/json"


class BusyRoute(APIRoute):
    """A POST to a function of `id` and `body`, which is called straight away if those are valid.

    FastAPI's general way of finding a function's arguments costs more than storing an answer does. A request
    that is not valid still goes that way, so every refusal comes from one place.
    """

    @cached_property
    def _types(self) -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(self.endpoint, include_extras=True)
        return {name: TypeAdapter(hints[name]) for name in ("id", "body")}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request whose path is this route's."""
        if (
            scope["method"] != "POST"
            or dict(scope["headers"]).get(b"content-type", b"").partition(b";")[0] != _JSON
        ):
            return await super().handle(scope, receive, send)
        body, arguments = await _whole_body(receive), None
        with suppress(ValueError):
            id = self._types["id"].validate_python(scope["path_params"]["id"])
            arguments = id, self._types["body"].validate_json(body)
        if arguments is None:

            async def receive_again() -> Message:
                return {"type": "http.request", "body": body}

            return await super().handle(scope, receive_again, send)
        content = to_json(await self.endpoint(*arguments), inf_nan_mode="null")
        headers = [(b"content-type", _JSON), (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": content})


async def _whole_body(receive: Receive) -> bytes:
    """The body, or nothing if the caller has gone before it ended."""
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    return b""
