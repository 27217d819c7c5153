"""A student as JSON: their answers, which any model can replay, and one model's state after them."""

import base64
import json
import math
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from goodfast.data.events import LARGEST_NUMBER, Event
from goodfast.inference.live.state import StudentState

FORMAT = "goodfast student 2"
# How many of an `Event`'s fields each format has. Format 1 has no state.
FIELDS = {"goodfast student 1": 5, FORMAT: 8}


def to_json(events: Sequence[Event], state: StudentState) -> dict[str, Any]:
    """A student with these answers, in order of arrival, and this state after all of them."""
    answers = [
        [question, list(concepts), correct, *(None if math.isnan(t) else t for t in (at, took)), *rest]
        for question, concepts, correct, at, took, *rest, _ in events
    ]
    text = base64.b64encode(state.to_bytes()).decode()
    return {"format": FORMAT, "answers": answers, "state": text, "checksum": _checksum(answers, text)}


def from_json(saved: Any) -> tuple[list[Event], StudentState | None]:
    """The answers and the state. There is no state if the file has none, or was edited since it was saved.

    Raises ValueError, KeyError or TypeError if `saved` is not a saved student.
    """
    if saved["format"] not in FIELDS:
        raise ValueError(f"its format is {saved['format']!r}")
    answers, text = saved["answers"], saved.get("state")
    if not isinstance(answers, list) or not set(map(len, answers)) <= {FIELDS[saved["format"]]}:
        raise ValueError(f"each answer must be a list of {FIELDS[saved['format']]} values")
    events = _events(*zip(*answers, strict=True)) if answers else []
    unchanged = isinstance(text, str) and saved.get("checksum") == _checksum(answers, text)
    return events, StudentState.from_bytes(base64.b64decode(text)) if unchanged else None


def _checksum(answers: list[Any], state: str) -> str:
    return sha256((json.dumps(answers, sort_keys=True) + state).encode()).hexdigest()


def _events(
    questions: Sequence[Any], concepts: Sequence[Any], correct: Sequence[Any], *rest: Sequence[Any]
) -> list[Event]:
    """Checks the answers a column at a time, which is many times as fast as an answer at a time."""
    times, ids, features = rest[:2], rest[2:4], rest[4:]
    _require("a question must be text", questions, str)
    _require("an answer's concepts must be a list", concepts, list, tuple)
    _require("a concept must be text", [name for names in concepts for name in names], str)
    if not set(correct) <= {0, 1}:
        raise ValueError(f"correct must be 0 or 1, not {(set(correct) - {0, 1}).pop()!r}")
    for column in times:
        _require("a time must be a number", column, int, float, type(None))
    for column in ids:
        _require("a record or bundle id must be text", column, str, type(None))
    for column in features:
        _require("an answer's features must be a mapping", column, dict, type(None))
    values = [value for column in features for named in column if named for value in named.values()]
    _require("a feature must be a number or text", values, int, float, str)
    numbers = np.array(times, float)
    if (
        any(abs(v) > LARGEST_NUMBER for v in values if not isinstance(v, str))
        or (abs(numbers) > LARGEST_NUMBER).any()
    ):
        raise ValueError("times and features must be finite")
    sets = {names: tuple(sorted(set(filter(None, names)))) for names in set(map(tuple, concepts))}
    columns = (
        questions,
        map(sets.get, map(tuple, concepts)),
        map(int, correct),
        *numbers.tolist(),
        *ids,
        *features,
    )
    return list(map(Event, *columns))


def _require(rule: str, values: Sequence[Any], *types: type) -> None:
    if not set(map(type, values)) <= set(types):
        raise ValueError(f"{rule}, not {next(v for v in values if type(v) not in types)!r}")
