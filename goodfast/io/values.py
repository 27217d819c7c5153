"""Numbers, correctness and durations, from the ways that people write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.log import UNANSWERED
from goodfast.io.cells import NO_VALUE, Column, is_among, is_text, mask
from goodfast.io.options import MILLISECONDS, flag

RIGHT = ("true", "t", "yes", "y", "correct", "right", "pass", "passed")
WRONG = ("false", "f", "no", "n", "incorrect", "wrong", "fail", "failed")

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}([{0}' \x{{a0}}\x{{202f}}]\d{{3}})+({1}\d*)?$"


def _as_numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """NaN where a text is not a number with this decimal mark."""
    group = "," if decimal == "." else "."
    grouped = pc.match_substring_regex(texts, _GROUPED.format(group, f"[{decimal}]"))
    if pc.any(grouped).as_py():
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, rf"[^0-9{decimal}+-]", ""), texts)
    plain = pc.match_substring_regex(texts, _PLAIN.replace(r"\.", f"[{decimal}]"))
    numbers = pc.if_else(plain, pc.replace_substring(texts, decimal, "."), None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def numbers(column: Column, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, NaN where they hold no number; and which cells hold something else."""
    kind = column.values.type
    if is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        try:
            values = column.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not (is_text(kind) and decimal == ","):
                return values, np.isinf(values)
        except pa.ArrowInvalid:
            pass
    texts = column.text()
    values = _as_numbers(texts, decimal or ".")
    if decimal is None and pc.any(pc.match_substring_regex(texts, r"^[^,]*,\d|\.\d{3}\.")).as_py():
        other = _as_numbers(texts, ",")
        unread, other_unread = np.isnan(values).sum(), np.isnan(other).sum()
        if other_unread < unread:
            values = other
        elif other_unread == unread and (differ := np.abs(values - other) > 0).any():
            column.refuse(
                differ, f"which has two readings. Give the decimal mark with {flag('decimal', '.')}."
            )
    other_text = ~np.isfinite(values)
    other_text[other_text] = ~is_among(texts.filter(other_text), NO_VALUE)
    return values, other_text


def required_numbers(column: Column, decimal: str | None) -> np.ndarray:
    values, other_text = numbers(column, decimal)
    if other_text.any():
        column.refuse(other_text, "which is not a number.")
    return values


def correctness(
    column: Column, pass_mark: float | None, decimal: str | None, strict: bool = True
) -> np.ndarray:
    """int8: 1, 0, or UNANSWERED where the cell is empty (or, if not `strict`, unreadable)."""
    codes, texts = column.distinct()
    bare = pc.utf8_rtrim(texts, "% ")
    score = _as_numbers(bare if decimal == "," else pc.replace_substring(bare, ",", "."), decimal or ".")
    score = np.where(mask(pc.ends_with(texts, "%")), score / 100, score)
    right, wrong, empty = (is_among(texts, words) for words in (RIGHT, WRONG, NO_VALUE))
    unknown = np.isnan(score) & ~(right | wrong | empty)
    partial = ~np.isnan(score) & (score != 0) & (score != 1) & (pass_mark is None)
    if strict and unknown[codes].any():
        column.refuse(
            unknown[codes], "which is neither right (1, true, yes) nor wrong (0, false, no) nor empty."
        )
    if strict and partial[codes].any():
        column.refuse(
            partial[codes],
            "which is neither 0 nor 1. For partial credit or another scale, give the lowest score "
            f"that counts as correct with {flag('pass_mark', '1')}. "
            "Leave the cell empty if there was no answer.",
        )
    right = right | (score >= (1 if pass_mark is None else pass_mark))
    return np.where(empty | unknown | partial, UNANSWERED, right).astype(np.int8)[codes]


def durations(column: Column, unit: str, decimal: str | None) -> np.ndarray:
    """float32 milliseconds, NaN where absent. A negative duration is a logger's way to say "unknown"."""
    if pa.types.is_duration(column.values.type):
        values = column.values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "ms")
    else:
        values, other_text = numbers(column, decimal)
        values = values * MILLISECONDS[unit]
        if decimal is None and is_text(column.values.type) and np.fmax.reduce(values, initial=0) < 1000:
            _refuse_grouped(column)
        if other_text.any():
            texts = column.take(np.flatnonzero(other_text)).text().to_pandas()
            values[other_text] = pd.to_timedelta(texts, errors="coerce") / pd.Timedelta(milliseconds=1)
            if (bad := other_text & ~np.isfinite(values)).any():
                column.refuse(bad, "which is neither a number nor a duration like 0:01:30.")
    return np.where((values >= 0) & (values < 1e30), values, np.nan).astype(np.float32)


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
