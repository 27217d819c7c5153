"""Anki's reviews: its own table `revlog`, and the log that FSRS exports from it.

A rating of 1 ("again") is wrong, and 0 marks a card that was rescheduled without a review.
"""

from functools import partial

from goodfast.data.schema import ColumnSchema
from goodfast.io.plan import Plan
from goodfast.io.rows import Reader, Rows, names_in, published_rows
from goodfast.io.tables import Table


def _reader(card: str, rating: str, time: ColumnSchema, duration: str, *signs: str) -> Reader:
    columns = {
        "question_id": ColumnSchema(card),
        "correct": ColumnSchema(rating, pass_mark=2),
        "timestamp": time,
        "elapsed_ms": ColumnSchema(duration, elapsed_unit="ms"),
    }
    needed = card, rating, str(time.name), *signs
    return Reader(lambda table: table.has(*needed), partial(_read, columns), names_in(columns))


def _read(columns: dict[str, ColumnSchema], table: Table, plan: Plan) -> Rows:
    rows = published_rows(table, plan, columns, needs_student=False)
    if rows.columns["correct"].name == columns["correct"].name:
        rows.skip["were rescheduled by hand"] = rows.columns["correct"].is_among(["0"])
    return rows


FORMATS = {
    "fsrs": _reader("card_id", "review_rating", ColumnSchema("review_time"), "review_duration"),
    "anki": _reader("cid", "ease", ColumnSchema("id", time_unit="ms"), "time", "ivl"),
}
