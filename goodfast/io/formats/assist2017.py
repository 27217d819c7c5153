"""ASSISTments 2017: a row for each action. Only the first action on a problem is an answer."""

from goodfast.data.schema import ColumnSchema
from goodfast.io.columns import find
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table
from goodfast.io.values import required_numbers

COLUMNS = {
    "user_id": "studentId",
    "question_id": "problemId",
    "concept_id": "skill",
    "correct": "correct",
    "timestamp": "startTime",
    "elapsed_ms": "timeTaken",
    "record_id": "action_num",
}
# The competition's own files have other names for two of the columns.
_COMPETITION = {"user_id": "ITEST_id", "record_id": "actionId"}
NAMES = (*COLUMNS.values(), *_COMPETITION.values(), "attemptCount")


def recognises(table: Table) -> bool:
    """Whether the table has ASSISTments 2017's columns, under either release's names."""
    has_student = table.has("studentId") or table.has("ITEST_id")
    return has_student and table.has("problemId", "startTime", "timeTaken", "attemptCount")


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row, with the actions after a first attempt marked to be skipped."""
    columns = COLUMNS | {role: name for role, name in _COMPETITION.items() if not table.has(COLUMNS[role])}
    facts = {"timestamps": "start", "elapsed_unit": "s", "concept_separator": ""}
    rows = published_rows(table, options, columns, {"attempt": find(table.names, "attemptCount")}, **facts)
    attempt, _ = required_numbers(rows.columns.pop("attempt"), ColumnSchema())
    if "concept_id" in rows.columns:
        rows.columns["concept_id"] = rows.columns["concept_id"].without("noskill")
    rows.skip["came after the first attempt at a problem"] = attempt > 1
    return rows
