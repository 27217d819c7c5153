"""The Grades report of a Moodle quiz, with a column like `Q. 1 /2.00` for each question."""

import re

import numpy as np
import pyarrow.compute as pc

from goodfast.io.cells import NO_VALUE
from goodfast.io.formats import sheets
from goodfast.io.formats.sheets import Question, Sheet
from goodfast.io.marks import scores_of
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

NAMES = (*sheets.NAMES, "State", "Status", "Started on", "Completed")
# The letter and the decimal mark follow the site's language.
_QUESTION = re.compile(r"([^\W\d]{1,2}\.? ?(\d+)) ?/ ?(\d+(?:[.,]\d+)?)")
_GRADE = re.compile(r"[^\W\d]{3}[^\d/]*/\d+(?:[.,]\d+)?")
_FINISHED = ("finished", "not yet graded")


def recognises(table: Table) -> bool:
    """Whether the table has Moodle's columns of marks, and its grade or its state."""
    return any(map(_QUESTION.fullmatch, table.names)) and _outcome(table) is not None


def read(table: Table, plan: Plan) -> Rows:
    """A row for each mark of each attempt."""
    student = sheets.position_of(table, *sheets.ADDRESSES)
    if student is None:
        student = sheets.column_of_addresses(table, range(len(table.names)))
    if student is None:
        student = sheets.position_of(table, *sheets.LOGINS)
    headers = {i: found for i, name in enumerate(table.names) if (found := _QUESTION.fullmatch(name))}
    wanted = [*headers] if (outcome := _outcome(table)) is None else [*headers, outcome]
    sheet = sheets.load_sheet(table, plan, wanted, student, sheets.position_of(table, "Completed"))
    if (names := sheet.rows.student_names) is not None and "user_id" in sheet.rows.columns:
        # An average has a label in place of a last name, and neither a first name nor an address.
        has_no_id = sheet.rows.columns["user_id"].is_among(NO_VALUE)
        sheet.rows.skip["were the class's averages"] = has_no_id & names.is_among(NO_VALUE)
    marked = questions(table, sheet)
    renamed = [q._replace(name=numbered_question(plan.quiz, headers[i][2])) for i, q in marked.items()]
    return sheets.quiz_rows(table, plan, sheet.rows, renamed)


def questions(table: Table, sheet: Sheet) -> dict[int, Question]:
    """The questions that are worth marks, by position. In a finished attempt, Moodle scores "-" as 0."""
    finished = np.zeros(len(next(iter(sheet.cells.values()))), bool)
    if (outcome := _outcome(table)) is not None and outcome in sheet.cells:
        finished = ~np.isnan(scores_of(sheet.cells[outcome])) | sheet.cells[outcome].is_among(_FINISHED)
    found = {}
    for i, marks in sheet.cells.items():
        if (header := _QUESTION.fullmatch(marks.name)) and (full := float(header[3].replace(",", "."))):
            cells = pc.if_else(finished & marks.is_among(["-", "'-"]), "0", marks.text_array())
            found[i] = Question(header[1], sheets.numbers_only(marks.holding(cells)), full)
    return found


def _outcome(table: Table) -> int | None:
    """The column that shows whether an attempt was finished: its grade, or else its state."""
    grades = [i for i, name in enumerate(table.names) if _GRADE.fullmatch(name)]
    return grades[0] if grades else sheets.position_of(table, "State", "Status")
