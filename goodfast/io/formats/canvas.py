"""The Student Analysis report of a classic quiz in Canvas.

Each question has two columns: what was answered, under `<id>: <wording>`, and the points, under the points
possible. Both are empty for a question that the student was not given.
"""

import re

from goodfast.errors import DataError
from goodfast.io.formats import sheets
from goodfast.io.formats.sheets import Question
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

NAMES = ("name", "sis_id", "section", "section_id", "submitted", "attempt", "n correct", "n incorrect")
_QUESTION = re.compile(r"\d+:(.*)", re.S)
_POINTS = re.compile(r"(\d+(?:[.,]\d+)?)(?:\.\d+)?")  # pandas numbers the headers that repeat


def recognises(table: Table) -> bool:
    """Whether some question is followed by its points, in a table with Canvas's own columns."""
    return (table.has("n correct") or table.has("section_id")) and bool(_points_columns(table))


def _points_columns(table: Table) -> dict[int, tuple[str, float]]:
    """The position of each question's points, with its wording and what it is worth."""
    return {
        i: (question[1], float(points[1].replace(",", ".")))
        for i, name in enumerate(table.names)
        if i and (points := _POINTS.fullmatch(name)) and (question := _QUESTION.fullmatch(table.names[i - 1]))
    }


def read(table: Table, plan: Plan) -> Rows:
    """A row for each answer to a question that is worth points."""
    points = _points_columns(table)
    for i, name in enumerate(table.names):
        if _QUESTION.fullmatch(name) and i + 1 not in points:
            raise DataError(
                f"{name[:60]!r} is not followed by its points. Use the file as Canvas downloads it."
            )
    worth = {i: found for i, found in points.items() if found[1] > 0}
    student, time = sheets.position_of(table, "id"), sheets.position_of(table, "submitted")
    rows, cells = sheets.load_sheet(table, plan, worth, student, time)
    rows.ignored = [name for name in rows.ignored if name not in {table.names[i - 1] for i in worth}]
    questions = [
        Question(numbered_question(plan.quiz, number, wording), cells[i], full)
        for number, (i, (wording, full)) in enumerate(worth.items(), 1)
    ]
    return sheets.quiz_rows(table, plan, rows, questions)
