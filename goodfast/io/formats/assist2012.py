"""ASSISTments 2012: a row for each answer, in no order. Partial credit counts as wrong."""

from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table

COLUMNS = {
    "user_id": "user_id",
    "question_id": "problem_id",
    "concept_id": "skill_id",
    "correct": "correct",
    "timestamp": "start_time",
    "elapsed_ms": "ms_first_response",
    "record_id": "problem_log_id",
}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has ASSISTments 2012's columns."""
    return table.has("problem_log_id", "user_id", "problem_id", "start_time", "correct")


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row. Its `start_time` marks the question's display."""
    return published_rows(table, options, COLUMNS, pass_mark=1, timestamps="start")
