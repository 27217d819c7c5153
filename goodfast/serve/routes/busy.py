"""A kind of route for the two busiest requests."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from pydantic_core import to_json


class BusyRoute(APIRoute):
    """A route for a function of `id` and `body`, which calls it straight away if those are valid.

    FastAPI's general way of finding a function's arguments costs more than storing an answer does. A request
    that is not valid still goes that way, so every refusal comes from one place.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """The function that answers each of the route's requests."""
        general, hints = super().get_route_handler(), get_type_hints(self.endpoint, include_extras=True)
        id_type, body_type = TypeAdapter(hints["id"]), TypeAdapter(hints["body"])

        async def handle(request: Request) -> Response:
            arguments = None
            if request.headers.get("content-type", "").partition(";")[0] == "application/json":
                with suppress(ValueError):
                    id = id_type.validate_python(request.path_params["id"])
                    arguments = id, body_type.validate_json(await request.body())
            if arguments is None:
                return await general(request)
            content = to_json(await self.endpoint(*arguments), inf_nan_mode="null")
            return Response(content, media_type="application/json")

        return handle
