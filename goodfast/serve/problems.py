"""The one form in which the service refuses a request."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence

from starlette.responses import Response

from goodfast.errors import StoreError

UNAVAILABLE = "The store cannot be used just now. Send the request again."
RETRY_SOON = {"Retry-After": "1"}
logger = logging.getLogger("goodfast")


def problem_response(
    status: int, problems: Iterable[tuple[Sequence[str | int], str]], headers: Mapping[str, str] | None = None
) -> Response:
    """A response that lists each problem's location, as in ("body", 0, "correct"), and its message."""
    detail = [{"loc": location, "msg": message} for location, message in problems]
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def store_unavailable(error: StoreError) -> Response:
    """Log why the store failed, and return the response for it, which does not tell where the store is."""
    logger.error(str(error))
    return problem_response(503, [((), UNAVAILABLE)], RETRY_SOON)
