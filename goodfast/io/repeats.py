"""The kinds of row that may repeat an earlier one, and how each kind is found.

Nothing here looks at whether an answer was right. If it did, a row's survival would reveal its own mark.
Each finder takes the rows of whole students, in order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from goodfast.data.answers import first_of_run
from goodfast.data.log import UNANSWERED
from goodfast.io.concepts import ConceptSets
from goodfast.io.parsed import ParsedRows, like_previous, run_numbers
from goodfast.io.timestamps import DAY, has_seconds


class Repeats(NamedTuple):
    """Rows that repeat an earlier one. The entries of one group are adjacent."""

    later: np.ndarray  # each such row's position
    first: np.ndarray  # the position of the first row of its group


_NO_ROWS = np.empty(0, np.int64)
_NO_REPEATS = Repeats(_NO_ROWS, _NO_ROWS)


@dataclass
class Search:
    """The rows in which repeats are looked for, and what the finders share."""

    rows: ParsedRows
    sets: ConceptSets = field(default_factory=ConceptSets)
    times_are_one_stamp: bool = False  # one time throughout a log dates the export, not the answers

    @cached_property
    def at_one_time(self) -> np.ndarray:
        """Which rows have the student and the time of the row before. Without times, the student alone."""
        return like_previous(self.rows.student, self.rows.timestamp)

    def to_the_second(self, among: np.ndarray) -> np.ndarray:
        """Which of the rows at the positions `among` have a time that is known to the second.

        That depends on the values, not on how they were stored. A whole minute counts only if the student
        has a finer time on the same day.
        """
        times = self.rows.timestamp
        if times is None or self.times_are_one_stamp:
            return np.zeros(len(among), bool)
        precise = has_seconds(times[among])
        if not precise.all() and (fine := has_seconds(times)).any():
            day = run_numbers(like_previous(self.rows.student, np.floor(times / DAY)))
            precise = np.isin(day[among], day[fine], kind="table")
        return precise


@dataclass(frozen=True)
class Kind:
    """One way in which a row can repeat another."""

    name: str  # as a schema stores it
    rows_that: str  # completes "rows that ..."
    find: Callable[[Search], Repeats]
    # Whether the layout alone suggests copies, given all the rows and these repeats.
    suggests_copies: Callable[[ParsedRows, Repeats], bool] = lambda rows, repeats: False
    # Whether other answers may lie between the rows of a group, as when practice brings a question back.
    far_apart: bool = False


def _same_record(search: Search) -> Repeats:
    if (record := search.rows.record) is None:
        return _NO_REPEATS
    # An id that recurs at another time names a sitting, not an answer.
    tied = _in_runs(search.at_one_time)
    return _equal_rows(search, tied[record[tied] >= 0], search.at_one_time, search.rows.question, record)


def _identical_in_one_second(search: Search) -> Repeats:
    if search.rows.timestamp is None:
        return _NO_REPEATS
    return _identical(search, search.at_one_time, to_the_second=True)


def _identical_at_any_distance(search: Search) -> Repeats:
    return _identical(search, search.at_one_time, to_the_second=False)


def _identical_in_a_row(search: Search) -> Repeats:
    follows = search.at_one_time & like_previous(search.rows.question, search.rows.concept_set)
    return _identical(search, follows, to_the_second=False)


def _another_concept_at_once(search: Search) -> Repeats:
    """The same question at the same time or, without times, in consecutive rows."""
    rows = search.rows
    if rows.timestamp is not None:
        return _other_concepts(search, search.at_one_time)
    if rows.question is None:  # nothing ties such rows together
        return _NO_REPEATS
    return _other_concepts(search, like_previous(rows.student, rows.question))


def _another_concept_at_any_distance(search: Search) -> Repeats:
    if search.rows.question is None:
        return _NO_REPEATS
    return _other_concepts(search, like_previous(search.rows.student))


def _most_rows_of_their_questions(rows: ParsedRows, repeats: Repeats) -> bool:
    """A log with a row for each concept repeats a question's rows every time, not now and then."""
    if rows.question is None:
        return False
    repeated = np.zeros(rows.question.max() + 1, bool)
    repeated[rows.question[repeats.first]] = True
    groups = np.count_nonzero(~like_previous(repeats.first))
    return bool(2 * (len(repeats.later) + groups) >= np.count_nonzero(repeated[rows.question]))


def _share_any_record_id(rows: ParsedRows, repeats: Repeats) -> bool:
    """Rows with ids of their own may still be one answer that was sent twice, but only marks can show it."""
    return rows.record is None or bool((rows.record[repeats.later] == rows.record[repeats.first]).all())


def same_bundle_at_one_time(search: Search) -> Repeats:
    """Rows with one bundle id and one time, which a file may list with other rows between them."""
    if (bundle := search.rows.bundle) is None or search.rows.timestamp is None:
        return _NO_REPEATS
    tied = _in_runs(search.at_one_time)
    return _equal_rows(search, tied[bundle[tied] >= 0], search.at_one_time, bundle)


SAME_SECOND = Kind(
    "same second", "equal another row of the same second", _identical_in_one_second, _share_any_record_id
)
EQUAL = Kind(
    "equal", "equal an earlier row, with no precise time", _identical_at_any_distance, far_apart=True
)
ANOTHER_CONCEPT = Kind(
    "another concept",
    "repeat a question at once with another concept",
    _another_concept_at_once,
    _most_rows_of_their_questions,
)
# In the order that they are judged. Each sees the rows that are left after the kinds before it.
KINDS = (
    Kind("same record", "share a record id and a question", _same_record, _share_any_record_id),
    SAME_SECOND,
    EQUAL,
    Kind("consecutive", "equal the row before, with no precise time", _identical_in_a_row),
    ANOTHER_CONCEPT,
    Kind(
        "another concept later",
        "repeat a question later with another concept",
        _another_concept_at_any_distance,
        far_apart=True,
    ),
)

# Below, `follows` says which rows continue the run of the row before. A group never leaves its run.


def _in_runs(follows: np.ndarray) -> np.ndarray:
    """The positions of the rows in runs of two or more."""
    in_run = follows.copy()
    in_run[:-1] |= follows[1:]
    return np.flatnonzero(in_run)


def _identical(search: Search, follows: np.ndarray, to_the_second: bool) -> Repeats:
    """Rows that agree in all but marks and record ids, among those whose times are or are not so precise."""
    rows, among = search.rows, _in_runs(follows)
    among = among[search.to_the_second(among) == to_the_second]
    return _equal_rows(search, among, follows, rows.question, rows.concept_set, rows.elapsed_ms)


def _other_concepts(search: Search, follows: np.ndarray) -> Repeats:
    """Within a run, a question's nth row for one concept repeats its nth row for another."""
    rows, among = search.rows, _in_runs(follows)
    if rows.question is not None and len(among):
        # Most questions always come with the same concepts, and their rows need no sorting.
        question, concept_set = rows.question[among], rows.concept_set[among]
        one_set, varies = np.zeros((2, question.max() + 1), np.int32)
        one_set[question] = concept_set
        varies[question[one_set[question] != concept_set]] = 1
        among = among[(varies[question] == 1) & (concept_set != 0)]
    among, _ = _groups(search, among, follows, rows.question)
    if not len(among):
        return _NO_REPEATS
    members, continues = _groups(search, among, follows, rows.question, rows.concept_set)
    nth = np.zeros(len(rows), np.int32)
    nth[members] = np.arange(len(members)) - first_of_run(~continues)
    later, first = _equal_rows(search, among, follows, rows.question, nth)
    pair_of_row, pairs = pd.factorize(
        rows.concept_set[later].astype(np.int64) << 32 | rows.concept_set[first]
    )
    sets = search.sets.sets
    disjoint = [sets[pair >> 32].isdisjoint(sets[pair & 0xFFFFFFFF]) for pair in pairs.tolist()]
    is_new = np.array(disjoint, bool)[pair_of_row]
    return Repeats(later[is_new], first[is_new])


def _equal_rows(
    search: Search, among: np.ndarray, follows: np.ndarray, *columns: np.ndarray | None
) -> Repeats:
    """Of the rows at the positions `among`, those that agree with an earlier one in every column."""
    members, continues = _groups(search, among, follows, *columns)
    return Repeats(members[continues], members[first_of_run(~continues)[continues]])


def _groups(
    search: Search, among: np.ndarray, follows: np.ndarray, *columns: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The groups of two or more rows at the positions `among` that agree in every column that is not None.

    A row that waits for its answer is never grouped with one that has been answered.

    Returns:
        The rows' positions, group by group, and which of them continue the group of the entry before.
    """
    if not len(among):
        return among, np.zeros(0, bool)
    group = run_numbers(follows)[among]
    # Each column splits the groups further. Rows that end up alone drop out, so few reach the later sorts.
    for column in (*columns, search.rows.correct == UNANSWERED):
        if column is None:
            continue
        values = column[among]
        if values.dtype.kind == "f" or values.itemsize > 4:
            values = pd.factorize(values)[0]
        keys = (group.astype(np.int64) << 32) + values
        order = keys.argsort(kind="stable")
        continues = like_previous(keys[order])
        kept = _in_runs(continues)
        among, continues = among[order[kept]], continues[kept]
        group = run_numbers(continues)
    return among, continues
