"""Cells as text, and a column of cells that can say where each came from."""

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.blocks import blocks
from goodfast.data.fields import MAX_ID_LENGTH
from goodfast.data.parsed import NO_ID
from goodfast.errors import DataError

Values: TypeAlias = pa.Array | pa.ChunkedArray

# Precedes each member of a cell that was a list, so that no separator has to be guessed for it.
MEMBER = "\x1f"
# How exports spell "no value" in a column of numbers. In a column of ids these are ids.
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "-", ".")
# A workbook holds no value for a failed formula, but the same sheet saved as CSV holds one of these.
SPREADSHEET_ERRORS = frozenset(
    ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
)
SPACES = " \t\r\n\xa0\u202f\u3000\u200b\ufeff"
_NO_BREAK_SPACES = "\xa0\u202f"


def id_text(value: Any) -> str:
    """One cell as the text that the readers give it: 7, 7.0 and "7" agree, and a missing value is ""."""
    if isinstance(value, str):
        text = value.strip(SPACES)
        if text.isascii():
            return "" if text in SPREADSHEET_ERRORS else text
        return text.translate(dict.fromkeys(map(ord, _NO_BREAK_SPACES), " "))
    if isinstance(value, int):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return "".join(MEMBER + id_text(member) for member in value)
    if isinstance(value, dict):
        return json.dumps(value, default=str, skipkeys=True)
    if value is None or pd.isna(value):
        return ""
    if isinstance(value, float | np.floating | Decimal) and math.isfinite(value) and value == int(value):
        return str(int(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(pd.Timedelta(value))
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()


def text_array(values: Iterable[Any]) -> pa.Array:
    """Python values of any mixture of types, as an array of text."""
    cells = list(values)
    types = set(map(type, cells)) - {type(None)}
    if types == {int}:
        with suppress(OverflowError):
            return pa.array(cells, pa.int64()).cast(pa.string())
    return pa.array(cells if types <= {str} else [id_text(cell) for cell in cells], pa.string())


def is_text(kind: pa.DataType) -> bool:
    """Whether this is one of Arrow's types of plain text."""
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _tidied(texts: Values) -> Values:
    """`id_text` for a whole array of text."""
    texts = pc.utf8_trim(texts, SPACES).fill_null("")
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pc.replace_substring_regex(texts, f"[{_NO_BREAK_SPACES}]", " ")
    if pc.any(pc.starts_with(texts, "#")).as_py():
        texts = pc.if_else(pc.is_in(texts, pa.array(SPREADSHEET_ERRORS, texts.type)), "", texts)
    return texts


class Column:
    """One value for each row of a source, of whatever type the source stores.

    `values` is an array, or a function that loads one when it is first needed. `locate` takes a row's
    position and gives its place as the user knows it, such as "row 7".
    """

    def __init__(self, values: Values | Callable[[], Values], name: str, locate: Callable[[int], str]):
        self._stored, self.name, self.locate = values, name, locate

    @property
    def values(self) -> Values:
        """The cells, which are loaded now if they have not been."""
        self._stored = _without_views(self._stored() if callable(self._stored) else self._stored)
        return self._stored

    def __len__(self) -> int:
        return len(self.values)

    def holding(self, values: Values, name: str | None = None) -> "Column":
        """A column of other values for the same rows."""
        return Column(values, name or self.name, self.locate)

    def take(self, rows: np.ndarray) -> "Column":
        """A column of the rows at these positions."""
        locate = self.locate

        def taken() -> Values:
            # Taking joins the chunks, and plain strings hold 2 GB at most.
            large = is_text(self.values.type) and self.values.nbytes > 1 << 30
            return (self.values.cast(pa.large_string()) if large else self.values).take(rows)

        return Column(taken, self.name, lambda row: locate(int(rows[row])))

    def refuse(self, bad: np.ndarray, problem: str) -> NoReturn:
        """Raise a DataError that shows the first row where `bad` is true, and ends with `problem`."""
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        value = id_text(self.values[first].as_py()).replace(MEMBER, " ")
        shown = repr(value if len(value) <= 60 else value[:60] + "...")
        more = f" (and {others:,} more)" if others else ""
        raise DataError(f"{self.name!r} is {shown} in {self.locate(first)}{more}, {problem}")

    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into an array of texts, and that array. A text may occur in it twice."""
        values = self.values
        if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
            values = _nested_as_text(values)
        elif pa.types.is_null(values.type) or pa.types.is_float16(values.type):
            values = values.cast(pa.float32())
        coded = values.dictionary_encode()
        if isinstance(coded, pa.ChunkedArray):
            coded = coded.combine_chunks()
        labels = coded.dictionary
        if is_text(labels.type):
            texts = _tidied(labels.cast(pa.string()))
        elif pa.types.is_integer(labels.type):
            texts = labels.cast(pa.string()).fill_null("")
        else:
            texts = text_array(labels.to_pylist()).fill_null("")
        codes = coded.indices.cast(pa.int32())
        codes = codes.fill_null(len(texts)) if codes.null_count else codes
        return codes.to_numpy(), pa.concat_arrays([texts, pa.array([""], pa.string())])

    def ids(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the sorted, distinct ids (-1 where the cell is empty), and those ids."""
        if pa.types.is_floating(self.values.type):
            numbers = np.abs(self.values.to_numpy(zero_copy_only=False))
            if (rounded := numbers > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
                self.refuse(
                    rounded, "too long for the floating-point number it is stored as. Store ids as text."
                )
        codes, texts = self.distinct()
        if (long := pc.utf8_length(texts).to_numpy() > MAX_ID_LENGTH).any() and long[codes].any():
            self.refuse(long[codes], f"which is longer than the limit of {MAX_ID_LENGTH:,} characters.")
        names = texts.unique().sort()[1:]  # "" sorts first
        return pc.index_in(texts, names).fill_null(-1).to_numpy()[codes], names

    def is_among(self, words: Iterable[str]) -> np.ndarray:
        """Which rows hold one of `words`, which are in lower case, in any letter case."""
        codes, texts = self.distinct()
        return is_among(texts, words)[codes]

    def identities(self, text_below_zero: bool) -> np.ndarray:
        """For each row, a number that is equal for equal cells, and NO_ID for empty ones.

        A whole number stands for itself. Unlike `ids`, this does not sort millions of distinct ids.
        """
        if pa.types.is_integer(self.values.type) and (pc.min(self.values).as_py() or 0) >= 0:
            with suppress(pa.ArrowInvalid):
                ids = self.values.cast(
                    pa.int32() if (pc.max(self.values).as_py() or 0) < 2**31 else pa.int64()
                )
                return (ids.fill_null(NO_ID) if ids.null_count else ids).to_numpy()
        codes, texts = self.distinct()
        absent = is_among(texts, NO_VALUE)
        # pandas writes whole numbers like 7.0 in a column that has an empty cell.
        digits = pc.if_else(pc.ends_with(texts, ".0"), pc.utf8_slice_codeunits(texts, 0, -2), texts)
        whole = mask(pc.and_(pc.ascii_is_decimal(digits), pc.less_equal(pc.binary_length(digits), 18)))
        number = pc.if_else(whole, digits, str(NO_ID)).cast(pa.int64()).to_numpy()
        if not (whole | absent).all():
            code = texts.dictionary_encode().indices.to_numpy()
            other = NO_ID - 1 - code if text_below_zero else number.max() + 1 + code.astype(np.int64)
            number = np.where(whole | absent, number, other)
        return number[codes]

    def without(self, placeholder: str) -> "Column":
        """A column in which the cells that hold `placeholder` are empty."""
        texts = self.text()
        return self.holding(pc.if_else(pc.equal(texts, placeholder), None, texts))

    def text_array(self) -> pa.Array:
        """`text`, in one piece."""
        return pa.chunked_array([self.text().cast(pa.string())]).combine_chunks()

    def text(self) -> Values:
        """Every cell as `id_text` would give it."""
        if is_text(self.values.type):
            return _tidied(self.values)
        codes, texts = self.distinct()
        return texts.take(codes)


def _without_views(values: Values) -> Values:
    """Polars stores text as views, for which Arrow lacks many functions."""
    kind = values.type
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return values.cast(pa.large_string())
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return values.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return values


def _nested_as_text(values: Values) -> Values:
    kind = values.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if not (is_list and (is_text(kind.value_type) or pa.types.is_integer(kind.value_type))):
        return text_array(values.to_pylist())
    parts = []
    for chunk in values.chunks if isinstance(values, pa.ChunkedArray) else [values]:
        members = _tidied(chunk.values.cast(pa.string()))
        lists = pa.LargeListArray.from_arrays(chunk.offsets.cast(pa.int64()), members)
        parts.append(pc.binary_join_element_wise("", pc.binary_join(lists, MEMBER), MEMBER))
    return pa.chunked_array(parts, pa.string())


def numbered(word: str, first: int = 1) -> Callable[[int], str]:
    """A `locate` function for rows that the user counts from `first`."""
    return lambda row: f"{word} {row + first}"


def as_floats(values: Values, convert: Callable[[Values], np.ndarray]) -> np.ndarray:
    """A new float64 array, which `convert` fills a block at a time so that no second copy is held."""
    result = np.empty(len(values))
    for block in blocks(len(values)):
        result[block] = convert(values[block])
    return result


def mask(booleans: Values) -> np.ndarray:
    """Arrow's booleans as NumPy's, false where they are null."""
    return (booleans.fill_null(False) if booleans.null_count else booleans).to_numpy(zero_copy_only=False)


def is_among(texts: Values, words: Iterable[str]) -> np.ndarray:
    """Which texts are one of `words`, which are in lower case, in any letter case."""
    return mask(pc.is_in(pc.utf8_lower(texts), pa.array(list(words), texts.type)))
