"""Cells as text, and a column of them that knows where it came from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError

# Precedes each member of a cell that was a list, so that no separator has to be guessed for it.
MEMBER = "\x1f"
# How exports spell "no value" in a column of numbers. In a column of ids these are ids.
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "-", ".")
MAX_ID_LENGTH = 100_000
SPACES = " \t\r\n\xa0\u202f\u3000\u200b\ufeff"


def id_text(value: Any) -> str:
    """One cell as the text that the readers give it: 7, 7.0 and "7" agree, and a missing value is ""."""
    if isinstance(value, str):
        return value.strip(SPACES)
    if isinstance(value, int):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return "".join(MEMBER + id_text(member) for member in value)
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating | Decimal) and math.isfinite(value) and value == int(value):
        return str(int(value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(pd.Timedelta(value))
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()


def text_array(values: Iterable[Any]) -> pa.Array:
    cells = list(values)
    if not set(map(type, cells)) <= {str, type(None)}:
        cells = [id_text(cell) for cell in cells]
    return pa.array(cells, pa.string())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


@dataclass(frozen=True)
class Column:
    """One value for each row of a source, of whatever type the source stores."""

    values: pa.Array | pa.ChunkedArray
    name: str
    rows: range | np.ndarray  # what the user calls each row
    row_word: str = "row"

    def __len__(self) -> int:
        return len(self.values)

    def holding(self, values: pa.Array | pa.ChunkedArray) -> "Column":
        return replace(self, values=values)

    def take(self, rows: np.ndarray) -> "Column":
        # Taking joins the chunks, and plain strings hold 2 GB at most.
        large = is_text(self.values.type) and self.values.nbytes > 1 << 30
        values = self.values.cast(pa.large_string()) if large else self.values
        return replace(self, values=values.take(rows), rows=row_numbers(self.rows, rows))

    def refuse(self, bad: np.ndarray, problem: str) -> NoReturn:
        """Stop at the first row where `bad` is true."""
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        value = id_text(self.values[first].as_py()).replace(MEMBER, " ")
        shown = repr(value if len(value) <= 60 else value[:60] + "...")
        more = f" (and {others:,} more)" if others else ""
        raise DataError(f"{self.name!r} is {shown} in {self.row_word} {self.rows[first]}{more}, {problem}")

    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the column's distinct texts, which may repeat once trimmed."""
        values = self.values
        if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
            values = text_array(values.to_pylist())
        elif pa.types.is_null(values.type) or pa.types.is_float16(values.type):
            values = values.cast(pa.float32())
        coded = values.dictionary_encode()
        if isinstance(coded, pa.ChunkedArray):
            coded = coded.combine_chunks()
        labels = coded.dictionary
        if is_text(labels.type) or pa.types.is_integer(labels.type):
            texts = pc.utf8_trim(labels.cast(pa.string()), SPACES).fill_null("")
        else:
            texts = text_array(labels.to_pylist())
        codes = coded.indices.cast(pa.int32()).fill_null(len(texts)).to_numpy()
        return codes, pa.concat_arrays([texts, pa.array([""])])

    def ids(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the sorted, distinct ids; -1 where the cell is empty."""
        if pa.types.is_floating(self.values.type):
            numbers = np.abs(self.values.to_numpy(zero_copy_only=False))
            if (rounded := numbers > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
                self.refuse(
                    rounded, "too long for the floating-point number it is stored as. Store ids as text."
                )
        codes, texts = self.distinct()
        if (long := pc.utf8_length(texts).to_numpy() > MAX_ID_LENGTH)[codes].any():
            self.refuse(long[codes], f"which is longer than the limit of {MAX_ID_LENGTH:,} characters.")
        names = texts.unique().sort()[1:]  # "" sorts first
        return pc.index_in(texts, names).fill_null(-1).to_numpy()[codes], names

    def equals_its_name(self, among: np.ndarray) -> np.ndarray:
        """Which of the rows where `among` is true hold the column's own name, as a header does."""
        found = among.copy()
        if among.any():
            found[among] = mask(pc.equal(self.take(np.flatnonzero(among)).text(), self.name))
        return found

    def records(self) -> np.ndarray:
        """A code for each distinct cell, -1 where there is no value. Spares millions of ids a sort."""
        codes, texts = self.distinct()
        same = texts.dictionary_encode().indices.to_numpy()
        return np.where(is_among(texts, NO_VALUE), -1, same)[codes]

    def without(self, placeholder: str) -> "Column":
        """With the cells that hold `placeholder` made empty."""
        texts = self.text()
        return self.holding(pc.if_else(pc.equal(texts, placeholder), None, texts))

    def text(self) -> pa.Array | pa.ChunkedArray:
        """Every cell as trimmed text."""
        if is_text(self.values.type):
            return pc.utf8_trim(self.values, SPACES).fill_null("")
        codes, texts = self.distinct()
        return texts.take(codes)


def row_numbers(rows: range | np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return (chosen + rows.start if isinstance(rows, range) else rows[chosen]).astype(np.int32)


def mask(booleans: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def is_among(texts: pa.Array | pa.ChunkedArray, words: Iterable[str]) -> np.ndarray:
    return mask(pc.is_in(pc.utf8_lower(texts), pa.array(list(words), texts.type)))
