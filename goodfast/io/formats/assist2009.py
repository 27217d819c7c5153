"""ASSISTments 2009: a row for each skill of an answer. They share `order_id`, which gives the order."""

from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table

COLUMNS = {
    "user_id": "user_id",
    "question_id": "problem_id",
    "concept_id": "skill_id",
    "correct": "correct",
    "elapsed_ms": "ms_first_response",
    "record_id": "order_id",
}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has ASSISTments 2009's columns."""
    return table.has(*NAMES)


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row. Those that share an `order_id` are merged later."""
    return published_rows(table, options, COLUMNS)
