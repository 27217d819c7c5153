"""Results as plain JSON values."""

import math
from typing import Any


def json_ready(value: Any) -> Any:
    """NumPy scalars as Python's, and NaN, which JSON lacks, as None."""
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in (str, int) else json_ready(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
