"""The workbook of a quiz in Microsoft Forms, with a column `Points - <question>` for each question."""

import numpy as np
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.formats import sheets
from goodfast.io.formats.sheets import Question
from goodfast.io.marks import scores_of
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

NAMES = ("Start time", "Completion time", "Email", "Name", "Total points", "Quiz feedback")
_POINTS = "Points - "
_ANONYMOUS = "anonymous"  # in place of the address of one who did not sign in


def recognises(table: Table) -> bool:
    """Whether the table has a total of points, and points for some question."""
    return table.has("Total points") and any(name.startswith(_POINTS) for name in table.names)


def read(table: Table, plan: Plan) -> Rows:
    """A row for each graded answer.

    The workbook does not say what a question is worth. Forms marks by itself all or nothing, so a question's
    one score above 0 is full marks. Where a teacher gave partial marks, they have to say.
    """
    student, time = sheets.position_of(table, "Email"), sheets.position_of(table, "Completion time")
    if time is None and sheets.position_of(table, "Total points") == 5:  # the first five are translated
        student, time = 3, 2
    is_anonymous = student is not None and set(table.sample(student)) <= {_ANONYMOUS}
    points = [i for i, name in enumerate(table.names) if name.startswith(_POINTS)]
    rows, cells = sheets.load_sheet(table, plan, [0, *points], None if is_anonymous else student, time)
    students = rows.columns.pop("user_id", None)
    if students is not None and not (unknown := students.is_among(["", _ANONYMOUS])).all():
        rows.columns["user_id"] = students.holding(pc.if_else(unknown, "", students.text()))
    rows.skip["gave the full marks"] = is_maxima = cells[0].is_among(["full marks"])
    usual = plan.mark_setting("full_marks")
    questions: list[Question] = []
    for number, i in enumerate(points, 1):  # the form numbers all its questions, marked or not
        score = scores_of(cells[i])
        wording = cells[i].name.removeprefix(_POINTS)
        earned, stated = np.unique(score[score > 0]), score[is_maxima & (score >= 0)]
        asks_who = "user_id" in rows.columns and rows.columns["user_id"].name == wording
        if np.isnan(score).all() or asks_who or 0 in stated:  # it is worth nothing, or is not graded yet
            continue
        full = stated[0] if len(stated) else usual if len(earned) > 1 else earned.max(initial=0) or 1
        if full is None:
            raise DataError(
                f"{cells[i].name!r} has partial marks, and the file does not say out of how many. Give that "
                f"with {flag('full_marks', 'X')}. If it differs between questions, add a row with "
                "'Full marks' in its first cell and each such question's under its points."
            )
        rows.ignored = [name for name in rows.ignored if name.removeprefix("Feedback - ") != wording]
        name = numbered_question(plan.quiz, number, wording)
        questions.append(Question(name, sheets.numbers_only(cells[i]), float(full)))
    return sheets.quiz_rows(table, plan, rows, questions)
