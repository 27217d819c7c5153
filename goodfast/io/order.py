"""Puts each student's rows in the order in which they were answered."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.answers import ranges
from goodfast.data.blocks import blocks, student_blocks
from goodfast.io.parsed import like_previous
from goodfast.io.timestamps import has_seconds


def grouped_by_student(student: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The rows' positions, sorted by student and otherwise left in the file's order.

    `counts` says how many rows each student has. This is a counting sort, a block at a time.
    """
    order, next_place = np.empty(len(student), np.int32), counts.cumsum() - counts
    for block in blocks(len(student)):
        # With the row in its low half, a plain sort is stable, and many times as fast as an argsort.
        keys = np.sort(student[block].astype(np.int64) << 32 | np.arange(block.start, block.stop))
        own = np.bincount(student[block], minlength=len(counts))
        order[ranges(next_place, own)] = keys.astype(np.int32)
        next_place += own
    return order


def runs_newest_first(student: np.ndarray, order: np.ndarray, times: np.ndarray) -> bool | None:
    """Whether the file lists each student's latest answer first, or None if its times do not show that.

    `student` is sorted, and `order` gives each of its entries' position among `times`. Only rows with
    equal times are affected: dates alone would otherwise reverse every day.
    """
    falls, ties, coarse = 0, 0, True
    for block in student_blocks(student):
        own = times[order[block]]
        steps = np.diff(own)[like_previous(student[block])[1:]]
        if (steps > 0).any():
            return False
        falls, ties = falls + int((steps < 0).sum()), ties + int((steps == 0).sum())
        coarse = coarse and not has_seconds(own).any()
    # Among precise times, one late row before a tie says nothing about the tie.
    return (coarse or falls > ties) if falls else None


def sort_within_students(
    student: np.ndarray, order: np.ndarray, keys: list[np.ndarray], reverse: bool
) -> None:
    """Rearrange `order` in place, so that each student's rows are sorted by `keys`, the first key first.

    Rows that tie keep the file's order, or its `reverse`. A key is absent where it is NaN or, among
    integers, negative.
    """
    for block in student_blocks(student) if keys else ():
        rows, owner = order[block], student[block]
        if reverse:
            rows[:] = rows[np.lexsort((-np.arange(len(rows)), owner))]
        columns, undecided, misplaced = [owner], like_previous(owner)[1:], False
        for key in keys:
            columns.append(own := _filled(key[rows], owner))
            misplaced |= (undecided & (own[1:] < own[:-1])).any()
            undecided &= own[1:] == own[:-1]
        if misplaced:
            table = pa.table({str(i): column for i, column in enumerate(columns)})
            rows[:] = rows[
                pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
            ]  # stable


def _filled(key: np.ndarray, student: np.ndarray) -> np.ndarray:
    """`key`, where a row that lacks one gets the highest so far, so that it follows the earlier rows."""
    absent = np.isnan(key) if key.dtype.kind == "f" else key < 0
    if not absent.any():
        return key
    lowest = -np.inf if key.dtype.kind == "f" else -1
    return np.where(absent, pd.Series(np.where(absent, lowest, key)).groupby(student).cummax(), key)
