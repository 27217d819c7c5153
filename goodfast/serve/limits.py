"""The limits on a request's time, and on the size of its body."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goodfast.serve.problems import RETRY_SOON, problem_response

REQUEST_LIMIT_S = 30
MAX_BODY_BYTES = 1 << 20
BODY_STALLED = f"The body did not arrive within {REQUEST_LIMIT_S} seconds. Nothing was stored."
TOO_SLOW = f"The request was not done within {REQUEST_LIMIT_S} seconds. Send it again."


class Limits:
    """Middleware that answers 413 to a large body, 408 to one that stalls, and 503 if the service is slow.

    FastAPI has a limit on size too, but checks it in three layers, which slows every request.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared, received = int(dict(scope["headers"]).get(b"content-length", 0)), 0
        receiving = responding = False

        async def limited_receive() -> Message:
            nonlocal receiving, received
            if declared > MAX_BODY_BYTES:
                raise HTTPException(413)
            receiving = True
            message = await receive()
            receiving = False
            if (received := received + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(413)
            return message

        async def noting_send(message: Message) -> None:
            nonlocal responding
            responding = True
            await send(message)

        try:
            async with asyncio.timeout(REQUEST_LIMIT_S):
                await self.app(scope, limited_receive, noting_send)
        except TimeoutError:
            if receiving:
                refusal = problem_response(408, [(("body",), BODY_STALLED)], {"Connection": "close"})
                await refusal(scope, receive, send)
            elif not responding:  # if it is, the caller has stopped reading, and the connection is closed
                await problem_response(503, [((), TOO_SLOW)], RETRY_SOON)(scope, receive, send)
