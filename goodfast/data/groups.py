"""Finds the rows that agree in some columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from goodfast.data.answers import first_of_run, opens_run


class Pairs(NamedTuple):
    """The positions of rows that agree with an earlier one, and of the first row of each one's group."""

    later: np.ndarray
    first: np.ndarray


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64))


def like_previous(*columns: np.ndarray) -> np.ndarray:
    """Which rows equal the row before in all of `columns`. NaN equals nothing."""
    opens = opens_run(columns[0])
    for column in columns[1:]:
        opens |= opens_run(column)
    return ~opens


def run_numbers(continues: np.ndarray) -> np.ndarray:
    """Numbers runs of rows from 0, given which rows continue the run of the row before."""
    numbers = np.logical_not(continues).astype(np.int32)
    numbers[:1] = 0
    return numbers.cumsum(out=numbers)


def in_runs(continues: np.ndarray) -> np.ndarray:
    """Which rows lie in a run of two or more."""
    found = continues.copy()
    found[:-1] |= continues[1:]
    return found


def grouped(run: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists the rows so that those of one `run` with equal `values` are adjacent, and in their own order.

    `run` never falls, and `values` fit 32 bits. The second result says which entries open a group.
    """
    # With the row in its low half, a plain sort is stable, and many times as fast as an argsort.
    keys = np.sort(values.astype(np.int64) << 32 | np.arange(len(values)))
    rows = keys & 0xFFFFFFFF
    return rows, opens_run(keys >> 32) | opens_run(run[rows])


def alike(run: np.ndarray, among: np.ndarray, *columns: np.ndarray | None) -> Pairs:
    """Of the rows where `among` is true, those that agree with an earlier row of their `run`.

    They must agree in every column that is not None. Here NaN equals NaN.
    """
    members = np.flatnonzero(among)
    run = run[members]
    # Each column splits the groups further. Rows that end up alone drop out, so few reach the later sorts.
    for column in columns:
        if column is not None and len(members):
            values = column[members]
            is_code = values.dtype.kind in "ib" and values.itemsize <= 4
            rows, opens = grouped(run, values if is_code else pd.factorize(values)[0])
            shared = in_runs(~opens)
            members, run = members[rows[shared]], opens[shared].cumsum()
    opens = opens_run(run)
    return Pairs(members[~opens], members[first_of_run(opens)[~opens]])


def earlier_alike(run: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows of its `run` have its value."""
    rows, opens = grouped(run, values)
    counts = np.empty(len(rows), np.int32)
    counts[rows] = np.arange(len(rows)) - first_of_run(opens)
    return counts
