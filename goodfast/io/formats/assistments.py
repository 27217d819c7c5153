"""The three ASSISTments data sets."""

from functools import partial

from goodfast.data.schema import ColumnSchema
from goodfast.io.columns import find
from goodfast.io.plan import Plan
from goodfast.io.rows import Reader, Rows, named, names_in, published_rows
from goodfast.io.tables import Table
from goodfast.io.values import required_numbers

_SHARED = named(
    user_id="user_id", question_id="problem_id", concept_id="skill_id", elapsed_ms="ms_first_response"
)
# A row for each skill of an answer. They share `order_id`, which gives the order.
_2009 = _SHARED | named(correct="correct", record_id="order_id")
_2012 = _SHARED | {
    "correct": ColumnSchema("correct", pass_mark=1, full_marks=1),
    "timestamp": ColumnSchema("start_time", timestamps="start"),
    "record_id": ColumnSchema("problem_log_id"),
}
_2017 = named(user_id="studentId", question_id="problemId", correct="correct", record_id="action_num") | {
    "concept_id": ColumnSchema("skill", concept_separator=""),
    "timestamp": ColumnSchema("startTime", timestamps="start"),
    "elapsed_ms": ColumnSchema("timeTaken", elapsed_unit="s"),
}
_COMPETITION = named(user_id="ITEST_id", record_id="actionId")  # its own files have these names


def _is_2017(table: Table) -> bool:
    has_student = table.has("studentId") or table.has("ITEST_id")
    return has_student and table.has("problemId", "startTime", "timeTaken", "attemptCount")


def _every_action(table: Table, plan: Plan, also: dict[str, int] | None = None) -> Rows:
    """ASSISTments 2017 as pyKT reads it: every hint and retry is an answer, and "noskill" is a concept."""
    renamed = {role: column for role, column in _COMPETITION.items() if not table.has(str(_2017[role].name))}
    return published_rows(table, plan, _2017 | renamed, also)


def _first_attempts(table: Table, plan: Plan) -> Rows:
    rows = _every_action(table, plan, {"attempt": find(table.names, "attemptCount")})
    attempt, _ = required_numbers(rows.columns.pop("attempt"), ColumnSchema())
    if "concept_id" in rows.columns:
        rows.columns["concept_id"] = rows.columns["concept_id"].without("noskill")
    rows.skip["came after the first attempt at a problem"] = attempt > 1
    return rows


def _is_2009(table: Table) -> bool:
    return table.has(*names_in(_2009))


def _is_2012(table: Table) -> bool:
    return table.has("problem_log_id", "user_id", "problem_id", "start_time", "correct")


FORMATS = {
    "assist2009": Reader(_is_2009, partial(published_rows, own=_2009), names_in(_2009)),
    "assist2012": Reader(_is_2012, partial(published_rows, own=_2012), names_in(_2012)),
    "assist2017": Reader(_is_2017, _first_attempts, names_in(_2017) + names_in(_COMPETITION)),
    "assist2017-actions": Reader(lambda _: False, _every_action, names_in(_2017)),
}
