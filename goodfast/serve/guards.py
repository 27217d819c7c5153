"""Who may talk to the service: checks on every request, made before any route sees it."""

import hmac
import ipaddress
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from goodfast.serve.problems import problem_response

# A load balancer's probe has no token, and this path tells nothing about any student.
OPEN_PATH = "/health"
_HOST_AND_PORT = re.compile(rb"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::\d*)?")


def is_loopback(host: str) -> bool:
    """Whether `host` surely means this machine. No name is looked up, since its owner picks the answer."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=16)
def _names_loopback(host_header: bytes) -> bool:
    match = _HOST_AND_PORT.fullmatch(host_header)
    return match is not None and is_loopback((match[1] or match[2]).decode())


class Guard:
    """Middleware that turns away web pages, and callers without the token.

    Args:
        app: the application to protect.
        token: the bearer token that requests must carry. Without one, requests must be addressed to
            loopback, which stops a page whose own host name has been pointed at this machine.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = None if token is None else token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        # A browser names the page's origin on a script's requests. On those for an image or a frame, it
        # only says whether the page is another site's. "none" is an address that the user typed.
        if (origin is not None and origin.partition(b"://")[2] != host) or headers.get(
            b"sec-fetch-site", b"none"
        ) not in (b"none", b"same-origin"):
            return _refuse(403, "origin", "Requests from web pages are refused. Call from your own server.")
        if self.token is None:
            if not _names_loopback(host):
                return _refuse(403, "host", "Without a token, the service answers only as localhost.")
        elif scope["path"] != OPEN_PATH:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self.token):
                return _refuse(401, "authorization", "Send the header `Authorization: Bearer TOKEN`.")
        return None


def _refuse(status: int, header: str, message: str) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return problem_response(status, [(("header", header), message)], challenge)
