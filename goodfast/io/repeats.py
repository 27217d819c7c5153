"""The kinds of row that may repeat an earlier one, and how each kind is found.

Nothing here looks at whether an answer was right. If it did, a row's survival would reveal its own mark.
Each finder takes whole students' rows, in order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.log import UNANSWERED
from goodfast.io.concepts import ConceptSets
from goodfast.io.parsed import ParsedRows, like_previous, run_numbers
from goodfast.io.timestamps import DAY, MINUTE

# The rows that repeat an earlier one, ascending, and for each the first row of its group.
Repeats = tuple[np.ndarray, np.ndarray]
_NONE: Repeats = (np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class Context:
    """What a finder knows of the whole log."""

    sets: ConceptSets
    times_are_one_stamp: bool  # the same time throughout dates the export, not the answers


@dataclass(frozen=True)
class Kind:
    """One way in which a row can repeat another."""

    name: str  # as a schema stores it
    rows_that: str  # completes "rows that ..."
    find: Callable[[ParsedRows, Context], Repeats]
    # Whether the layout alone suggests copies, given all the rows and these repeats.
    suggests_copies: Callable[[ParsedRows, Repeats], bool] = lambda rows, repeats: False
    # Practice brings a question back later all the time, so that alone is never a reason to stop.
    far_apart: bool = False


def to_the_second(rows: ParsedRows, context: Context, among: np.ndarray) -> np.ndarray:
    """Which of the rows at the positions `among` have a time that is known to the second.

    That depends on the values, not on how they were stored. A whole minute counts only if the student has a
    finer time on the same day.
    """
    if rows.timestamp is None or context.times_are_one_stamp:
        return np.zeros(len(among), bool)
    precise = rows.timestamp[among] % MINUTE > 0
    if not precise.all():
        day = run_numbers(like_previous(rows.student, np.floor(rows.timestamp / DAY)))
        precise = np.isin(day[among], day[rows.timestamp % MINUTE > 0])
    return precise


def _same_record(rows: ParsedRows, context: Context) -> Repeats:
    if rows.record is None:
        return _NONE
    # An id that recurs at another time names a sitting, not an answer.
    return _equal_rows(np.flatnonzero(rows.record >= 0), rows, rows.record, _moments(rows), rows.question)


def _identical_in_one_second(rows: ParsedRows, context: Context) -> Repeats:
    if rows.timestamp is None:
        return _NONE
    tied = _tied(rows)
    return _identical(tied[to_the_second(rows, context, tied)], rows, _moments)


def _identical_at_any_distance(rows: ParsedRows, context: Context) -> Repeats:
    tied = _tied(rows)
    return _identical(tied[~to_the_second(rows, context, tied)], rows, _moments)


def _identical_in_a_row(rows: ParsedRows, context: Context) -> Repeats:
    follows = like_previous(rows.student, rows.timestamp, rows.question, rows.concept_set)
    adjacent = _in_runs(follows)
    return _identical(adjacent[~to_the_second(rows, context, adjacent)], rows, lambda _: run_numbers(follows))


def _another_concept_at_once(rows: ParsedRows, context: Context) -> Repeats:
    """The same question at the same time or, without times, in consecutive rows."""
    if rows.timestamp is not None:
        return _other_concepts(_tied(rows), rows, _moments, context.sets)
    follows = like_previous(rows.student, rows.question)
    return _other_concepts(_in_runs(follows), rows, lambda _: run_numbers(follows), context.sets)


def _another_concept_at_any_distance(rows: ParsedRows, context: Context) -> Repeats:
    if rows.question is None:
        return _NONE
    return _other_concepts(np.arange(len(rows)), rows, lambda _: rows.student, context.sets)


def _most_rows_of_their_questions(rows: ParsedRows, repeats: Repeats) -> bool:
    """A log with a row for each concept repeats a question's rows every time, not now and then."""
    if rows.question is None:
        return False
    repeated = np.zeros(rows.question.max() + 1, bool)
    repeated[rows.question[repeats[1]]] = True
    return 2 * (len(repeats[0]) + len(np.unique(repeats[1]))) >= np.count_nonzero(repeated[rows.question])


SAME_SECOND = Kind(
    "same second",
    "equal another row of the same second",
    _identical_in_one_second,
    lambda rows, repeats: True,
)
ANOTHER_CONCEPT = Kind(
    "another concept",
    "repeat a question at once with another concept",
    _another_concept_at_once,
    _most_rows_of_their_questions,
)
# In the order that they are judged. Each sees the rows that are left after the kinds before it.
KINDS = (
    Kind("same record", "share a record id and a question", _same_record, lambda rows, repeats: True),
    SAME_SECOND,
    Kind("equal", "equal an earlier row, with no precise time", _identical_at_any_distance, far_apart=True),
    Kind("consecutive", "equal the row before, with no precise time", _identical_in_a_row),
    ANOTHER_CONCEPT,
    Kind(
        "another concept later",
        "repeat a question later with another concept",
        _another_concept_at_any_distance,
        far_apart=True,
    ),
)

Spans = Callable[[ParsedRows], np.ndarray]  # numbers the stretches within which rows may be grouped


def _moments(rows: ParsedRows) -> np.ndarray:
    """Numbers the runs of one student and one time. Without times, a whole history is one run."""
    return run_numbers(like_previous(rows.student, rows.timestamp))


def _tied(rows: ParsedRows) -> np.ndarray:
    return _in_runs(like_previous(rows.student, rows.timestamp))


def _in_runs(follows: np.ndarray) -> np.ndarray:
    """The positions of the rows in runs of two or more."""
    return np.flatnonzero(follows | np.append(follows[1:], False))


def _identical(among: np.ndarray, rows: ParsedRows, spans: Spans) -> Repeats:
    if not len(among):
        return _NONE
    return _equal_rows(
        among, rows, spans(rows), rows.question, rows.concept_set, rows.elapsed_ms, rows.record
    )


def _other_concepts(among: np.ndarray, rows: ParsedRows, spans: Spans, sets: ConceptSets) -> Repeats:
    """Within a span, a question's nth row for one concept repeats its nth row for another."""
    if rows.question is None:
        among = among[: 0 if rows.timestamp is None else None]  # nothing else ties such rows together
    elif len(among):
        question, concept_set = rows.question[among], rows.concept_set[among]
        one_set, varies = np.zeros((2, question.max() + 1), np.int32)
        one_set[question] = concept_set
        varies[question[one_set[question] != concept_set]] = 1
        among = among[(varies[question] == 1) & (concept_set != 0)]
    if not len(among):
        return _NONE
    span = spans(rows)
    same_concept = _group_numbers(among, span, rows.question, rows.concept_set, rows.correct == UNANSWERED)
    nth = np.zeros(len(rows), np.int32)
    nth[among] = pd.Series(same_concept).groupby(same_concept, sort=False).cumcount()
    repeats, firsts = _equal_rows(among, rows, span, rows.question, nth)
    pair_of_row, pairs = pd.factorize(
        rows.concept_set[repeats].astype(np.int64) << 32 | rows.concept_set[firsts]
    )
    disjoint = [sets.sets[pair >> 32].isdisjoint(sets.sets[pair & 0xFFFFFFFF]) for pair in pairs.tolist()]
    is_new = np.array(disjoint, bool)[pair_of_row]
    return repeats[is_new], firsts[is_new]


def _equal_rows(among: np.ndarray, rows: ParsedRows, *columns: np.ndarray | None) -> Repeats:
    """Of the rows at `among`, those that agree with an earlier one in every column.

    A row that waits for its answer never repeats one that has been answered.
    """
    group = _group_numbers(among, *columns, rows.correct == UNANSWERED)
    is_first = np.diff(np.maximum.accumulate(group), prepend=-1) > 0
    return among[~is_first], among[is_first][group[~is_first]]


def _group_numbers(among: np.ndarray, *columns: np.ndarray | None) -> np.ndarray:
    """Numbers the distinct combinations of `columns` at the positions `among`, in order of appearance."""
    group = np.zeros(len(among), np.int64)
    for column in (column for column in columns if column is not None):
        values = column[among]
        if values.dtype.kind == "f" or values.itemsize > 4:
            values = pd.factorize(values)[0]
        group, distinct = pd.factorize(group << 32 | values.astype(np.int64) + 1)
        if len(distinct) == len(among):
            break
    return group
