"""People's own tables, and the canonical one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import Column
from goodfast.io.columns import MILLISECONDS_NAMES, SECONDS_NAMES, key, match
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows, with_defaults
from goodfast.io.tables import Table
from goodfast.io.timestamps import SPREADSHEET_2100
from goodfast.io.values import numbers

NAMES = ()  # see columns.py


def recognises(table: Table) -> bool:
    return True


def read(table: Table, options: ReadOptions) -> Rows:
    given = options.columns or {}
    positions = match(table.names, given)
    keys = [key(name) for name in table.names]
    time_key = keys[positions["timestamp"]] if "timestamp" in positions else ""
    if time_key == "date" and "time" in keys and keys.index("time") not in positions.values():
        positions["clock"] = keys.index("time")
    columns, notes = table.load(positions), []

    if "clock" in columns:
        columns["timestamp"] = _with_clock(columns["timestamp"], columns.pop("clock"))
    if time_key == "timestampms":
        options = with_defaults(options, time_unit="ms")
    elif time_key == "date" and 0 < _largest(columns["timestamp"], options) < SPREADSHEET_2100:
        options = with_defaults(options, time_unit="days")
    elif (
        time_key == "time" and "timestamp" not in given and 0 < _largest(columns["timestamp"], options) < 1e7
    ):
        # Sorting by how long each answer took would scramble every history.
        name = columns["timestamp"].name
        raise DataError(
            f"{name!r} could be when an answer was given or how long it took. "
            f"Say which with --columns timestamp={name} or {flag('columns', f'elapsed_ms={name}')}."
        )

    if "elapsed_ms" in columns and not options.elapsed_unit:
        name = columns["elapsed_ms"].name
        if key(name) in SECONDS_NAMES:
            options = with_defaults(options, elapsed_unit="s")
        elif key(name) not in MILLISECONDS_NAMES:
            notes.append(
                f"Numbers in {name!r} were read as milliseconds. If not, use {flag('elapsed_unit', 's')}."
            )
    return Rows(columns, options, table.spaced, notes=notes)


def _with_clock(date: Column, clock: Column) -> Column:
    """A date and a time of day in columns of their own."""
    days, clocks = (column.text().cast(pa.string()) for column in (date, clock))
    joined = pc.binary_join_element_wise(pc.replace_substring(days, "T00:00:00", ""), clocks, " ")
    is_clock = pc.and_(pc.match_substring_regex(clocks, r"^\d\d?:\d\d"), pc.not_equal(days, ""))
    return date.holding(pc.if_else(is_clock, joined, days))


def _largest(column: Column, options: ReadOptions) -> float:
    return np.fmax.reduce(numbers(column, options.decimal)[0], initial=0)
