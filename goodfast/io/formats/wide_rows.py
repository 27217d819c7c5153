"""The rows of a mark book that are not students: a key, full marks, totals and averages."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from goodfast.data.schema import key
from goodfast.errors import DataError
from goodfast.io.cells import NO_VALUE, Column
from goodfast.io.formats.wide_columns import is_summary, out_of
from goodfast.io.marks import scores_of
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.tables import Table

# Labels, in lower case and without spaces or punctuation.
_KEY = re.compile(r"(answer)?key|(correct|right|model)answers?|answers|solutions?")
_MAXIMA = re.compile(
    r"(total)?(max(imum)?|fullmarks?|possible|available)(marks?|points?|score|possible|available)*"
    r"|(total)?(marks?|points?|score)?(possible|available|outof)"
)
_MAXIMA_IF_FIRST = re.compile(r"total(points|marks)?|(points|marks)(perquestion)?|weights?")
_SUMMARY = re.compile(
    r"(overall|group|class|final|question)?"
    r"(totals?|sum|score|grade|marks|average|avg|mean|median|percent(age)?|%|minimum|stdev|sd|facility"
    r"|successrate|numbercorrect)(points|marks?|score|correct|right|perquestion|%)*"
)
# How far people round a sum, a mean, a share and a percentage.
_ROUNDING = (0.051, 0.051, 0.051, 0.51)
_LEAST = re.compile(r"min(imum)?")
_ANY_LABEL = re.compile("|".join(one.pattern for one in (_KEY, _MAXIMA, _MAXIMA_IF_FIRST, _SUMMARY, _LEAST)))


class Label(NamedTuple):
    """A cell that says what its row is."""

    row: int
    column: int | None  # None if it stands in the student's place
    text: str


class RowKinds(NamedTuple):
    """What each row of a mark book is."""

    filled: np.ndarray  # the rows that hold anything
    students: np.ndarray
    skip: dict[str, np.ndarray]  # as in Rows
    maxima: int | None  # the row of full marks
    key: Label | None


def row_kinds(
    table: Table, plan: Plan, student: Column | None, cells: Mapping[int, Column], free: Sequence[int]
) -> RowKinds:
    """Tell the students' rows from the others by their labels and, at the foot, by their sums.

    `cells` has the columns of names, and the `free` ones, which have no role.
    """
    held = {i: ~column.is_among(NO_VALUE) for i, column in cells.items()}
    filled = np.any(list(held.values()), axis=0)
    students = filled.copy() if student is None else filled & ~student.is_among(NO_VALUE)
    marks = [cells[i] for i in free if held[i].any()]
    stated = plan.options.key_row or plan.remembered.key_row

    # A row's label is its student or, if it has none, another of its first cells or one of its names.
    # A cell that stands alone in its column may be a label too.
    places = [
        (i, cells[i], held[i] & (~students | (held[i].sum() == 1))) for i in cells if i < 4 or i not in free
    ]
    labels = [] if student is None else _labels(None, student, students, stated)
    labels += [label for place in places for label in _labels(*place, stated)]
    answer_key = _key_among(labels, table, plan, marks)
    keys = [answer_key.row] if answer_key else []
    students[keys] = False
    first = next((row for row in np.flatnonzero(filled)[:2] if row not in keys), None)
    maxima, summaries = _maxima_and_summaries(labels, first)
    students[summaries] = False
    for label in labels:
        if label.text == "Max" and label.column is None and label.row in maxima:
            _refuse_unclear_max(table, label.row, marks, students)
            maxima.remove(label.row)
    students[maxima] = False
    maxima_row = next(iter(maxima), None)
    scaled = [
        (column, full_marks_of(column, maxima_row) or plan.mark_setting("full_marks") or 1)
        for column in marks
        if not is_summary(column.name, table.names)
    ]
    while not keys and (last := _sums_up(scaled, students)) is not None:
        summaries.append(last)
        students[last] = False
    reasons = {"held the key": keys, "gave the full marks": maxima, "summed up the class": summaries}
    skip = {reason: np.isin(np.arange(len(filled)), found) for reason, found in reasons.items()}
    return RowKinds(filled, students, skip, maxima_row, answer_key)


def _labels(position: int | None, column: Column, where: np.ndarray, stated: str | None) -> list[Label]:
    """The known labels in some cells of a column. `stated` is the key's, if it was given."""
    rows = np.flatnonzero(where)
    texts = zip(rows.tolist(), column.take(rows).text().to_pylist(), strict=True)
    own = stated and key(stated)
    return [
        Label(row, position, text)
        for row, text in texts
        if _ANY_LABEL.fullmatch(key(text)) or key(text) == own
    ]


def _key_among(labels: Sequence[Label], table: Table, plan: Plan, marks: Sequence[Column]) -> Label | None:
    stated = plan.options.key_row or plan.remembered.key_row
    named = {label.row: label for label in labels if stated and key(label.text) == key(stated)}
    if plan.options.key_row and not named and not plan.among_several:
        raise DataError(f"No row is labelled {stated!r}. Put that label where a student's name would be.")
    found = list(
        (named or {label.row: label for label in labels if _KEY.fullmatch(key(label.text))}).values()
    )
    if len(found) > 1:
        raise DataError(
            f"{table.locate(found[0].row).capitalize()} and {table.locate(found[1].row)} are both a key. "
            "Save each version of the test as a file of its own."
        )
    if found and not named:
        row, _, text = found[0]
        cells = [column.take(np.array([row])) for column in marks]
        if not any(
            np.isnan(scores_of(cell)[0]) and not cell.is_among(["", text.lower()])[0] for cell in cells
        ):
            raise DataError(
                f"{table.locate(row).capitalize()} may be a key. If it holds the right answers, use "
                f"{flag('key_row', repr(text))}. If it holds the most that each answer can score, "
                "label it 'Full marks'."
            )
    return next(iter(found), None)


def _maxima_and_summaries(labels: Sequence[Label], first: int | None) -> tuple[list[int], list[int]]:
    """The rows of full marks, and those that sum up the class. `first` is the first row below any key."""

    def rows(pattern: re.Pattern[str]) -> set[int]:
        return {label.row for label in labels if pattern.fullmatch(key(label.text))}

    maxima, summaries = rows(_MAXIMA) | (rows(_MAXIMA_IF_FIRST) & {first}), rows(_SUMMARY)
    if rows(_LEAST) and (highest := rows(re.compile("max(imum)?")) - {first}):  # that anyone scored
        maxima, summaries = maxima - highest, summaries | highest | rows(_LEAST)
    return sorted(maxima), sorted(summaries - maxima)


def _refuse_unclear_max(table: Table, row: int, marks: Sequence[Column], students: np.ndarray) -> None:
    """Max is a student if anyone scored more on some question, or if no mark is above 1."""
    values = [scores_of(column) for column in marks]
    if not any((own[students] > own[row]).any() for own in values) and any(own[row] > 1 for own in values):
        raise DataError(
            f"'Max' in {table.locate(row)} may be a student, or the most that each answer can score. "
            "Add the student's surname, or label the row 'Full marks'."
        )


def full_marks_of(column: Column, maxima_row: int | None) -> float | None:
    """A question's full marks, if the row of them or else its header gives them."""
    if maxima_row is not None and (stated := scores_of(column)[maxima_row]) >= 0:
        return float(stated)
    return found[1] if (found := out_of(column.name)) else None


def _sums_up(marks: Sequence[tuple[Column, float]], students: np.ndarray) -> int | None:
    """The last of the `students`, if that row is in every column the others' sum, mean or share of the marks.

    Each column comes with its full marks.
    """
    *others, last = np.flatnonzero(students).tolist() or [0]
    agreeing = 0
    for column, full in marks if len(others) > 2 else ():
        values = scores_of(column)
        if np.isnan(own := values[last]) or not len(rest := values[others][~np.isnan(values[others])]):
            continue
        share = rest.mean() / full
        if not (abs(own - np.array([rest.sum(), rest.mean(), share, 100 * share])) < _ROUNDING).any():
            return None
        agreeing += own not in rest
    return last if agreeing > 1 else None
