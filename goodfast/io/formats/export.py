"""The table that `goodfast store export` writes. Its rows are distinct answers, already in order."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema, Schema
from goodfast.errors import DataError
from goodfast.io.cells import Column, is_text, text_array
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, named, names_in, published_rows
from goodfast.io.tables import Table

ORDER = "goodfast_order"
# Two columns hold a JSON object for each answer. A column for each feature would grow with rows times names.
FEATURES = "goodfast_features"
STORE = "goodfast_store"  # what only another store needs to know
_PLAIN = ("user_id", "question_id", "correct", "credit", "timestamp", "record_id", "bundle_id")
COLUMNS = named(**{role: role for role in _PLAIN}, order=ORDER) | {
    "concept_id": ColumnSchema("concept_id", concept_separator=";"),
    "elapsed_ms": ColumnSchema("elapsed_ms", elapsed_unit="ms"),
}
NAMES = names_in(COLUMNS)


def recognises(table: Table) -> bool:
    """Whether the table has the column that only an export has."""
    return table.has(ORDER)


def read(table: Table, plan: Plan) -> Rows:
    """Every row, with its text as it was before it was made safe for spreadsheets."""
    wanted = plan.features
    if table.has(FEATURES):
        loaded = [name for name in (FEATURES, STORE) if name in wanted or (wanted and name == FEATURES)]
    else:  # an earlier export has a column for each feature that any answer came with
        loaded = list(filter(table.has, wanted))
    present = replace(plan, options=replace(plan.options, features=tuple(loaded)), remembered=Schema())
    rows = published_rows(table, present, COLUMNS)
    rows.source["merge"] = False
    for columns in (rows.columns, rows.features) if table.spaced else ():
        for label, column in columns.items():
            if is_text(column.values.type) or pa.types.is_dictionary(column.values.type):
                # Writing put an apostrophe before any text that a spreadsheet would take for a formula.
                columns[label] = column.holding(
                    pc.replace_substring_regex(column.text(), r"^'('*[=+\-@])", r"\1")
                )
    marks = rows.columns["correct"]
    objects = rows.features.get(FEATURES) or marks.holding(pa.nulls(len(marks)))
    rows.features = {name: rows.features.get(name) or _feature_in(objects, name, plan) for name in wanted}
    return rows


def _feature_in(objects: Column, name: str, plan: Plan) -> Column:
    """Where the model reads numbers, other text counts as absent, as it does in a live answer."""
    codes, cells = objects.distinct()
    values = [parsed_object(cell).get(name) for cell in cells.to_pylist()]
    if name in plan.remembered.features and plan.remembered.features[name].holds_text is False:
        numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").astype(float)
        values = numbers.where(numbers.abs() <= np.finfo(np.float32).max).tolist()
    return objects.holding(text_array(values).take(codes), name)


def parsed_object(cell: Any) -> dict[str, Any]:
    """What a cell of the column `FEATURES` or `STORE` holds."""
    try:
        return dict(json.loads(cell).items()) if cell else {}
    except (ValueError, TypeError, AttributeError):
        raise DataError(
            f"Each cell of {FEATURES} and {STORE} must be empty, or hold a JSON object."
        ) from None


def with_apostrophes_doubled(table: pa.Table) -> pa.Table:
    """An export for a text file, in which text that starts like a formula made safe is read back as it is."""
    columns = [
        pc.replace_substring_regex(column, r"^('+[=+\-@])", r"'\1") if is_text(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)
