"""People's own tables, and the canonical one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.cells import Column
from goodfast.data.columns import MILLISECONDS_NAMES, SECONDS_NAMES, key, match
from goodfast.data.options import ReadOptions, flag
from goodfast.data.rows import Rows, with_defaults
from goodfast.data.tables import Table
from goodfast.data.times import DAY
from goodfast.data.values import numbers

NAMES = ()  # see columns.py
_LAST_DAY = 73_051  # the year 2100, as a spreadsheet counts days
_SPREADSHEET_EPOCH = 25_569  # and 1970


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
    elif time_key == "date" and not options.time_unit:
        columns["timestamp"], options = _as_days(columns["timestamp"], options)
    elif time_key == "time" and "timestamp" not in given and not options.time_unit:
        _refuse_durations(columns["timestamp"], options)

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


def _as_days(date: Column, options: ReadOptions) -> tuple[Column, ReadOptions]:
    """Small numbers in a column of dates count days."""
    days, other_text = numbers(date, options.decimal)
    if other_text.any() or not 0 < np.fmax.reduce(days, initial=0) < _LAST_DAY:
        return date, options
    days = np.where(days > _SPREADSHEET_EPOCH, days - _SPREADSHEET_EPOCH, days)
    return date.holding(pa.array(np.round(days * DAY))), with_defaults(options, time_unit="ms")


def _refuse_durations(time: Column, options: ReadOptions) -> None:
    """Sorting by how long each answer took would scramble every history."""
    values = numbers(time, options.decimal)[0]
    if 0 < np.fmax.reduce(values, initial=0) < 1e7:
        time.refuse(
            values > 0,
            "which could be when the answer was given or how long it took. Say which with "
            f"--columns timestamp={time.name} or {flag('columns', f'elapsed_ms={time.name}')}.",
        )
