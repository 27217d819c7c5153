"""Hands a request's values to `goodfast.io.single_values`, and says where in the request a refused one is."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError

from goodfast.data.events import Candidates, Correction, Event
from goodfast.data.fields import FieldError
from goodfast.data.schema import Schema
from goodfast.io import single_values
from goodfast.serve.messages import requests

Value = TypeVar("Value")
Location = tuple[str | int, ...]


def refusal(location: Location, error: FieldError) -> RequestValidationError:
    """The error that answers with status 422, for a field of the object at `location`."""
    field = {"question": "question_id"}.get(error.field, error.field)
    within = (field, error.feature) if error.feature else (field,)
    return RequestValidationError([{"loc": (*location, *within), "msg": f"it {error.problem}"}])


def events_from(answers: list[requests.Answer], schema: Schema) -> list[Event]:
    """The events for posted answers. Features that this model does not read are kept for a later one."""
    return [
        _read(("body", index), single_values.event, schema, **_renamed(answer), keep_unknown_features=True)
        for index, answer in enumerate(answers)
    ]


def corrections_from(corrections: list[requests.Correction]) -> list[tuple[str, Correction]]:
    """Each correction, with its student's id."""
    return [
        (fields.pop("user_id"), _read(("body", index), single_values.correction, **fields))
        for index, fields in enumerate(map(_renamed, corrections))
    ]


def candidates_from(body: requests.Questions, schema: Schema) -> Candidates:
    """The candidates for the body of a request for predictions."""
    fields = {name: value for name, value in body.items() if name != "question_ids"}
    questions = body["question_ids"]
    return _read(("body",), single_values.candidates, schema, questions, **fields, keep_unknown_features=True)


def listings_from(changes: list[requests.QuestionChange], schema: Schema) -> dict[str, dict[str, Any]]:
    """By question, the fields of its `Listing` that are to be set."""
    listings: dict[str, dict[str, Any]] = {}
    for index, change in enumerate(changes):
        fields: dict[str, Any] = {"retired": False, **change}
        if concepts := _read(
            ("body", index), single_values.parse_concepts, fields.pop("concepts", None), schema
        ):
            fields["concepts"] = concepts
        listings.setdefault(fields.pop("question_id"), {}).update(fields)
    return listings


def time_from(query: requests.Moment, schema: Schema) -> float:
    """A query's timestamp in milliseconds since 1970, or NaN if it has none."""
    return _read(("query",), single_values.parse_timestamp, query.timestamp, schema)


def as_datetime(time_ms: float) -> datetime | None:
    """The moment that is this many milliseconds after 1970, or None for NaN."""
    return None if math.isnan(time_ms) else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time_ms)


def _renamed(fields: Any) -> dict[str, Any]:
    return {"question" if name == "question_id" else name: value for name, value in fields.items()}


def _read(location: Location, read: Callable[..., Value], /, *arguments: Any, **named: Any) -> Value:
    try:
        return read(*arguments, **named)
    except FieldError as error:
        raise refusal(location, error) from None
