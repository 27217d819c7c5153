"""The one form in which the service refuses a request."""

import json
from collections.abc import Iterable, Mapping, Sequence

from starlette.responses import Response


def problem_response(
    status: int, problems: Iterable[tuple[Sequence[str | int], str]], headers: Mapping[str, str] | None = None
) -> Response:
    """A response that lists each problem's location, as in ("body", 0, "correct"), and its message."""
    detail = [{"loc": location, "msg": message} for location, message in problems]
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
