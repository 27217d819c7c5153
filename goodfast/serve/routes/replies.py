"""Forms of response that several routes share."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from fastapi import Response

from goodfast.serve.messages.responses import Problems


def may_be_missing(description: str) -> dict[int | str, dict[str, Any]]:
    """How a route declares that it may answer 404."""
    return {404: {"model": Problems, "description": description}}


def table_response(name: str, table: pd.DataFrame) -> Response:
    """A JSON object that has the table's rows under this name. A missing value is null."""
    rows = table.to_json(orient="records", date_format="iso", date_unit="ms", double_precision=15)
    return Response(f'{{"{name}":{rows}}}', media_type="application/json")


def next_page(ids: Iterable[str], limit: int) -> tuple[list[str], str | None]:
    """A page and its `next`, from ids that were fetched with one more than `limit`."""
    fetched = list(ids)
    return fetched[:limit], fetched[limit - 1] if len(fetched) > limit else None
