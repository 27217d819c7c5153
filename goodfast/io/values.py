"""Numbers, durations and extra features, from the ways that people write them.

Each parser takes a column and what is known of it, and gives the values and what is known afterwards.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.fields import not_a_duration
from goodfast.data.schema import ColumnSchema
from goodfast.io.cells import NO_VALUE, Column, Values, as_floats, is_among, is_text, mask
from goodfast.io.options import MILLISECONDS, flag

_SIMPLE = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}([{0}' ]\d{{3}})+({1}\d*)?$"


def as_numbers(texts: Values, decimal: str) -> np.ndarray:
    """NaN where a text is not a number with this decimal mark."""
    group = "," if decimal == "." else "."
    grouped = pc.match_substring_regex(texts, _GROUPED.format(group, f"[{decimal}]"))
    if pc.any(grouped).as_py():
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, rf"[^0-9{decimal}+-]", ""), texts)
    simple = pc.match_substring_regex(texts, _SIMPLE.replace(r"\.", f"[{decimal}]"))
    return _cast(pc.if_else(simple, pc.replace_substring(texts, decimal, "."), None)).copy()


def _cast(values: Values) -> np.ndarray:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(column: Column, decimal: str | None) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The cells as float64, which is NaN where they hold no number.

    Also gives which cells hold something else, and the decimal mark if it is known.
    """
    kind = column.values.type
    stored = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if stored or (is_text(kind) and decimal != ","):
        with suppress(pa.ArrowInvalid):
            _cast(column.values[:100])  # a cast that fails is slow, so a few values go first
            values = as_floats(column.values, _cast)
            return values, np.isinf(values), decimal
    codes, texts = column.distinct()
    values = as_numbers(texts, decimal or ".")
    if decimal or pc.any(pc.match_substring_regex(texts, r"^[^,]*,\d|\.\d{3}\.")).as_py():
        other = as_numbers(texts, "." if decimal == "," else ",")
        unread, other_unread = np.isnan(values).sum(), np.isnan(other).sum()
        if decimal:  # a number like 1.5 has only one reading, whatever the mark
            values = np.where(np.isnan(values), other, values)
        elif other_unread != unread:
            values, decimal = (other, ",") if other_unread < unread else (values, ".")
        elif (differ := np.abs(values - other) > 0)[codes].any():
            column.refuse(
                differ[codes], f"which has two readings. Give the decimal mark with {flag('decimal', '.')}."
            )
    return values[codes], (~np.isfinite(values) & ~is_among(texts, NO_VALUE))[codes], decimal


def required_numbers(
    column: Column, known: ColumnSchema, advice: str = ""
) -> tuple[np.ndarray, ColumnSchema]:
    """The cells as float64, which is NaN where they are empty. Anything else is refused, with `advice`."""
    values, other_text, decimal = numbers(column, known.decimal)
    if other_text.any():
        column.refuse(other_text, f"which is not a number. {advice}".strip())
    return values, replace(known, decimal=decimal)


def durations(column: Column, known: ColumnSchema) -> tuple[np.ndarray, ColumnSchema, int]:
    """float32 milliseconds, NaN where absent. Also gives how many cells were unreadable, and so absent."""
    unreadable = 0
    if pa.types.is_duration(column.values.type):
        values = as_floats(column.values, milliseconds_of_durations)
    else:
        values, other_text, decimal = numbers(column, known.decimal)
        values *= MILLISECONDS[known.elapsed_unit or "ms"]
        if known.decimal is None and is_text(column.values.type) and np.fmax.reduce(values, initial=0) < 1000:
            _refuse_grouped(column)
        if other_text.any():
            texts = column.take(np.flatnonzero(other_text)).text().to_pandas()
            values[other_text] = pd.to_timedelta(texts, errors="coerce") / pd.Timedelta(milliseconds=1)
            unreadable = int(np.count_nonzero(other_text & np.isnan(values)))
        known = replace(known, elapsed_unit=known.elapsed_unit or "ms", decimal=decimal)
    values[not_a_duration(values)] = np.nan
    return values.astype(np.float32), known, unreadable


def milliseconds_of_durations(values: Values) -> np.ndarray:
    """Stored durations as float64 milliseconds, NaN where absent."""
    return values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "ms")


def _refuse_grouped(column: Column) -> None:
    """Where no answer took a second, a number like 32.454 probably does not mean what it seems to."""
    texts = column.text()
    dotted = mask(pc.match_substring(texts, "."))
    if dotted.any() and mask(pc.match_substring_regex(texts, r"^[1-9]\d{0,2}\.\d{3}$"))[dotted].all():
        column.refuse(
            dotted,
            "which is very short for milliseconds. If the point groups thousands, use "
            f"{flag('decimal', ',')}. For seconds, use {flag('elapsed_unit', 's')}.",
        )


def feature(column: Column, known: ColumnSchema) -> tuple[np.ndarray | pd.Categorical, ColumnSchema]:
    """An extra column: float32 if every cell is a number or empty, or else sorted categories.

    If `known` says which of the two an earlier log held, this one is read as that kind.
    """
    if not known.holds_text:
        values, other_text, decimal = numbers(column, known.decimal)
        if other_text.any() and (column.is_among(("true", "false")) == other_text).all():
            values[other_text] = column.is_among(["true"])[other_text]
        elif other_text.any() and known.holds_text is not None:
            column.refuse(other_text, "but that column held numbers in the training log.")
        if not (other_text & ~np.isfinite(values)).any():
            return values.astype(np.float32), replace(known, holds_text=False, decimal=decimal)
    codes, names = column.ids()
    categories = pd.Categorical.from_codes(codes, pd.Index(names.to_pandas(), dtype=str))
    return categories, replace(known, holds_text=True)
