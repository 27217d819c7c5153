"""The values of one live answer, read as the training log's columns were read."""

import math
from collections.abc import Iterable
from typing import Any

from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError
from goodfast.io.cells import id_text
from goodfast.io.concepts import split_concepts
from goodfast.io.timestamps import time_ms

__all__ = ["id_text", "parse_concepts", "parse_feature", "parse_timestamp", "record_number"]


def parse_timestamp(value: Any, schema: Schema) -> float:
    """A datetime, text or number as milliseconds since 1970, or NaN if it is missing."""
    return time_ms(value, schema.column("timestamp").time_unit)


def parse_concepts(cell: Any, schema: Schema) -> tuple[str, ...]:
    """The sorted, distinct concepts in a list, or in text that is split as the log's cells were."""
    many = isinstance(cell, Iterable) and not isinstance(cell, str | bytes)
    separator = schema.column("concept_id").concept_separator
    return tuple(sorted(split_concepts(list(cell) if many else cell, separator)))


def parse_feature(name: str, value: Any, schema: Schema) -> float | str:
    """The extra feature `name`: text ("" if missing) if its column held text, or else a number (or NaN)."""
    if schema.features[name].holds_text:
        return id_text(value)
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be a number, not {value!r}.") from None


def record_number(record_id: str) -> int | None:
    """The number by which a record id orders answers, or None if it is not a whole number."""
    return int(record_id) if record_id.isascii() and record_id.isdigit() and len(record_id) <= 18 else None
