"""Timestamps as milliseconds since 1970, from numbers, stored times and the ways that people write dates."""

import math
import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from goodfast.data.blocks import blocks
from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import Column, Values, as_floats, is_text, mask
from goodfast.io.options import MILLISECONDS, flag
from goodfast.io.values import milliseconds_of_durations, numbers

DAY = MILLISECONDS["days"]
_SPREADSHEET_1970, _SPREADSHEET_2000, SPREADSHEET_2100 = 25_569, 36_526, 73_051
# A number is in the first unit that puts it before the year 5138. Each value decides alone, so that
# adding rows to a log changes no earlier time.
_UNIT_BELOW = ((1e11, "s"), (1e14, "ms"), (1e17, "us"), (math.inf, "ns"))
_LOCAL_DATE = (
    r"^(?P<first>\d\d?)(?P<mark>[./-]) ?(?P<second>\d\d?)[./-] ?(?P<year>\d{4}|\d\d)(?P<rest>$|[ T,].*)"
)
_DATE_IN_FIGURES = r"^\d+[./-]\d+[./-]\d+,?$"
# pandas would take a missing part of a date from today's, so a date has to show all three parts.
_YEAR_FIRST = r"^\d{4}[./-](0?[1-9]|1[0-2])[./-]\d"
_WHOLE_DATE = _YEAR_FIRST + r"|^\d{8}|[A-Za-z]{3}.*\d\D+\d\d|\d\D+[A-Za-z]{3}\D*\d\d"
# Each pair is a pattern and what replaces it. pandas reads GMT+1 as an hour behind UTC, as POSIX does.
_RESPELLINGS = (
    (r"\s*\(.*\)$", ""),
    (r"(?:GMT|UTC)([+-])(\d)\b", r"\10\2"),
    (r"(?:GMT|UTC)([+-])", r"\1"),
    (r"(:\d\d.*[+-]\d\d)$", r"\1:00"),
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
    """A log has few distinct dates and few times of day, so the two are parsed apart where they can be."""
    texts = column.text_array()
    halves = pc.split_pattern(pc.binary_join_element_wise(texts, "", " "), " ", max_splits=1)
    dates, clocks = (pc.list_element(halves, i).dictionary_encode() for i in (0, 1))
    since_midnight = np.zeros(1)
    if pc.all(pc.match_substring_regex(dates.dictionary, _DATE_IN_FIGURES)).as_py():
        on_day_0 = pc.binary_join_element_wise("1970-01-01", clocks.dictionary, " ")
        since_midnight = _parsed(pc.utf8_rtrim_whitespace(on_day_0))[clocks.indices.to_numpy()]
    else:
        dates = texts.dictionary_encode()
    date_of_row = dates.indices.to_numpy()
    days, known = _year_first(pc.utf8_rtrim(dates.dictionary, ","), date_of_row, column, known)
    times = _parsed(days)[date_of_row] + since_midnight
    if (bad := np.isnan(times)).any():
        column.refuse(
            bad,
            "which is not a date and time. Write it like 2024-01-31 09:30:00, or keep the file's order "
            f"with {flag('columns', 'timestamp=')}.",
        )
    return times, known


def _parsed(texts: pa.Array) -> np.ndarray:
    """Milliseconds, or NaN. pandas tries the layout of the first text, then its slow parser for any form."""
    whole = pc.match_substring_regex(texts, _YEAR_FIRST)
    if not pc.all(whole).as_py():
        dates = pc.replace_substring_regex(texts, r"\d+:[\d:.]+|[+-]\d\d:?\d\d\b", "")
        whole = pc.match_substring_regex(dates, _WHOLE_DATE)
    if pc.any(pc.match_substring_regex(texts, r"(GMT|UTC)[+-]|\)$")).as_py():
        for pattern, replacement in _RESPELLINGS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    times = np.full(len(texts), np.nan)
    left = texts.to_pandas()[mask(pc.and_(whole, pc.less(pc.binary_length(texts), 100)))]
    first = next(iter(left[:1]), "")
    with warnings.catch_warnings(action="ignore"):
        # pandas finds the layout of a twelve-hour clock only from a time in the morning.
        layout = guess_datetime_format(re.sub(r"\d\d?(:\d\d[:.\d]* ?)[AP]M", r"09\1AM", first))
        for format in filter(None, ("ISO8601" if re.fullmatch(r"[\d./: TZ+-]+", first) else layout, "mixed")):
            parsed = pd.to_datetime(left, format=format, utc=True, errors="coerce", cache=False)
            times[left.index] = _since_epoch(pa.array(parsed))
            if (left := left[parsed.isna()]).empty:
                break
    return times


def _year_first(
    texts: pa.Array, text_of_row: np.ndarray, column: Column, known: ColumnSchema
) -> tuple[pa.Array, ColumnSchema]:
    """`texts`, with dates like 31/01/2024 rewritten as 2024-01-31."""
    parts = pc.extract_regex(texts, _LOCAL_DATE)
    if parts.null_count == len(parts):
        return texts, known
    first, mark, second, year, rest = parts.flatten()
    above_12 = [mask(pc.greater(part.cast(pa.int8()), 12)) for part in (first, second)]
    if (order := known.date_order) is None:
        day_first, month_first = (part.any() for part in above_12)
        if day_first and month_first:
            raise DataError(f"{column.name!r} has dates with the day first and dates with the month first.")
        if day_first or month_first or pc.all(pc.equal(mark, ".")).as_py():  # no country writes 01.31.2024
            order = "mdy" if month_first else "dmy"
        elif (unclear := mask(pc.not_equal(first.cast(pa.int8()), second.cast(pa.int8())))).any():
            advice = f"Say which with {flag('date_order', 'dmy or mdy')}."
            column.refuse(unclear[text_of_row], f"where the day or the month could come first. {advice}")
    day, month = (second, first) if order == "mdy" else (first, second)
    if (impossible := above_12[order != "mdy"]).any():
        advice = f"Give another with {flag('date_order', 'ORDER')}."
        column.refuse(impossible[text_of_row], f"which is not a date in the order {order}. {advice}")
    # As in POSIX, 69 to 99 are years of the last century.
    century = pc.if_else(pc.equal(pc.binary_length(year), 4), "", pc.if_else(pc.less(year, "69"), "20", "19"))
    rewritten = pc.binary_join_element_wise(century, year, "-", month, "-", day, rest, "")
    return pc.coalesce(rewritten, texts), replace(known, date_order=order)


def holds_days(dates: Column, decimal: str | None) -> bool:
    """Whether a column that is called a date holds a spreadsheet's day numbers."""
    return 0 < largest_number(dates, decimal) < SPREADSHEET_2100


def largest_number(column: Column, decimal: str | None) -> float:
    """The largest of the cells that are numbers, or 0."""
    return float(np.fmax.reduce(numbers(column, decimal)[0], initial=0))
