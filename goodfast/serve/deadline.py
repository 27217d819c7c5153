"""The time limit on a whole request."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goodfast.serve.problems import RETRY_SOON, problem_response

REQUEST_LIMIT_S = 30
BODY_STALLED = f"The body did not arrive within {REQUEST_LIMIT_S} seconds. Nothing was stored."
TOO_SLOW = f"The request was not done within {REQUEST_LIMIT_S} seconds. Send it again."


class Deadline:
    """Middleware that answers a request which has run out of time: 408 if the caller is slow, or 503."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        receiving = responding = False

        async def noting_receive() -> Message:
            nonlocal receiving
            receiving = True
            message = await receive()
            receiving = False
            return message

        async def noting_send(message: Message) -> None:
            nonlocal responding
            responding = True
            await send(message)

        try:
            async with asyncio.timeout(REQUEST_LIMIT_S):
                await self.app(scope, noting_receive, noting_send)
        except TimeoutError:
            if receiving:
                await problem_response(408, [(("body",), BODY_STALLED)], {"Connection": "close"})(
                    scope, receive, send
                )
            elif not responding:  # if it is, the caller has stopped reading, and the connection is closed
                await problem_response(503, [((), TOO_SLOW)], RETRY_SOON)(scope, receive, send)
