"""A student as JSON: their answers, which any model can replay, and one model's state after them."""

import base64
import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from goodfast.data.events import Event
from goodfast.data.fields import LARGEST_NUMBER, NOT_A_SHARE, not_a_share
from goodfast.data.log import UNANSWERED
from goodfast.inference.live.state import StudentState

FORMAT = "goodfast student 3"
FIELDS = {"goodfast student 1": 5, "goodfast student 2": 8, FORMAT: 10}  # how many of an `Event`'s each has
_NUMBER = int, float, type(None)


def to_json(events: Sequence[Event], state: StudentState) -> dict[str, Any]:
    """A student with these answers, in order of arrival, and this state after all of them."""
    answers = [
        [question, list(concepts), *(None if value != value else value for value in rest)]
        for question, concepts, *rest in events
    ]
    text = base64.b64encode(state.to_bytes()).decode()
    return {"format": FORMAT, "answers": answers, "state": text, "checksum": _checksum(answers, text)}


def from_json(saved: Any) -> tuple[list[Event], StudentState | None]:
    """The answers and the state. There is no state if the format is an earlier one, or the file was edited.

    Raises ValueError, KeyError or TypeError if `saved` is not a saved student.
    """
    if saved["format"] not in FIELDS:
        raise ValueError(f"its format is {saved['format']!r}")
    answers, text = saved["answers"], saved.get("state")
    if not isinstance(answers, list) or not set(map(len, answers)) <= {FIELDS[saved["format"]]}:
        raise ValueError(f"each answer must be a list of {FIELDS[saved['format']]} values")
    columns = dict(zip(Event._fields, zip(*answers, strict=True), strict=False))
    events = _events(columns) if answers else []
    current = saved["format"] == FORMAT and isinstance(text, str)
    unchanged = current and saved.get("checksum") == _checksum(answers, text)
    return events, StudentState.from_bytes(base64.b64decode(text)) if unchanged else None


def _checksum(answers: list[Any], state: str) -> str:
    return sha256((json.dumps(answers, sort_keys=True) + state).encode()).hexdigest()


def _events(columns: dict[str, Any]) -> list[Event]:
    """Checks the answers a column at a time, which is many times as fast as an answer at a time."""
    concepts, features = columns["concepts"], columns.get("features", ())
    _require("a question must be text", columns["question"], str)
    _require("an answer's concepts must be a list", concepts, list, tuple)
    _require("a concept must be text", [name for names in concepts for name in names], str)
    if other := set(columns["correct"]) - {0, 1, UNANSWERED}:
        raise ValueError(f"correct must be 0 or 1, not {other.pop()!r}")
    _require("a time must be a number", columns["timestamp"] + columns["elapsed_ms"], *_NUMBER)
    _require("a credit must be a number", columns.get("credit", ()), *_NUMBER)
    for name in ("record_id", "bundle_id"):
        _require("a record or bundle id must be text", columns.get(name, ()), str, type(None))
    _require("an answer's features must be a mapping", features, dict, type(None))
    values = [value for named in features if named for value in named.values()]
    _require("a feature must be a number or text", values, int, float, str)
    _require("keeps_order must be true or false", columns.get("keeps_order", ()), bool)
    numbers = {n: np.array(columns[n], float) for n in ("timestamp", "elapsed_ms", "credit") if n in columns}
    measured = [*numbers.values(), np.array([v for v in values if not isinstance(v, str)], float)]
    if (np.abs(np.concatenate(measured)) > LARGEST_NUMBER).any():
        raise ValueError("times and features must be finite")
    if np.any(not_a_share(numbers.get("credit", 0))):
        raise ValueError(f"a credit {NOT_A_SHARE}")
    sets = {names: tuple(sorted(set(filter(None, names)))) for names in set(map(tuple, concepts))}
    columns |= {"concepts": map(sets.get, map(tuple, concepts)), "correct": map(int, columns["correct"])}
    columns |= {name: column.tolist() for name, column in numbers.items()}
    return list(map(Event, *columns.values()))


def _require(rule: str, values: Sequence[Any], *types: type) -> None:
    if not set(map(type, values)) <= set(types):
        raise ValueError(f"{rule}, not {next(v for v in values if type(v) not in types)!r}")
