"""The table that `goodfast store export` writes. Its rows are distinct answers, already in order."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.io.cells import is_text
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table

_ROLES = (
    "user_id",
    "question_id",
    "concept_id",
    "correct",
    "timestamp",
    "elapsed_ms",
    "record_id",
    "bundle_id",
)
COLUMNS = {role: role for role in _ROLES} | {"order": "goodfast_order"}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has the column that only an export has."""
    return table.has(COLUMNS["order"])


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row, with its text as it was before it was made safe for spreadsheets."""
    # A store has a column for a feature only once an answer has come with it.
    wanted = options.features or ()
    present = replace(options, features=tuple(filter(table.has, wanted)))
    rows = published_rows(table, present, COLUMNS, concept_separator=";", elapsed_unit="ms", merge=False)
    marks = rows.columns["correct"]
    rows.features = {n: rows.features.get(n) or marks.holding(pa.nulls(len(marks)), n) for n in wanted}
    for columns in (rows.columns, rows.features) if table.spaced else ():
        for label, column in columns.items():
            if is_text(column.values.type) or pa.types.is_dictionary(column.values.type):
                # Writing put an apostrophe before any text that a spreadsheet would take for a formula.
                columns[label] = column.holding(
                    pc.replace_substring_regex(column.text(), r"^'([=+\-@])", r"\1")
                )
    return rows
