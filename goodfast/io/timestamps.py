"""Timestamps as milliseconds since 1970, and whether they are fine enough to tell answers apart."""

import math
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from goodfast.errors import DataError
from goodfast.io.cells import Column, is_text, mask, text_array
from goodfast.io.options import MILLISECONDS, ReadOptions, flag
from goodfast.io.values import numbers

DAY = MILLISECONDS["days"]
QUARTER_HOUR = DAY / 96
_SPREADSHEET_1970, _SPREADSHEET_2000, SPREADSHEET_2100 = 25_569, 36_526, 73_051
# A number is in the first unit that puts it before the year 5138. Each value decides alone, so that
# adding rows to a log changes no earlier time.
_UNIT_BELOW = ((1e11, "s"), (1e14, "ms"), (1e17, "us"), (math.inf, "ns"))
_LOCAL_DATE = r"^(?P<a>\d{1,2})(?P<mark>[./-]) ?(?P<b>\d{1,2})[./-] ?(?P<year>\d{4}|\d\d),?(?P<rest>[ T].*|)$"
_HAS_SECONDS = r"(^|[^+\-\d])\d\d?:\d\d:\d\d|T\d{6}"


def time_ms(value: Any, unit: str | None = None) -> float:
    """One timestamp (a datetime, ISO text, or a number since 1970) in milliseconds; NaN if missing."""
    if isinstance(value, str) and value[4:5] == "-":
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if type(value) is datetime:
        since = value.replace(tzinfo=value.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
        return (since.days * 86_400 + since.seconds) * 1000 + since.microseconds / 1000
    if isinstance(value, int | float | np.integer | np.floating):
        size = abs(float(value))
        if size < math.inf and not _compact_layout(size, size):
            return float(_scale(float(value), unit or next(u for top, u in _UNIT_BELOW if size < top)))
    if value is None:
        return math.nan
    column = Column(text_array([value]), "timestamp", range(1, 2))
    return float(timestamps(column, ReadOptions(time_unit=unit))[0][0])


def timestamps(column: Column, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """float64 milliseconds, NaN where absent; and which of them are known to the second."""
    kind, written_to_second = column.values.type, np.ones(len(column), bool)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        times = _since_epoch(column.values)
    elif pa.types.is_duration(kind):
        times = column.values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "ms")
    elif is_text(kind) and (iso := _iso(column.values)) is not None:
        times, written_to_second = iso, mask(pc.match_substring_regex(column.values, _HAS_SECONDS))
    else:
        values, dates = numbers(column, options.decimal)
        times = _from_numbers(np.where(dates, np.nan, values), column, options.time_unit)
        if dates.any():
            written = column if dates.all() else column.take(np.flatnonzero(dates))
            times[dates] = _from_text(written, options.date_order)
            written_to_second[dates] = mask(pc.match_substring_regex(written.text(), _HAS_SECONDS))
    return times, written_to_second & _finer_than_dates(times)


def _finer_than_dates(times: np.ndarray) -> np.ndarray:
    """Midnight in some time zone may be a date alone, unless the log has a finer time on the same day."""
    if len(times) > 2 and times.min() == times.max():  # one value throughout dates the export
        return np.zeros(len(times), bool)
    finer = np.abs(times - np.rint(times / QUARTER_HOUR) * QUARTER_HOUR) > 0
    doubtful = np.flatnonzero(~finer & (np.abs(times) > 0))
    finer_days = pd.unique(np.floor(times[finer] / DAY)) if len(doubtful) else []
    finer[doubtful] = np.isin(np.floor(times[doubtful] / DAY), finer_days)
    return finer


def _scale(values: Any, unit: str) -> Any:
    if unit == "days":  # as a spreadsheet counts them
        return np.round((values - _SPREADSHEET_1970) * DAY)
    factor = MILLISECONDS[unit]
    return values * factor if factor >= 1 else values / round(1 / factor)


def _compact_layout(least: float, most: float) -> str | None:
    """Whether numbers in this range could be dates like 20240131, or 20240131093000."""
    for scale, layout in ((1e4, "%Y%m%d"), (1e10, "%Y%m%d%H%M%S")):
        if 1970 <= least / scale <= most / scale < 2100:
            return layout
    return None


def _from_numbers(values: np.ndarray, column: Column, unit: str | None) -> np.ndarray:
    if unit:
        return _scale(values, unit)
    size = np.abs(values)
    least, most = np.fmin.reduce(size, initial=np.inf), np.fmax.reduce(size, initial=0)
    if layout := _compact_layout(least, most):
        compact = pa.array(values, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
        parsed = pc.strptime(compact, layout, "s", error_is_null=True)
        if parsed.null_count == compact.null_count:
            return _since_epoch(parsed)
    if _SPREADSHEET_2000 <= least <= most < SPREADSHEET_2100 and (fractional := size % 1 > 0).any():
        column.refuse(
            fractional,
            f"which could be seconds or a spreadsheet's days. Say which with {flag('time_unit', 'days')}.",
        )
    if most >= 1e11 and (between := (size > 1e10) & (size < 1e11)).any():
        column.refuse(
            between, f"which could be seconds or milliseconds. Say which with {flag('time_unit', 'ms')}."
        )
    times = np.full(len(values), np.nan)
    for top, unit in reversed(_UNIT_BELOW):
        if least < top:
            np.copyto(times, _scale(values, unit), where=size < top)
    return times


def _since_epoch(stamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    micros = stamps.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    return np.where(np.isnat(micros), np.nan, micros.view(np.int64) / 1000)


def _iso(texts: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
    """The fast path: every text is ISO 8601, all with a time zone or all without."""
    for zone in (None, "UTC"):
        try:
            texts[:100].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a few first
            return _since_epoch(texts.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    return None


def _from_text(column: Column, date_order: str | None) -> np.ndarray:
    # A time with no zone is UTC already.
    texts = pc.replace_substring_regex(_year_first(column, date_order), r" (GMT|UTC)$", "")
    if (times := _iso(texts)) is not None:
        return times
    # The general parser would fill in a missing date from today's, and guess whether a day comes first.
    dated = pc.match_substring_regex(texts, r"\d{4}|\d[ -][A-Za-z]{3,}[ -]\d\d")
    unordered = pc.match_substring_regex(texts, r"(^|\s)\d\d?[./-]\d\d?[./-]\d\d")
    # dateutil reads "GMT+2" the POSIX way, as two hours behind.
    texts = pc.replace_substring_regex(texts, r"(?:GMT|UTC)([+-][\d:]+).*", r"\1")
    written = pc.if_else(pc.and_not(dated, unordered), texts, None).to_pandas()
    times = np.full(len(written), np.nan)
    for layout in (*_named_month_layouts(written), "ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p"):
        if (unread := np.isnan(times)).any():
            times[unread] = _parse(written[unread], layout)
    rest = np.flatnonzero(np.isnan(times))
    # Stop early on a column of something else, as this parser takes a value at a time.
    for chunk in np.array_split(rest, 1 + len(rest) // 10_000):
        times[chunk] = _parse(written.iloc[chunk], "mixed")
        if (bad := np.isnan(times[chunk])).any():
            column.take(chunk[bad][:1]).refuse(
                np.array([True]),
                "which is not a date and time. Write it like 2024-01-31 09:30:00, or keep the file's order "
                f"with {flag('columns', 'timestamp=')}.",
            )
    return times


def _named_month_layouts(texts: pd.Series) -> list[str]:
    """The layouts of a few dates like 31 Jan 2024. With a name and a full year, they have one reading."""
    with warnings.catch_warnings(action="ignore"):  # it remarks on a day that comes first
        guesses = {guess_datetime_format(text) for text in texts[:: 1 + len(texts) // 20].dropna()}
    return sorted(layout for layout in guesses if layout and "%Y" in layout and "%b" in layout.lower())


def _parse(texts: pd.Series, layout: str) -> np.ndarray:
    return _since_epoch(pa.array(pd.to_datetime(texts, format=layout, utc=True, errors="coerce")))


def _year_first(column: Column, date_order: str | None) -> pa.Array | pa.ChunkedArray:
    """The texts, with dates like 31/01/2024 rewritten as 2024-01-31."""
    texts = column.text()
    parts = pc.extract_regex(texts, _LOCAL_DATE)
    local = parts.is_valid()
    if not pc.any(local).as_py():
        return texts
    a, mark, b, year, rest = (pc.struct_field(parts, n) for n in range(5))
    first, second = (part.cast(pa.float32()).to_numpy(zero_copy_only=False) for part in (a, b))
    if date_order is None:
        day_first, month_first = (first > 12).any(), (second > 12).any()
        if day_first and month_first:
            raise DataError(f"{column.name!r} has dates with the day first and dates with the month first.")
        dotted = pc.all(pc.equal(mark, ".")).as_py()  # no country writes the month first with dots
        if not (day_first or month_first or dotted) and (unclear := np.abs(first - second) > 0).any():
            column.refuse(
                unclear,
                f"where the day or the month could come first. "
                f"Say which with {flag('date_order', 'dmy or mdy')}.",
            )
        date_order = "mdy" if month_first else "dmy"
    day, month = (a, b) if date_order == "dmy" else (b, a)
    if (impossible := (second if date_order == "dmy" else first) > 12).any():
        column.refuse(impossible, f"which is not a date in the order {date_order}.")
    year = pc.utf8_lpad(pc.utf8_lpad(year, 3, "0"), 4, "2")
    dash, nothing = pa.scalar("-", texts.type), pa.scalar("", texts.type)
    date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), dash)
    return pc.if_else(local, pc.binary_join_element_wise(date, rest, nothing), texts)
