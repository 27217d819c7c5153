"""A table with named columns, from which only the columns that are needed get loaded."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.io.cells import NO_VALUE, Column, Values, id_text, numbered, text_array
from goodfast.io.columns import NAMES_OF_ROLE, find, key
from goodfast.io.marks import RIGHT, WRONG
from goodfast.io.plan import Plan
from goodfast.io.quizzes import is_question_label

HEADER_ROWS = 50  # how far down a header is looked for, and how many rows show what a column holds
_MOSTLY_DISTINCT = ("timestamp", "elapsed_ms", "record_id", "order")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+%?")

# Takes the positions of the columns to load, and those among them that repeat a few values. Gives for
# each an array, or a function that loads it.
Fetch = Callable[[list[int], set[int]], Sequence[Values | Callable[[], Values]]]


@dataclass(frozen=True)
class Table:
    """The names of a source's columns, and the means to load them."""

    names: list[str]
    fetch: Fetch
    first_cells: Callable[[int], Iterable[Any]]  # a few values from the top of a column
    locate: Callable[[int], str]  # as in Column
    spaced: bool = False  # typed or exported by people, so that an empty row is only spacing
    path: Path | None = None
    sheet: str | None = None
    sheet_names: Sequence[str] = ()
    other_sheet: Callable[[str], list[list[Any]]] | None = None  # the first rows of a sheet, by its name
    fetch_unquoted: Fetch | None = None  # for delimited text whose quotes may be ordinary characters

    @cached_property
    def keys(self) -> list[str]:
        """The names without letter case, spaces or punctuation."""
        return [key(name) for name in self.names]

    def has(self, *names: str) -> bool:
        """Whether there is a column for each of `names`."""
        return all(key(name) in self.keys for name in names)

    def first_of(self, *names: str) -> str | None:
        """The first of `names` that there is a column for."""
        return next(filter(self.has, names), None)

    def sample(self, position: int) -> list[str]:
        """The first few values of a column that are not empty, as text."""
        return [
            text for cell in self.first_cells(position) if (text := id_text(cell)).lower() not in NO_VALUE
        ]

    def load(self, positions: Mapping[str, int]) -> dict[str, Column]:
        """The columns at `positions`, under the same keys, which are roles or any other labels."""
        wanted = sorted(set(positions.values()))
        repetitive = set(wanted) - {i for role, i in positions.items() if role in _MOSTLY_DISTINCT}
        arrays = dict(zip(wanted, self.fetch(wanted, repetitive), strict=True))
        return {role: Column(arrays[i], self.names[i], self.locate) for role, i in positions.items()}

    def load_named(self, *names: str) -> list[Column]:
        """The columns with these names, in this order."""
        return list(self.load({name: find(self.names, name) for name in names}).values())


def header_score(cells: Sequence[Any], known: Set[str]) -> tuple[int, int]:
    """How many known names a row has, and how many cells. A single name may be chance, like "correct"."""
    names = [key(cell) for cell in cells[:2000] if cell != ""]
    named = len(known & set(names))
    if named == 1 and sum(map(is_question_label, names)) > 1:  # a mark book's Name, Q1, Q2
        named = 2
    return named if named > 1 else 0, sum(map(bool, names))


def best_header(rows: Sequence[Sequence[Any]], known: Set[str]) -> int:
    """The first row with the most known names or, if none has any, the first that is wide enough."""
    scores = []
    for row in rows[:HEADER_ROWS]:
        scores.append(header_score(row, known))
        if scores[-1][0] > 3:  # no title has so many
            break
    return max(range(len(scores)), key=lambda i: (scores[i][0], min(scores[i][1], 3)))


def names_and_start(rows: Sequence[Sequence[Any]], at: int, plan: Plan) -> tuple[list[str], int]:
    """The columns' names and the first row of values, if the table's first row is `rows[at]`.

    Where that row holds answers rather than names, the columns are named by their positions from 1.
    """
    cells = [id_text(cell) for cell in rows[at]]
    # Questions may be named by numbers that look like marks, as in the header "student,101,205".
    names_the_rows = bool(cells) and key(cells[0]) in NAMES_OF_ROLE["user_id"] | {"name", "id"}
    if plan.mark_columns is not None and not names_the_rows and not _counts_up(cells):
        marks = [cell.lower() for cell in cells[plan.mark_columns]]
        # "correct" is a mark in a row of answers, but a name beside other names.
        if (
            header_score(cells, plan.header_names)[0] == 0
            and marks != ["correct"]
            and all(map(is_mark, marks))
        ):
            return [str(i + 1) for i in range(len(cells))], at
    return cells, at + 1


def is_mark(text: str) -> bool:
    """Whether a cell, in lower case, could say how a question was answered."""
    return text in NO_VALUE or text in RIGHT or text in WRONG or bool(_NUMBER.fullmatch(text))


def _counts_up(cells: list[str]) -> bool:
    """Whether a row is a header of consecutive numbers, as pandas writes and as tests are numbered."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    return len(numbers) >= max(3, len(cells) - 1) and all(b == a + 1 for a, b in pairwise(numbers))


def arrow_table(table: pa.Table, row_word: str = "row") -> Table:
    """A table that Arrow already holds in memory."""
    return Table(
        table.column_names,
        lambda wanted, _: table.select(wanted).columns,
        lambda i: table.column(i)[:HEADER_ROWS].to_pylist(),
        numbered(row_word),
    )


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's columns, and its named index levels. Rows are counted from 0, as `iloc` counts them."""
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    width = frame.shape[1]

    def values(i: int) -> pd.Series | pd.Index:
        return frame.iloc[:, i] if i < width else frame.index.get_level_values(levels[i - width])

    return Table(
        [id_text(name) for name in (*frame.columns, *levels)],
        lambda wanted, _: [partial(_arrow, values(i)) for i in wanted],
        lambda i: values(i).array[:HEADER_ROWS],
        numbered("the row at position", 0),
    )


def _arrow(values: pd.Series | pd.Index) -> Values:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, labels = np.asarray(values.array.codes), _arrow(values.dtype.categories)
        indices = pa.array(codes, mask=codes < 0)
        if pd.api.types.is_string_dtype(values.dtype.categories.dtype):
            return pa.DictionaryArray.from_arrays(indices, pa.chunked_array([labels]).combine_chunks())
        return labels.take(indices)
    # Arrow would refuse or round a mixture of types.
    mixed = values.dtype == object and pd.api.types.infer_dtype(values) != "string"
    if mixed or isinstance(values.dtype, pd.SparseDtype | pd.PeriodDtype):
        return text_array(values)
    return pa.array(values, from_pandas=True)
