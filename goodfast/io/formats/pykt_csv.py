"""pyKT's CSV files: lists in quoted cells, perhaps cut into rows of equal length and padded with -1."""

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.io.cells import Column
from goodfast.io.columns import find
from goodfast.io.formats.lines import spread, unroll
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, load_rows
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
    "answer_number": "qidxs",
    "fold": "fold",
}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has pyKT's columns of lists."""
    return table.has("uid", "responses") and (table.has("concepts") or table.has("questions"))


def read(table: Table, plan: Plan) -> Rows:
    """A row for each place in the lists, except padding and history that an earlier row holds."""
    needed = ("user_id", "correct")
    names = {role: name for role, name in COLUMNS.items() if role in needed or table.has(name)}
    names |= plan.names(table.keys)
    rows = load_rows(table, plan, {role: find(table.names, name) for role, name in names.items() if name})
    if "fold" in rows.columns:
        rows.features["fold"] = rows.columns.pop("fold")
    lists = rows.columns | {f"feature {name}": column for name, column in rows.features.items()}
    filled = np.flatnonzero(~lists["correct"].is_among([""]))
    lists = {label: column.take(filled) for label, column in lists.items()}
    single = {label: lists.pop(label) for label in ("user_id", "feature fold") if label in lists}
    columns, owner = unroll(lists)
    columns |= {label: spread(column, owner) for label, column in single.items()}

    real = np.flatnonzero(_stated_for_the_first_time(columns, owner))
    columns = {label: column.take(real) for label, column in columns.items() if label != "selected"}
    repeat = columns.pop("repeat", None)
    if "answer_number" in columns:
        columns["record_id"] = columns.pop("answer_number")
    elif repeat is not None:
        columns["record_id"] = repeat.holding(pa.array(repeat.is_among(["0"]).cumsum()))
    rows.features = {n: columns.pop(f"feature {n}") for n in rows.features if f"feature {n}" in columns}
    rows.columns = columns
    return rows


def _stated_for_the_first_time(columns: dict[str, Column], owner: np.ndarray) -> np.ndarray:
    """The places that are neither padding nor, in files of windows, history that an earlier row holds."""
    real = ~columns["correct"].is_among(["-1"])
    student = columns["user_id"].ids()[0]
    if "answer_number" in columns:
        place = {role: columns[role].ids()[0] for role in ("answer_number", "concept_id") if role in columns}
        return real & ~pd.DataFrame(place | {"student": student}).duplicated().to_numpy()
    if "selected" not in columns:
        return real
    first_row = pd.Series(owner).groupby(student).transform("first").to_numpy()
    return real & ((owner == first_row) | ~columns["selected"].is_among(["-1"]))
