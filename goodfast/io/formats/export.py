"""The table that `goodfast store export` writes. Its rows are distinct answers, already in order."""

import json
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import Column, is_text, text_array
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table

_ROLES = (
    "user_id",
    "question_id",
    "concept_id",
    "correct",
    "credit",
    "timestamp",
    "elapsed_ms",
    "record_id",
    "bundle_id",
)
ORDER = "goodfast_order"
# Two columns hold a JSON object for each answer. A column for each feature would grow with rows times names.
FEATURES = "goodfast_features"
STORE = "goodfast_store"  # what only another store needs to know
COLUMNS = {role: role for role in _ROLES} | {"order": ORDER}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has the column that only an export has."""
    return table.has(COLUMNS["order"])


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row, with its text as it was before it was made safe for spreadsheets."""
    wanted = options.features or ()
    if table.has(FEATURES):
        loaded = [name for name in (FEATURES, STORE) if name in wanted or (wanted and name == FEATURES)]
    else:  # an earlier export has a column for each feature that any answer came with
        loaded = list(filter(table.has, wanted))
    present = replace(options, features=tuple(loaded))
    rows = published_rows(table, present, COLUMNS, concept_separator=";", elapsed_unit="ms", merge=False)
    for columns in (rows.columns, rows.features) if table.spaced else ():
        for label, column in columns.items():
            if is_text(column.values.type) or pa.types.is_dictionary(column.values.type):
                # Writing put an apostrophe before any text that a spreadsheet would take for a formula.
                columns[label] = column.holding(
                    pc.replace_substring_regex(column.text(), r"^'('*[=+\-@])", r"\1")
                )
    marks = rows.columns["correct"]
    objects = rows.features.get(FEATURES) or marks.holding(pa.nulls(len(marks)))
    rows.features = {name: rows.features.get(name) or _feature_in(objects, name) for name in wanted}
    return rows


def _feature_in(objects: Column, name: str) -> Column:
    codes, cells = objects.distinct()
    values = text_array([parsed_object(cell).get(name) for cell in cells.to_pylist()])
    return objects.holding(values.take(codes), name)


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
