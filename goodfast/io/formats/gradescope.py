"""Gradescope's grades: an assignment's, question by question, or a course's, assignment by assignment."""

import re

import numpy as np
import pyarrow.compute as pc

from goodfast.io.formats import sheets
from goodfast.io.formats.sheets import Question
from goodfast.io.marks import scores_of
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

NAMES = (*sheets.NAMES, "SID", "Total Score", "Max Points", "Submission Time")
_QUESTION = re.compile(r"(\d+(?:\.\d+)*):(.*)\((\d+(?:\.\d+)?) pts\)", re.S)


def recognises(table: Table) -> bool:
    """Whether the table has Gradescope's columns for questions or for assignments."""
    has_questions = table.has("Total Score", "Max Points") and any(map(_QUESTION.fullmatch, table.names))
    return has_questions or bool(_assignments(table))


def _assignments(table: Table) -> dict[int, tuple[int, int | None]]:
    """The position of each assignment's scores, with those of its maximum and its time."""
    place = {name.casefold(): i for i, name in enumerate(table.names)}
    return {
        i: (place[f"{name} - max points"], place.get(f"{name} - submission time"))
        for name, i in place.items()
        if f"{name} - max points" in place
    }


def read(table: Table, plan: Plan) -> Rows:
    """A row for each score. An empty one was not handed in, or is not graded yet."""
    student = sheets.position_of(table, "Email", "SID")
    if assignments := _assignments(table):
        return _course(table, plan, student, assignments)
    headers = {i: found for i, name in enumerate(table.names) if (found := _QUESTION.fullmatch(name))}
    rows, cells = sheets.load_sheet(
        table, plan, headers, student, sheets.position_of(table, "Submission Time")
    )
    questions = [
        Question(numbered_question(plan.quiz, header[1], header[2]), cells[i], float(header[3]))
        for i, header in headers.items()
        if float(header[3]) > 0
    ]
    return sheets.quiz_rows(table, plan, rows, questions)


def _course(
    table: Table, plan: Plan, student: int | None, assignments: dict[int, tuple[int, int | None]]
) -> Rows:
    """A whole assignment stands as one question, under its own name."""
    wanted = [i for own, others in assignments.items() for i in (own, *others) if i is not None]
    rows, cells = sheets.load_sheet(table, plan, wanted, student)
    questions = []
    for i, (most, time) in assignments.items():
        maxima = scores_of(cells[most])
        marks = cells[i].holding(pc.if_else(maxima > 0, cells[i].text_array(), ""))
        full = np.where(maxima > 0, maxima, np.nan)
        questions.append(Question(table.names[i], marks, full, None if time is None else cells[time]))
    return sheets.quiz_rows(table, plan, rows, questions, bundled=False)
