"""Forms of response that several routes share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from fastapi import Response

from goodfast.serve.messages.responses import Problems


def may_be_missing(description: str) -> dict[int | str, dict[str, Any]]:
    """How a route declares that it may answer 404."""
    return {404: {"model": Problems, "description": description}}


def table_response(name: str, table: pd.DataFrame) -> Response:
    """A JSON object that has the table's rows under this name. A missing value is null."""
    dates = {
        key: _as_text(table[key])
        for key, kind in table.dtypes.items()
        if isinstance(kind, pd.DatetimeTZDtype)
    }
    rows = table.assign(**dates).to_json(orient="records", double_precision=15)
    return Response(f'{{"{name}":{rows}}}', media_type="application/json")


def _as_text(dates: pd.Series) -> pd.Series:
    """Pandas would make an object of each date on the way, which takes longer than all the rest."""
    times = dates.to_numpy("datetime64[ms]")
    text = np.datetime_as_string(times, timezone="UTC").astype(object)
    text[np.isnat(times)] = None
    return pd.Series(text, dates.index, object)


def next_page(ids: Iterable[str], limit: int) -> tuple[list[str], str | None]:
    """A page and its `next`, from ids that were fetched with one more than `limit`."""
    fetched = list(ids)
    return fetched[:limit], fetched[limit - 1] if len(fetched) > limit else None
