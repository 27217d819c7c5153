"""Live answers and questions as plain records, under the user's own names; and their order."""

import math
import operator
from collections.abc import Iterable, Mapping
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.schema import Schema
from goodfast.data.single_values import id_text, parse_concepts, parse_feature, parse_timestamp, record_number
from goodfast.data.vocabulary import ConceptSet, Vocabulary, set_names
from goodfast.errors import ArgumentError, unknown
from goodfast.io.repeats import SAME_SECOND
from goodfast.io.timestamps import MINUTE

LARGEST_NUMBER = 1e30  # for a time or a duration; float32 has room for the difference of two such
NO_QUESTION = "The question id is empty, and no concepts are given in its place."


class Event(NamedTuple):
    """One answer of one student. It does not depend on any model."""

    question: str
    concepts: ConceptSet  # sorted. If empty, the question has the concepts that it had in training
    correct: int
    timestamp: float = math.nan  # milliseconds since 1970
    elapsed_ms: float = math.nan
    record_id: str | None = None  # a second answer with this id is the same answer again
    bundle_id: str | None = None  # equal on adjacent answers that were given together
    features: dict[str, float | str] | None = None  # the values of the model's extra features, by name
    credit: float = math.nan  # the share of full marks


class Candidates(NamedTuple):
    """The questions to predict for one student, each as if it came next."""

    questions: list[str]
    concepts: list[ConceptSet] | None = None
    timestamp: float = math.nan
    bundle_id: str | None = None  # if it is that of the last answers, the questions do not see those
    features: dict[str, float | str] | None = None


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
) -> Event:
    """One answer, read as the log of this `schema` was read. The rest are `Student.observe`'s arguments."""
    if _is_many(question):
        raise ArgumentError("question must be one id. Observe answers one at a time.")
    if not (isinstance(correct, (int, np.bool_, Real)) and correct in (0, 1)):
        raise ArgumentError(f"correct must be 0, 1, False or True, not {correct!r}.")
    try:
        elapsed = math.nan if elapsed_ms is None or elapsed_ms is pd.NA else float(elapsed_ms)
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"elapsed_ms must be a number, not {elapsed_ms!r}.") from None
    name, concept_set = id_text(question), () if concepts is None else parse_concepts(concepts, schema)
    if not name and not concept_set:
        raise ArgumentError(NO_QUESTION)
    return Event(
        name,
        concept_set,
        1 if correct else 0,
        _finite("timestamp", parse_timestamp(timestamp, schema)),
        _finite("elapsed_ms", elapsed),
        _optional_id("record_id", record_id),
        _optional_id("bundle_id", bundle_id),
        _features(features, schema),
    )


def candidates(
    schema: Schema,
    questions: Any,
    concepts: Any = None,
    timestamp: Any = None,
    bundle_id: Any = None,
    features: Mapping[str, Any] | None = None,
) -> Candidates:
    """Questions to predict, read as the log of this `schema` was. The rest are `Student.predict`'s."""
    if not _is_many(questions):
        questions, concepts = [questions], None if concepts is None else [concepts]
    names, sets = [id_text(question) for question in questions], None
    if concepts is not None:
        cells = list(concepts) if _is_many(concepts) else [concepts] * len(names)
        if len(cells) != len(names):
            raise ArgumentError(
                f"concepts has {len(cells)} entries for {len(names)} questions: give one for each."
            )
        sets = [parse_concepts(cell, schema) for cell in cells]
    if "" in names and not all(name or (sets and sets[i]) for i, name in enumerate(names)):
        raise ArgumentError(NO_QUESTION)
    now = _finite("timestamp", parse_timestamp(timestamp, schema))
    return Candidates(names, sets, now, _optional_id("bundle_id", bundle_id), _features(features, schema))


def _is_many(value: Any) -> bool:
    return not isinstance(value, (str, bytes, int)) and isinstance(value, Iterable)


def _finite(name: str, value: float) -> float:
    if abs(value) > LARGEST_NUMBER:
        raise ArgumentError(f"{name} must be a finite number below {LARGEST_NUMBER:g}, not {value!r}.")
    return value


def _optional_id(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if _is_many(value):
        raise ArgumentError(f"{name} must be one id, not {value!r}.")
    return id_text(value) or None


def _features(values: Mapping[str, Any] | None, schema: Schema) -> dict[str, float | str] | None:
    if values is None:
        return None
    if not isinstance(values, Mapping):
        raise ArgumentError(f"features must be a mapping from names to values, not {values!r}.")
    parsed: dict[str, float | str] = {}
    for name, value in values.items():
        if name not in schema.features:
            raise unknown("feature", name, list(schema.features))
        read = parse_feature(name, value, schema)
        parsed[name] = read if isinstance(read, str) else _finite(name, read)
    return {name: value for name, value in parsed.items() if value == value and value != ""} or None


def events_of(log: Log, vocabulary: Vocabulary | None = None) -> list[Event]:
    """A log's answered rows, in its order. It has their ids if it was read with `keep_ids=True`.

    Where several of a student's answers have one record id, as the parts of a question may, only the first
    keeps it. With a `vocabulary`, questions are named as that model would look them up.
    """
    log = log.select(log.answered)

    def values(column: np.ndarray | None, absent: Any) -> list[Any]:
        return [absent] * len(log) if column is None else column.tolist()

    records = log.record_id
    if records is not None:
        repeated = pd.DataFrame({"student": log.student, "record": records}).duplicated().to_numpy()
        records = np.where(repeated | (records == ""), np.array(None), records)
    bundles = [name or None for name in values(log.bundle_id, "")]
    if log.bundle is not None:  # the reader also finds bundles that have no id
        for row in np.flatnonzero(pd.Series(log.bundle).duplicated(keep=False)).tolist():
            bundles[row] = bundles[row] or f"bundle {log.bundle[row]} of the log"
    extra = pd.DataFrame({name: log.extra[name] for name in log.schema.features if name in log.extra})
    present = [{k: v for k, v in row.items() if not pd.isna(v)} or None for row in extra.to_dict("records")]
    names = log.questions.to_numpy(object) if vocabulary is None else vocabulary.question_names(log)
    return list(
        map(
            Event,
            names[log.question].tolist(),
            map(set_names(log).__getitem__, log.concept_set.tolist()),
            log.correct.tolist(),
            values(log.timestamp, math.nan),
            values(log.elapsed_ms, math.nan),
            values(records, None),
            bundles,
            present or [None] * len(log),
        )
    )


class Place(NamedTuple):
    """Where an answer stands in its student's history, by the rule with which `read_log` orders rows.

    Answers go by time. Among those of one time they go by record id, if every id is a whole number, and
    otherwise by arrival. An answer that lacks a time or an id follows all that arrived before it.
    """

    time: float = -math.inf
    record: int = -1
    latest_time: float = -math.inf  # of this answer and all before it
    highest_record: int = -1
    numbered: bool = True  # whether every record id so far is a whole number

    def after(self, events: Iterable[Event]) -> tuple["Place", bool]:
        """The place of the last of `events`, which arrived next; and whether none of them is out of order."""
        time, record, latest_time, highest_record, numbered = self
        in_turn = True
        for event in events:
            previous = time, record
            time, record = event.timestamp, highest_record
            if time >= latest_time:
                latest_time = time
            elif math.isnan(time):
                time = latest_time
            if event.record_id is not None and numbered:
                if (number := record_number(event.record_id)) is None:
                    # Record ids no longer order the answers, which may undo an earlier choice.
                    in_turn &= highest_record < 0
                    record, highest_record, numbered = -1, -1, False
                else:
                    record, highest_record = number, max(number, highest_record)
            in_turn &= previous <= (time, record)
        return Place(time, record, latest_time, highest_record, numbered), in_turn

    def sort(self, events: list[Event]) -> list[Event]:
        """`events`, which arrived next, in the order that they have in the history."""
        last, in_turn = self.after(events)
        if in_turn:
            return events
        places = accumulate(events, lambda place, each: place.after([each])[0], initial=self)
        keys = [(place.time, place.record if last.numbered else 0) for place in places][1:]
        return [events[i] for i in sorted(range(len(events)), key=keys.__getitem__)]

    def at_the_end(self) -> "Place":
        """A place that no answer so far comes after, even if the last to arrive was late."""
        return self._replace(time=self.latest_time, record=self.highest_record)


def merges_copies(schema: Schema) -> bool:
    """Whether equal rows of one second are one answer. They are, unless the training log differed."""
    return schema.merge is not False and schema.verdicts.get(SAME_SECOND.name, "copies") == "copies"


def copy_key(event: Event) -> str | None:
    """Text that only an exact copy of this answer shares, if it has a precise timestamp and no record id."""
    if event.record_id is not None or not event.timestamp % MINUTE > 0:
        return None
    return repr((event._replace(features=None), sorted((event.features or {}).items())))


def is_copy(event: Event, earlier: Iterable[Event]) -> bool:
    """Whether an answer has the `copy_key` of an earlier one."""
    key = copy_key(event)
    return key is not None and any(e.timestamp == event.timestamp and copy_key(e) == key for e in earlier)


def in_order(events: Iterable[Event]) -> list[Event]:
    """A student's history, from their answers in order of arrival. A repeated record id counts once."""
    first: dict[str | int, Event] = {}
    for number, each in enumerate(events):
        first.setdefault(number if each.record_id is None else each.record_id, each)
    return Place().sort(list(first.values()))


def keeping_their_order(history: list[Event]) -> list[Event]:
    """One student's answers from a log, without their record ids if `in_order` would move them by those.

    That happens where the log has an order column that overrules its record ids.
    """
    if any(map(operator.is_not, history, in_order(history))):
        return [event._replace(record_id=None) for event in history]
    return history
