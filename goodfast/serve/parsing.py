"""Turns a request's values into the engine's records, reading them as the model's training log was read."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError

from goodfast.data.events import Candidates, Event
from goodfast.data.schema import Schema
from goodfast.data.single_values import parse_concepts, parse_feature, parse_timestamp
from goodfast.errors import ArgumentError, DataError
from goodfast.serve.messages import MAX_NUMBER, Answer, Questions, StoredAnswer

Value = TypeVar("Value")
Location = tuple[str | int, ...]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A stored time must be one that an export can write as a date.
_EARLIEST_MS, _LATEST_MS = (datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1000 for year in (1700, 2200))


def refusal(location: Location, message: str) -> RequestValidationError:
    """The error that answers a request with status 422, naming the field at `location`."""
    return RequestValidationError([{"loc": location, "msg": message}])


def events_from(answers: list[Answer], schema: Schema) -> list[Event]:
    """The events for the body of a request that posts answers."""
    events = []
    for index, answer in enumerate(answers):
        concepts, elapsed, features = answer.get("concepts"), answer.get("elapsed_ms"), answer.get("features")
        events.append(
            Event(
                answer["question_id"],
                _concepts(concepts, schema, ("body", index, "concepts")),
                answer["correct"],
                milliseconds(answer.get("timestamp"), schema, ("body", index, "timestamp")),
                math.nan if elapsed is None else elapsed,
                answer.get("record_id"),
                answer.get("bundle_id"),
                _features(features, schema, ("body", index, "features")) if features else None,
            )
        )
    return events


def candidates_from(body: Questions, schema: Schema) -> Candidates:
    """The candidates for the body of a request for predictions."""
    questions, cells, concepts = body["question_ids"], body.get("concepts"), None
    if cells is not None:
        if len(cells) != len(questions):
            message = f"it has {len(cells)} entries for {len(questions)} questions: give one for each"
            raise refusal(("body", "concepts"), message)
        concepts = [_concepts(cell, schema, ("body", "concepts", index)) for index, cell in enumerate(cells)]
    now, features = milliseconds(body.get("timestamp"), schema, ("body", "timestamp")), body.get("features")
    features = _features(features, schema, ("body", "features")) if features else None
    return Candidates(questions, concepts, now, body.get("bundle_id"), features)


def milliseconds(timestamp: datetime | float | None, schema: Schema, location: Location) -> float:
    """A request's timestamp in milliseconds since 1970, or NaN if there is none."""
    if timestamp is None:
        return math.nan
    time = _parsed(location, parse_timestamp, timestamp, schema)
    if time < _EARLIEST_MS or time > _LATEST_MS:
        raise refusal(location, "it must lie between the years 1700 and 2200")
    return time


def as_datetime(time_ms: float) -> datetime | None:
    """The inverse of `milliseconds`."""
    return None if math.isnan(time_ms) else _EPOCH + timedelta(milliseconds=time_ms)


def as_stored_answer(event: Event) -> StoredAnswer:
    """An event as it appears in a student's record."""
    return {
        "question_id": event.question,
        "correct": bool(event.correct),
        "record_id": event.record_id,
        "concepts": list(event.concepts),
        "timestamp": as_datetime(event.timestamp),
        "elapsed_ms": None if math.isnan(event.elapsed_ms) else event.elapsed_ms,
        "bundle_id": event.bundle_id,
        "features": event.features,
    }


def _concepts(cell: str | list[str] | None, schema: Schema, location: Location) -> tuple[str, ...]:
    return _parsed(location, parse_concepts, cell, schema) if cell else ()


def _features(given: dict[str, Any], schema: Schema, location: Location) -> dict[str, Any]:
    """Features that this model does not read are kept as they are, for a later model to learn from."""
    features = {}
    for name, value in given.items():
        if name in schema.features:
            value = _parsed((*location, name), parse_feature, name, value, schema)
        if isinstance(value, float) and abs(value) > MAX_NUMBER:
            raise refusal((*location, name), f"it must be no larger than {MAX_NUMBER:g}")
        if value not in (None, "") and value == value:  # a missing value is left out, NaN among them
            features[name] = value
    return features


def _parsed(location: Location, parse: Callable[..., Value], *arguments: Any) -> Value:
    try:
        return parse(*arguments)
    except (ArgumentError, DataError) as error:
        raise refusal(location, str(error)) from None
