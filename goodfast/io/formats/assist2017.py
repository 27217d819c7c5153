"""ASSISTments 2017: a row for each action. Only the first action on a problem is an answer."""

from dataclasses import replace

from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, mapped_rows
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
NAMES = (*COLUMNS.values(), "attemptCount")


def recognises(table: Table) -> bool:
    return table.has(("studentId", "problemId", "startTime", "timeTaken", "attemptCount"))


def read(table: Table, options: ReadOptions) -> Rows:
    facts = {"timestamps": "start", "elapsed_unit": "s", "concept_separator": ""}
    rows = mapped_rows(table, options, COLUMNS, {"attempt": "attemptCount"}, **facts)
    attempt = required_numbers(rows.columns.pop("attempt"), options.decimal)
    if "concept_id" in rows.columns:
        rows.columns["concept_id"] = rows.columns["concept_id"].without("noskill")
    return replace(rows, skip={"came after the first attempt at a problem": attempt > 1})
