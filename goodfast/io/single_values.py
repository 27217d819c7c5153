"""Live answers and questions, read as the training log's columns were read.

The usual forms of a value take a short way, since a column's parser needs a hundred times as long. Every
other form goes through that parser.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from numbers import Real
from typing import Any

import numpy as np

from goodfast.data import fields
from goodfast.data.events import Candidates, Correction, Event
from goodfast.data.fields import FieldError
from goodfast.data.log import UNANSWERED
from goodfast.data.schema import ColumnSchema, Schema
from goodfast.errors import DataError, unknown
from goodfast.io.cells import NO_VALUE, Column, id_text, text_array
from goodfast.io.concepts import split_concepts
from goodfast.io.timestamps import compact_layout, in_milliseconds, timestamps, unit_of_size
from goodfast.io.values import durations, feature

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_IN_MILLISECONDS = ColumnSchema(elapsed_unit="ms", decimal=".")
_NUMBER = int, float, np.integer, np.floating
_NO_QUESTION = "is empty, and no concepts are given in its place"


def event(
    schema: Schema,
    question: Any,
    correct: Any,
    concepts: Any = None,
    timestamp: Any = None,
    elapsed_ms: Any = None,
    record_id: Any = None,
    bundle_id: Any = None,
    features: Mapping[str, Any] | None = None,
    credit: Any = None,
    keep_unknown_features: bool = False,
) -> Event:
    """One answer, read as the log of this `schema` was read. The rest are `Student.observe`'s arguments.

    With `keep_unknown_features`, features that the model does not read are kept for a later model.
    """
    name, concept_set = _id("question", question), parse_concepts(concepts, schema)
    if not name and not concept_set:
        raise FieldError("question", _NO_QUESTION)
    return Event(
        name,
        concept_set,
        _mark(correct),
        parse_timestamp(timestamp, schema),
        _duration(elapsed_ms),
        _optional_id("record_id", record_id),
        _optional_id("bundle_id", bundle_id),
        _features(features, schema, keep_unknown_features),
        _credit(credit),
    )


def candidates(
    schema: Schema,
    questions: Any,
    concepts: Any = None,
    timestamp: Any = None,
    bundle_id: Any = None,
    features: Mapping[str, Any] | None = None,
    keep_unknown_features: bool = False,
) -> Candidates:
    """Questions to predict, read as the log of this `schema` was. The rest are `Student.predict`'s."""
    if not _is_many(questions):
        questions, concepts = [questions], None if concepts is None else [concepts]
    names, sets = [_id("question", question) for question in questions], None
    if concepts is not None:
        cells = list(concepts) if _is_many(concepts) else [concepts] * len(names)
        if len(cells) != len(names):
            problem = f"has {len(cells)} entries for {len(names)} questions: give one for each"
            raise FieldError("concepts", problem)
        sets = [parse_concepts(cell, schema) for cell in cells]
    if "" in names and not all(name or (sets and sets[i]) for i, name in enumerate(names)):
        raise FieldError("question", _NO_QUESTION)
    now, bundle = parse_timestamp(timestamp, schema), _optional_id("bundle_id", bundle_id)
    return Candidates(names, sets, now, bundle, _features(features, schema, keep_unknown_features))


def correction(
    record_id: Any, correct: Any = None, credit: Any = None, void: Any = False, question: Any = None
) -> Correction:
    """A change to one answer. These are the keys that `Student.amend` takes."""
    share = _credit(credit)
    if (record := _optional_id("record_id", record_id)) is None:
        raise FieldError("record_id", "must be given")
    if not isinstance(void, bool | np.bool_):
        raise FieldError("void", "must be true or false")
    if bool(void) == (correct is not None or not math.isnan(share)):
        raise FieldError("void", "must be true if, and only if, neither correct nor credit is given")
    mark = UNANSWERED if void else None if correct is None else _mark(correct)
    return Correction(record, mark, share, None if question is None else _id("question", question))


def parse_timestamp(value: Any, schema: Schema) -> float:
    """A datetime, text or number as milliseconds since 1970, or NaN if it is missing.

    The unit of a number and the order of day and month are those of the log that `schema` describes.
    """
    if value is None:
        return math.nan
    if fields.outside_calendar(time := _milliseconds(value, schema.column("timestamp"))):
        raise FieldError("timestamp", fields.OUTSIDE_CALENDAR)
    return time


def _milliseconds(value: Any, known: ColumnSchema) -> float:
    if isinstance(value, str) and value[4:5] == "-":
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime) and value == value:
        since = (value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH
        return (since.days * 86_400 + since.seconds) * 1000 + since.microseconds / 1000
    if _is_number(value) and not compact_layout(size := abs(float(value)), size, known):
        return float(in_milliseconds(float(value), known.time_unit or unit_of_size(size)))
    try:
        return float(timestamps(_column_of("timestamp", value), known)[0][0])
    except DataError:
        raise FieldError("timestamp", "must be a date and time like 2024-01-31 09:30:00") from None


def parse_concepts(cell: Any, schema: Schema) -> tuple[str, ...]:
    """The sorted, distinct concepts in a list, or in text that is split as the log's cells were."""
    if cell is None:
        return ()
    text = _text("concepts", list(cell) if _is_many(cell) else cell)
    concepts = split_concepts(text, schema.column("concept_id").concept_separator)
    if len(concepts) > fields.MAX_CONCEPTS:
        raise FieldError("concepts", fields.TOO_MANY_CONCEPTS)
    return tuple(sorted(concepts))


def _mark(correct: Any) -> int:
    if not (isinstance(correct, (int, np.bool_, Real)) and correct in (0, 1)):
        raise FieldError("correct", "must be 0, 1, False or True")
    return 1 if correct else 0


def _credit(value: Any) -> float:
    if value is None or (not _is_number(value) and id_text(value) == ""):
        return math.nan
    if not isinstance(value, Real) or fields.not_a_share(value):
        raise FieldError("credit", fields.NOT_A_SHARE)
    return float(value)


def _duration(value: Any) -> float:
    if value is None:
        return math.nan
    if not _is_number(value):
        try:
            value = durations(_column_of("elapsed_ms", value), _IN_MILLISECONDS)[0][0]
        except DataError:  # a file does not lose an answer over its duration either
            return math.nan
    return math.nan if fields.not_a_duration(number := float(value)) else number


def _features(given: Any, schema: Schema, keep_unknown: bool) -> dict[str, float | str] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise FieldError("features", "must be a mapping from names to values")
    parsed = {}
    for name, value in given.items():
        if name not in schema.features and not keep_unknown:
            raise unknown("feature", name, list(schema.features))
        known = schema.features.get(name) or ColumnSchema(holds_text=isinstance(value, str))
        parsed[name] = _text("features", value) if known.holds_text else _feature_number(name, value, known)
    return {name: value for name, value in parsed.items() if value == value and value != ""} or None


def _feature_number(name: str, value: Any, known: ColumnSchema) -> float:
    with suppress(ValueError):
        number = value if _is_number(value) else feature(_column_of("features", value), known)[0][0]
        if not abs(number) > fields.LARGEST_NUMBER:
            return float(number)
    raise FieldError("features", f"must be a number below {fields.LARGEST_NUMBER:g}", name)


def _optional_id(field: str, value: Any) -> str | None:
    text = "" if value is None else _id(field, value)
    return None if text.lower() in NO_VALUE else text


def _id(field: str, value: Any) -> str:
    if _is_many(value):
        raise FieldError(field, "must be one id")
    if len(text := _text(field, value)) > fields.MAX_ID_LENGTH:
        raise FieldError(field, f"must have at most {fields.MAX_ID_LENGTH:,} characters")
    return text


def _text(field: str, value: Any) -> str:
    text = id_text(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FieldError(field, "must be valid Unicode") from None
    return text


def _is_many(value: Any) -> bool:
    return not isinstance(value, (str, bytes, int)) and isinstance(value, Iterable)


def _is_number(value: Any) -> bool:
    """Whether a value is a number that a float holds, and not NaN."""
    return isinstance(value, _NUMBER) and abs(value if isinstance(value, int) else float(value)) < 1e300


def _column_of(field: str, value: Any) -> Column:
    return Column(text_array([_text(field, value)]), field, lambda _: "this answer")
