"""Anki's review log as FSRS exports it. A rating of 1 ("again") is wrong, and 0 is no review."""

from dataclasses import replace

from goodfast.io.columns import NAMES_OF_ROLE
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Table

COLUMNS = {
    "question_id": "card_id",
    "correct": "review_rating",
    "timestamp": "review_time",
    "elapsed_ms": "review_duration",
}
NAMES = tuple(COLUMNS.values())


def recognises(table: Table) -> bool:
    """Whether the table has FSRS's columns."""
    return table.has("card_id", "review_rating", "review_time")


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row. Without a column for the student, they are one learner's."""
    if NAMES_OF_ROLE["user_id"].isdisjoint(table.keys):
        options = replace(options, columns={"user_id": ""} | (options.columns or {}))
    rows = published_rows(table, options, COLUMNS, pass_mark=2, elapsed_unit="ms")
    if rows.columns["correct"].name == COLUMNS["correct"]:
        rows.skip["were rescheduled by hand"] = rows.columns["correct"].is_among(["0"])
    else:
        del rows.facts["pass_mark"]
    return rows
