"""The values of one live answer, read as the training log's columns were read."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError
from goodfast.io.cells import Column, id_text, text_array
from goodfast.io.concepts import split_concepts
from goodfast.io.timestamps import compact_layout, in_milliseconds, timestamps, unit_of_size
from goodfast.io.values import feature

__all__ = ["id_text", "parse_concepts", "parse_feature", "parse_timestamp", "record_number"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_timestamp(value: Any, schema: Schema) -> float:
    """A datetime, text or number as milliseconds since 1970, or NaN if it is missing.

    The unit of a number and the order of day and month are those of the log that `schema` describes.
    """
    # The usual forms skip the machinery for whole columns, which takes a hundred times as long.
    known = schema.column("timestamp")
    if value is None:
        return math.nan
    if isinstance(value, str) and value[4:5] == "-":
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime) and value == value:
        since = (value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH
        return (since.days * 86_400 + since.seconds) * 1000 + since.microseconds / 1000
    if isinstance(value, int | float | np.integer | np.floating) and -1e300 < value < 1e300:
        size = abs(float(value))
        if not compact_layout(size, size, known):
            return float(in_milliseconds(float(value), known.time_unit or unit_of_size(size)))
    return float(timestamps(_column_of("timestamp", value), known)[0][0])


def parse_concepts(cell: Any, schema: Schema) -> tuple[str, ...]:
    """The sorted, distinct concepts in a list, or in text that is split as the log's cells were."""
    many = isinstance(cell, Iterable) and not isinstance(cell, str | bytes)
    separator = schema.column("concept_id").concept_separator
    return tuple(sorted(split_concepts(id_text(list(cell) if many else cell), separator)))


def parse_feature(name: str, value: Any, schema: Schema) -> float | str:
    """The extra feature `name`: text ("" if missing) if its column held text, or else a number (or NaN)."""
    known = schema.features[name]
    if known.holds_text:
        return id_text(value)
    if value is None:
        return math.nan
    if isinstance(value, int | float | np.integer | np.floating | np.bool_) and not (
        value > 3e38 or value < -3e38
    ):
        return float(value)  # the usual form: NaN, or a number that fits a float32
    with suppress(ValueError):
        if not math.isinf(number := float(feature(_column_of(name, value), known)[0][0])):
            return number
    raise ArgumentError(f"{name} must be a number, not {value!r}.")


def record_number(record_id: str) -> int | None:
    """The number by which a record id orders answers, or None if it is not a whole number."""
    digits = record_id.removesuffix(".0")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 18 else None


def _column_of(name: str, value: Any) -> Column:
    return Column(text_array([value]), name, lambda _: "this answer")
