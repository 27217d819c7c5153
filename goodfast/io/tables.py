"""A table with named columns, from which only the columns that are needed get loaded."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.io.cells import Column, id_text, text_array
from goodfast.io.columns import find, key

HEADER_ROWS = 50  # how far down a header is looked for
_REPETITIVE = ("user_id", "question_id", "concept_id", "correct")


@dataclass(frozen=True)
class Table:
    names: list[str]
    # Gives the columns at some positions. It may store those in the second set, which hold ids, as codes.
    fetch: Callable[[list[int], set[int]], Sequence[pa.Array | pa.ChunkedArray]]
    first_row: int = 1  # what the user calls the first row of values
    row_word: str = "row"
    spaced: bool = False  # typed or exported by people, so that an empty row is only spacing

    def has(self, names: Iterable[str]) -> bool:
        return set(map(key, names)) <= set(map(key, self.names))

    def load(self, positions: Mapping[str, int]) -> dict[str, Column]:
        wanted = sorted(set(positions.values()))
        repetitive = set(wanted) - {i for role, i in positions.items() if role not in _REPETITIVE}
        arrays = dict(zip(wanted, self.fetch(wanted, repetitive), strict=True))
        rows = range(self.first_row, self.first_row + len(arrays[wanted[0]]))
        return {role: Column(arrays[i], self.names[i], rows, self.row_word) for role, i in positions.items()}

    def load_named(self, *names: str) -> list[Column]:
        return list(self.load({name: find(self.names, name) for name in names}).values())


def header_score(cells: Sequence[Any], known: Set[str]) -> tuple[int, int]:
    """How many known names a row has, and how many cells. A single name may be chance, like "correct"."""
    names = [key(cell) for cell in cells[:2000]]
    named = len(known & set(names))
    return named if named > 1 else 0, sum(map(bool, names))


def best_header(rows: Sequence[Sequence[Any]], known: Set[str]) -> int:
    """The first row with the most known names or, if none has any, the first that is wide enough."""
    scores = [header_score(row, known) for row in rows[:HEADER_ROWS]]
    return max(range(len(scores)), key=lambda i: (scores[i][0], min(scores[i][1], 3)))


def arrow_table(table: pa.Table) -> Table:
    return Table(table.column_names, lambda wanted, _: table.select(wanted).columns)


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's columns, and its named index levels. Rows are counted from 0, as `iloc` counts them."""
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    width = frame.shape[1]

    def array(i: int) -> pa.Array | pa.ChunkedArray:
        values = frame.iloc[:, i] if i < width else frame.index.get_level_values(levels[i - width])
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes = np.asarray(values.array.codes)
            return _arrow(values.dtype.categories).take(pa.array(codes, mask=codes < 0))
        return _arrow(values)

    names = [id_text(name) for name in (*frame.columns, *levels)]
    return Table(
        names, lambda wanted, _: [array(i) for i in wanted], first_row=0, row_word="the row at position"
    )


def _arrow(values: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    # Arrow would refuse or round a mixture of types.
    mixed = values.dtype == object and pd.api.types.infer_dtype(values) != "string"
    if mixed or isinstance(values.dtype, pd.SparseDtype | pd.PeriodDtype):
        return text_array(values)
    return pa.array(values, from_pandas=True)
