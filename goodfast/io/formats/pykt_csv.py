"""pyKT's CSV files: lists in quoted cells, perhaps cut into rows of equal length and padded with -1."""

import numpy as np
import pyarrow as pa

from goodfast.io.cells import is_among
from goodfast.io.columns import find
from goodfast.io.formats.lines import unroll
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

COLUMNS = {
    "user_id": "uid",
    "question_id": "questions",
    "concept_id": "concepts",
    "correct": "responses",
    "timestamp": "timestamps",
    "elapsed_ms": "usetimes",
    "selected": "selectmasks",
    "repeat": "is_repeat",
}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    return table.has(("uid", "responses")) and (table.has(["concepts"]) or table.has(["questions"]))


def read(table: Table, options: ReadOptions) -> Rows:
    needed = ("user_id", "correct")
    names = {role: name for role, name in COLUMNS.items() if role in needed or table.has([name])}
    names |= options.columns or {}
    lists = table.load({role: find(table.names, name) for role, name in names.items() if name})
    filled = np.flatnonzero(~is_among(lists["correct"].text(), [""]))
    lists = {role: column.take(filled) for role, column in lists.items()}
    columns = unroll(lists.pop("user_id"), lists)
    if table.has(["fold"]):
        (fold,) = table.load_named("fold")
        columns["feature fold"] = fold.take(columns["user_id"].rows - table.first_row)

    # Unselected places are padding or, in files of sliding windows, history that an earlier row holds.
    real = ~is_among(columns["correct"].text(), ["-1"])
    if "selected" in columns:
        real &= ~is_among(columns.pop("selected").text(), ["-1"])
    columns = {role: column.take(np.flatnonzero(real)) for role, column in columns.items()}
    if "repeat" in columns:
        repeat = columns.pop("repeat")
        columns["record_id"] = repeat.holding(pa.array(is_among(repeat.text(), ["0"]).cumsum()))
    return Rows(columns, options)
