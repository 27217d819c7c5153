"""Shared by the layouts that have a row for each student and a column for each question."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import ArgumentError, DataError
from goodfast.io.cells import NO_VALUE, Column, is_among
from goodfast.io.columns import find, listing, match, missing_column
from goodfast.io.marks import scores
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, load_rows
from goodfast.io.tables import Table

ADDRESSES = ("Email address", "Email")
LOGINS = ("Username", "ID number")
NAMES = (*ADDRESSES, *LOGINS, "First name", "Last name", "Surname", "Name")
HEADER = "the header"  # what a schema calls the column of questions, unless patterns chose them
_FULL_NAMES = ("Name", "Full name", "Student name", "Pupil name", "Student", "Pupil")
_FIRST_NAMES = ("First name", "Forename", "Given name")
_LAST_NAMES = ("Last name", "Surname", "Family name")
_ROLES_OF_A_ROW = ("user_id", "timestamp", "elapsed_ms", "order", "bundle_id")


class Question(NamedTuple):
    """One question of a sheet, with a cell for each row."""

    name: str
    marks: Column  # a cell that is empty is no answer
    full_marks: float | np.ndarray | None = None
    times: Column | None = None  # if the answers in a row were not given at one time


class Sheet(NamedTuple):
    """A sheet's columns."""

    rows: Rows  # those that have a role
    cells: dict[int, Column]  # those that were asked for, by position


def stated_columns(table: Table, plan: Plan) -> dict[str, int]:
    """The positions of the columns that the user or the model gives a role."""
    if cells_hold := plan.given.keys() - {*_ROLES_OF_A_ROW, "question_id"}:
        raise ArgumentError(f"This sheet has no one column for {min(cells_hold)}: each question has its own.")
    return match(table.names, {r: n for r, n in plan.names(table.keys).items() if r in _ROLES_OF_A_ROW}, ())


def column_of_addresses(table: Table, among: Iterable[int]) -> int | None:
    """The first column that holds email addresses, whatever its header's language."""
    return next((i for i in among if (cells := table.sample(i)) and all("@" in cell for cell in cells)), None)


def position_of(table: Table, *names: str) -> int | None:
    """The position of the first of `names` that the table has."""
    return find(table.names, name) if (name := table.first_of(*names)) else None


def name_columns(table: Table) -> list[int]:
    """The columns that make up a student's full name, if there are any."""
    parts = [position_of(table, *_FIRST_NAMES), position_of(table, *_LAST_NAMES)]
    return [i for i in (parts if None not in parts else [position_of(table, *_FULL_NAMES)]) if i is not None]


def load_sheet(
    table: Table, plan: Plan, wanted: Iterable[int], student: int | None, time: int | None = None
) -> Sheet:
    """Load the `wanted` columns. `student` and `time` are the tool's own, which the plan may overrule.

    Without a column for the student, their name serves.
    """
    stated, names = plan.names(table.keys), name_columns(table)
    own = {
        role: i
        for role, i in (("user_id", student), ("timestamp", time))
        if i is not None and role not in stated
    }
    positions = own | stated_columns(table, plan)
    loaded = sorted({*wanted, *names})
    rows = load_rows(table, plan, positions | {f"cells {i}": i for i in loaded})
    cells = {i: rows.columns.pop(f"cells {i}") for i in loaded}
    full_name = None
    if names:
        parts = [cells[i].without("").values.cast(pa.string()) for i in names]
        header = " with ".join(table.names[i] for i in names)
        full_name = cells[names[0]].holding(pc.binary_join_element_wise(*parts, " "), header)
        if "user_id" not in positions and "user_id" not in stated:
            rows.columns["user_id"] = full_name
    is_tools = full_name is not None and positions.get("user_id") == student
    rows.student_names = full_name if is_tools else rows.columns.get("user_id")
    return Sheet(rows, cells)


def numbers_only(column: Column) -> Column:
    """A column without the words that a tool writes in place of a mark, such as "Requires grading"."""
    codes, texts = column.distinct()
    return column.holding(pc.if_else(np.isnan(scores(texts)), "", texts).take(codes))


def quiz_rows(
    table: Table, plan: Plan, rows: Rows, questions: Sequence[Question], bundled: bool = True
) -> Rows:
    """`unpivot` for a quiz tool's sheet, in which each row is one submission."""
    if "question_id" in plan.given:
        raise ArgumentError("This quiz's questions are found from its header, so leave out question_id.")
    if "user_id" not in rows.columns:
        others = "Choose the question that asks for a name." if bundled else ""
        raise missing_column(table.names, ["user_id"], others)
    students = rows.columns["user_id"]
    rows.columns["user_id"] = students.holding(pc.if_else(students.is_among(NO_VALUE), "", students.text()))
    if bundled and "bundle_id" not in rows.columns and plan.given.get("bundle_id") != "":
        submissions = pa.array([f"{plan.quiz}#{row}" for row in range(1, len(students) + 1)], pa.string())
        rows.columns["bundle_id"] = students.holding(submissions, "each submission")
    rows.source["by_quiz"] = bool(plan.quiz) or None
    return unpivot(table, plan, rows, questions)


def unpivot(
    table: Table, plan: Plan, rows: Rows, questions: Sequence[Question], header: str = HEADER
) -> Rows:
    """A row for each cell that holds a mark, student by student and in the order of the questions."""
    if not questions:
        raise DataError(f"No column holds the marks for a question. {listing(table.names)}")
    names = [question.name for question in questions]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Several questions are called {repeated!r}. Give each column a name of its own.")
    filled, cells = [], []
    for question in questions:
        codes, texts = question.marks.distinct()
        filled.append(np.flatnonzero(~is_among(texts, NO_VALUE)[codes]))
        cells.append(texts.take(codes[filled[-1]]))
    row = np.concatenate(filled)
    if not len(row):
        raise DataError("No answer in it has a mark yet.")
    row = row[order := np.argsort(row, kind="stable")]
    column = np.repeat(np.arange(len(questions), dtype=np.int32), list(map(len, filled)))[order]
    if "timestamp" not in rows.columns and "order" not in rows.columns:
        _refuse_second_rows(rows, row, plan)

    def locate(cell: int) -> str:
        return f"{table.locate(int(row[cell]))}, column {questions[column[cell]].marks.name!r}"

    rows.columns = {role: of_row.take(row) for role, of_row in rows.columns.items()}
    rows.features = {name: of_row.take(row) for name, of_row in rows.features.items()}
    rows.skip = {reason: of_row[row] for reason, of_row in rows.skip.items()}
    rows.student_names = None if rows.student_names is None else rows.student_names.take(row)
    rows.columns["question_id"] = Column(pa.DictionaryArray.from_arrays(column, names), header, locate)
    rows.columns["correct"] = Column(pa.concat_arrays(cells).take(order), "each question's mark", locate)
    pairs = list(zip(questions, filled, strict=True))
    if all(question.full_marks is not None for question in questions):
        maxima = [np.broadcast_to(np.asarray(q.full_marks, float), len(q.marks))[own] for q, own in pairs]
        rows.maxima = np.concatenate(maxima)[order]
    times = [q.times.text_array().take(own) for q, own in pairs if q.times is not None]
    if len(times) == len(questions) and "timestamp" not in plan.names(table.keys):
        rows.columns["timestamp"] = Column(
            pa.concat_arrays(times).take(order), "each question's time", locate
        )
    return rows


def _refuse_second_rows(rows: Rows, with_marks: np.ndarray, plan: Plan) -> None:
    """With no times, a student's second row may be a second attempt, another quiz or a namesake."""
    student, _ = rows.columns["user_id"].ids()
    counts = np.zeros(len(student), bool)
    counts[with_marks] = True
    counts &= (student >= 0) & ~np.any([np.zeros(len(student), bool), *rows.skip.values()], axis=0)
    again = counts & (np.bincount(student[counts], minlength=student.max() + 2)[student] > 1)
    if again.any() and not (
        plan.options.repeats or plan.remembered.format == "wide" or plan.remembered.repeats
    ):
        rows.columns["user_id"].refuse(
            again,
            "so one student has several rows. If they are different quizzes, save each as a file of its own, "
            "and give the folder. If they are different students, give each a name of their own. If they are "
            f"attempts at the same questions, use {flag('repeats', 'answers')}.",
        )
