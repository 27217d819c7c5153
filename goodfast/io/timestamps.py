"""Timestamps as milliseconds since 1970, from numbers, stored times and the ways that people write dates."""

import math
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.blocks import blocks
from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import Column, Values, as_floats, is_text
from goodfast.io.options import MILLISECONDS, flag
from goodfast.io.values import milliseconds_of_durations, numbers

MINUTE, DAY = 60_000.0, MILLISECONDS["days"]
_SPREADSHEET_1970, _SPREADSHEET_2000, SPREADSHEET_2100 = 25_569, 36_526, 73_051
# A number is in the first unit that puts it before the year 5138. Each value decides alone, so that
# adding rows to a log changes no earlier time.
_UNIT_BELOW = ((1e11, "s"), (1e14, "ms"), (1e17, "us"), (math.inf, "ns"))
_LOCAL_DATE = re.compile(r"(\d\d?)([./-]) ?(\d\d?)[./-] ?(\d{4}|\d\d)")
# The parser would take a missing part of a date from today's, so a date has to show all three parts.
_WHOLE_DATE = re.compile(r"^\d{4}[./-]\d\d?[./-]\d|^\d{8}|[A-Za-z]{3}.*\d\D+\d\d|\d\D+[A-Za-z]{3}\D*\d\d")
_CLOCK = (
    r"^(?P<before>.*?)[ T,]*(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" *(?:(?P<half>[AaPp])\.?[Mm]\.?)? *(?:Z|GMT|UTC)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?P<after>[^(]*)(?:\(.*\))?$"
)


def timestamps(column: Column, known: ColumnSchema) -> tuple[np.ndarray, ColumnSchema]:
    """float64 milliseconds, NaN where absent; and what is known of the column afterwards."""
    kind = column.values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return as_floats(column.values, _since_epoch), known
    if pa.types.is_duration(kind):
        return as_floats(column.values, milliseconds_of_durations), known
    if is_text(kind):
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601, the usual form, many times as fast
            first = next((text for text in column.values[:100].to_pylist() if text), "")
            iso = pa.timestamp("us", "UTC" if re.search(r":.*[Z+-]", first) else None)
            pa.scalar(first).cast(iso)  # a cast that fails is slow, so one value goes first
            return as_floats(column.values, lambda block: _since_epoch(block.cast(iso))), known
    times, is_date, decimal = numbers(column, known.decimal)
    times[is_date] = np.nan
    known = _scale_numbers(times, column, replace(known, decimal=decimal))
    if is_date.any():
        times[is_date], known = _from_text(column.take(np.flatnonzero(is_date)), known)
    return times, known


def has_seconds(times: np.ndarray) -> np.ndarray:
    """Which times, in milliseconds, are not a whole minute."""
    return times > np.floor(times / MINUTE) * MINUTE  # several times as fast as %


def unit_of_size(size: float) -> str:
    """The unit of a number since 1970 that has this size."""
    return next(unit for top, unit in _UNIT_BELOW if size < top)


def in_milliseconds(values: np.ndarray | float, unit: str) -> np.ndarray | float:
    """Numbers in `unit` as milliseconds since 1970. Days are counted as a spreadsheet counts them."""
    if unit == "days":
        return np.round((values - _SPREADSHEET_1970) * DAY)
    factor = MILLISECONDS[unit]
    return values * factor if factor >= 1 else values / round(1 / factor)


def compact_layout(least: float, most: float, known: ColumnSchema) -> str | None:
    """The layout of dates like 20240131 or 20240131093000, if numbers in this range could be such dates."""
    for scale, layout in ((1e4, "%Y%m%d"), (1e10, "%Y%m%d%H%M%S")):
        if 1970 <= least / scale <= most / scale < 2100 and not (known.time_unit or known.unit_by_size):
            return layout
    return None


def _scale_numbers(values: np.ndarray, column: Column, known: ColumnSchema) -> ColumnSchema:
    """Turn `values` into milliseconds since 1970, in place."""
    least, most = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if least > most:
        return known
    if layout := compact_layout(least, most, known):
        compact = pa.array(values, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
        parsed = pc.strptime(compact, layout, "s", error_is_null=True)
        if parsed.null_count == compact.null_count:
            values[:] = _since_epoch(parsed)
            return known
    least, most = max(least, 0), max(most, -least)  # as sizes
    if not known.time_unit:
        _refuse_unclear_units(values, least, most, column, known)
    for block in blocks(len(values)):
        part = values[block]
        if known.time_unit or unit_of_size(least) == unit_of_size(most):
            part[:] = in_milliseconds(part, known.time_unit or unit_of_size(most))
        else:
            size = np.abs(part)
            units = [size < top for top, _ in _UNIT_BELOW]
            part[:] = np.select(units, [in_milliseconds(part, unit) for _, unit in _UNIT_BELOW], np.nan)
    return known if known.time_unit else replace(known, unit_by_size=unit_of_size(most))


def _refuse_unclear_units(
    values: np.ndarray, least: float, most: float, column: Column, known: ColumnSchema
) -> None:
    could_be_days = _SPREADSHEET_2000 <= least <= most < SPREADSHEET_2100 and not known.unit_by_size
    if could_be_days and (fractional := values % 1 > 0).any():
        column.refuse(
            fractional,
            f"which could be seconds or a spreadsheet's days. Say which with {flag('time_unit', 'days')}.",
        )
    if least < 1e11 <= most and (between := (values > 1e10) & (values < 1e11)).any():
        column.refuse(
            between, f"which could be seconds or milliseconds. Say which with {flag('time_unit', 'ms')}."
        )


def _since_epoch(stamps: Values) -> np.ndarray:
    micros = stamps.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    return np.where(np.isnat(micros), np.nan, micros.view(np.int64) / 1000)


def _from_text(column: Column, known: ColumnSchema) -> tuple[np.ndarray, ColumnSchema]:
    """Split each text into a date and a time of day. There are few dates, so a slow parser will do."""
    codes, texts = column.distinct()
    parts = pc.extract_regex(texts, _CLOCK)
    before, hour, minute, second, half, sign, zone_hours, zone_minutes, after = parts.flatten()
    written = pc.coalesce(pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, " ")), texts)
    dates = written.dictionary_encode()
    date_of_row = dates.indices.to_numpy()[codes]
    days, known = _year_first(dates.dictionary.to_pylist(), date_of_row, column, known)
    whole = np.array([len(day) < 60 and bool(_WHOLE_DATE.search(day)) for day in days])
    _refuse_times(column, ~whole[date_of_row])
    midnight = pd.to_datetime(pd.Series(days).where(whole), format="mixed", utc=True, errors="coerce")

    def number(digits: pa.Array) -> np.ndarray:
        return pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.float64()).to_numpy()

    def equals(letters: pa.Array, letter: str) -> np.ndarray:
        return pc.equal(pc.ascii_lower(letters.fill_null("")), letter).to_numpy(zero_copy_only=False)

    hours, minutes, seconds = number(hour), number(minute), number(second)
    possible = (hours <= 24) & (minutes < 60) & (seconds < 61)
    hours = np.where(equals(half, ""), hours, hours % 12 + 12 * equals(half, "p"))
    ahead = (number(zone_hours) * 60 + number(zone_minutes)) * np.where(equals(sign, "-"), -1, 1)
    clock = np.where(possible, (hours * 60 + minutes - ahead) * MINUTE + np.round(seconds * 1000, 3), np.nan)
    times = _since_epoch(pa.array(midnight))[date_of_row] + clock[codes]
    _refuse_times(column, np.isnan(times))
    return times, known


def _refuse_times(column: Column, bad: np.ndarray) -> None:
    if bad.any():
        column.refuse(
            bad,
            "which is not a date and time. Write it like 2024-01-31 09:30:00, or keep the file's order "
            f"with {flag('columns', 'timestamp=')}.",
        )


def _year_first(
    dates: list[str], date_of_row: np.ndarray, column: Column, known: ColumnSchema
) -> tuple[list[str], ColumnSchema]:
    """`dates`, with those like 31/01/2024 rewritten as 2024-01-31."""
    local = [_LOCAL_DATE.fullmatch(date) for date in dates]
    if not any(local):
        return dates, known
    first, second = (np.array([int(found[n]) if found else 0 for found in local]) for n in (1, 3))
    order = known.date_order
    if order is None:
        day_first, month_first = (first > 12).any(), (second > 12).any()
        dotted = all(found[2] == "." for found in local if found)  # no country writes the month first so
        if day_first and month_first:
            raise DataError(f"{column.name!r} has dates with the day first and dates with the month first.")
        if day_first or month_first or dotted:
            order = "mdy" if month_first else "dmy"
        elif (unclear := (first != second)[date_of_row]).any():
            column.refuse(
                unclear,
                "where the day or the month could come first. "
                f"Say which with {flag('date_order', 'dmy or mdy')}.",
            )
    day, month = (second, first) if order == "mdy" else (first, second)
    if (impossible := (month > 12)[date_of_row]).any():
        column.refuse(
            impossible,
            f"which is not a date in the order {order}. Give another with {flag('date_order', 'ORDER')}.",
        )
    rewritten = [
        f"{found[4].rjust(3, '0').rjust(4, '2')}-{month[i]:02}-{day[i]:02}" if found else dates[i]
        for i, found in enumerate(local)
    ]
    return rewritten, replace(known, date_order=order)
