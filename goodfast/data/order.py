"""The order of a student's answers.

Answers go by time. Those of one time go by the log's `order` column or else by record id, if all of the
student's ids are whole numbers. The rest keep the order in which they arrived. An answer that lacks a time or
an id follows all that arrived before it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.answers import ranges
from goodfast.data.blocks import blocks
from goodfast.data.events import Event
from goodfast.data.fields import is_precise, record_number
from goodfast.data.groups import like_previous
from goodfast.data.parsed import NO_ID, ParsedRows

_UNNUMBERED = NO_ID - 1  # stands for any record id that does not order answers


def grouped_by_student(student: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The rows' positions, sorted by student and otherwise left in the file's order.

    `counts` says how many rows each student has. This is a counting sort, a block at a time.
    """
    order, next_place = np.empty(len(student), np.int32), counts.cumsum() - counts
    for block in blocks(len(student)):
        keys = np.sort(student[block].astype(np.int64) << 32 | np.arange(block.start, block.stop))
        own = np.bincount(student[block], minlength=len(counts))
        order[ranges(next_place, own)] = keys.astype(np.int32)
        next_place += own
    return order


def runs_newest_first(rows: ParsedRows) -> bool | None:
    """Whether a file lists each student's latest answer first, or None if its times do not show that.

    Only rows with equal times are affected: dates alone would otherwise reverse every day.
    """
    falls, ties, coarse = 0, 0, True
    for _, part in rows.in_parts():
        steps = np.diff(part.times)[like_previous(part.student)[1:]]
        if (steps > 0).any():
            return False
        falls, ties = falls + int((steps < 0).sum()), ties + int((steps == 0).sum())
        coarse = coarse and not is_precise(part.times).any()
    # Among precise times, one late row before a tie says nothing about the tie.
    return (coarse or falls > ties) if falls else None


def sorted_rows(rows: ParsedRows) -> np.ndarray | None:
    """The positions that put whole students' rows in order, or None if they are in order already."""
    keys = [rows.student]
    if rows.timestamp is not None:
        keys.append(_filled(rows.timestamp, np.isnan(rows.timestamp), rows))
    if rows.order is not None:
        keys.append(_filled(rows.order, np.isnan(rows.order), rows))
    elif rows.record is not None:
        unnumbered = np.isin(rows.student, rows.student[(rows.record < NO_ID) & rows.answered])
        keys.append(np.where(unnumbered, 0, _filled(rows.record, (rows.record < 0) & ~unnumbered, rows)))
    undecided = like_previous(rows.student)[1:]
    for key in keys[1:]:
        if (undecided & (key[1:] < key[:-1])).any():
            table = pa.table({str(i): column for i, column in enumerate(keys)})
            order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])  # stable
            return order.to_numpy().astype(np.int32)
        undecided &= key[1:] == key[:-1]
    return None


def _filled(key: np.ndarray, absent: np.ndarray, rows: ParsedRows) -> np.ndarray:
    """`key`, where a row that lacks one gets the highest among its student's answers so far."""
    if not absent.any():
        return key
    given = np.where(absent | ~rows.answered, -np.inf if key.dtype.kind == "f" else NO_ID, key)
    return np.where(absent, pd.Series(given).groupby(rows.student).cummax(), key)


def _record_of(event: Event) -> int:
    """A live answer's entry in `ParsedRows.record`, as far as its order goes."""
    if event.record_id is None:
        return NO_ID
    number = None if event.keeps_order else record_number(event.record_id)
    return _UNNUMBERED if number is None else number


class Place(NamedTuple):
    """The end of a live student's history: enough to see that an answer belongs after it, with no sort."""

    time: float = -math.inf  # of the last answer, which is the latest
    record: int = NO_ID  # of the last answer
    highest_record: int = NO_ID  # or _UNNUMBERED, once record ids no longer order the answers

    def after(self, events: Iterable[Event]) -> tuple["Place", bool]:
        """The place after `events`, which arrived next; and whether each belongs after all before it."""
        time, record, highest = self
        in_turn = True
        for event in events:
            own = _UNNUMBERED if highest == _UNNUMBERED else _record_of(event)
            if own == _UNNUMBERED:
                in_turn &= highest < 0  # if not, an earlier choice by record id may be undone
                record = highest = _UNNUMBERED
            highest = max(own, highest)
            own = highest if own == NO_ID else own
            if event.timestamp < time or (own < record and not event.timestamp > time):
                in_turn, record = False, highest
            else:
                time, record = max(time, event.timestamp), own  # `max` passes over a NaN in second place
        return Place(time, record, highest), in_turn


def in_order(arrived: Sequence[Event], place: Place | None = None) -> list[Event]:
    """A student's answers, given in order of arrival, as they stand in the history.

    `place` is the end of the history before they arrived, if there was one.
    """
    place = place or Place()
    answered = [event for event in arrived if event.correct >= 0]
    if len(answered) == len(arrived) and place.after(answered)[1]:
        return answered
    # A first row stands for the earlier history, from which later rows take what they lack.
    nothing = np.zeros(len(arrived) + 1, np.int32)
    rows = ParsedRows(
        nothing,
        None,
        nothing,
        np.array([1, *(event.correct for event in arrived)]),
        np.array([place.time, *(event.timestamp for event in arrived)], float),
        record=np.array([place.highest_record, *map(_record_of, arrived)]),
    )
    order = sorted_rows(rows)
    return list(arrived) if order is None else [arrived[row - 1] for row in order.tolist() if row]
