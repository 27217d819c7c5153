"""The rows of a mark book that are not students: a key, full marks, totals and averages."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from goodfast.errors import DataError
from goodfast.io.cells import NO_VALUE, Column
from goodfast.io.marks import scores
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

# Labels, in lower case and without spaces or punctuation.
_KEY = re.compile(r"(answer)?key|(correct|right|model)answers?|answers|solutions?")
_MAXIMA = re.compile(
    r"max(imum)?(marks?|points?|score|possible)*|fullmarks?|outof|(total)?(points|marks)(possible|available)"
    r"|(possible|available)(points|marks)|possible"
)
_MAXIMA_IF_FIRST = re.compile(r"total(points|marks)?|points|marks|weights?")
_SUMMARY = re.compile(
    r"(overall|group|class|final|question)?"
    r"(totals?|sum|score|grade|marks|average|avg|mean|median|percent(age)?|%|minimum|stdev|sd|facility)"
    r"(points|marks?|score|correct|%)?"
)


class SpecialRows(NamedTuple):
    """What each row of a mark book is."""

    filled: np.ndarray  # the rows that hold anything
    students: np.ndarray
    skip: dict[str, np.ndarray]  # as in Rows
    maxima: int | None  # the row of full marks
    key: int | None  # the row of right answers
    key_column: int | None  # where its label stands
    key_label: str | None  # if the user or the model gave it


def numbers_in(column: Column) -> np.ndarray:
    """Each cell as a number, or NaN."""
    codes, texts = column.distinct()
    return scores(texts)[codes]


def special_rows(
    table: Table, plan: Plan, rows: Rows, cells: Mapping[int, Column], free: Sequence[int]
) -> SpecialRows:
    """Tell the students' rows from the others by their labels and, at the foot, by their sums."""
    held = {i: ~column.is_among(NO_VALUE) for i, column in cells.items()}
    filled = np.any(list(held.values()), axis=0)
    student = rows.columns.get("user_id")
    has_student = filled if student is None else filled & ~student.is_among(NO_VALUE)
    labels = _labels(
        student, has_student, {i: cells[i] for i in cells if i < 4 or i not in free}, held, filled
    )

    def labelled(pattern: re.Pattern[str]) -> list[int]:
        return sorted({row for (row, _), label in labels.items() if pattern.fullmatch(_plain(label))})

    stated = plan.options.key_row or plan.remembered.key_row
    keys = labelled(re.compile(re.escape(_plain(stated))) if stated else _KEY)
    if plan.options.key_row and not keys and not plan.among_several:
        raise DataError(f"No row is labelled {stated!r}. Put that label where a student's name would be.")
    if len(keys) > 1:
        raise DataError(
            f"{table.locate(keys[0]).capitalize()} and {table.locate(keys[1])} are both a key. "
            "Save each version of the test as a file of its own."
        )
    marks = [cells[i] for i in free if held[i].any()]
    if (
        keys
        and not stated
        and all(not np.isnan(numbers_in(c)[keys[0]]) for c in marks if c.name[-1:].isdecimal())
    ):
        label = next(label for (row, _), label in labels.items() if row == keys[0])
        raise DataError(
            f"{table.locate(keys[0]).capitalize()} may be a key. If it holds the right answers, use "
            f"{flag('key_row', repr(label))}. If it holds the most that each answer can score, "
            "label it 'Full marks'."
        )

    first = np.flatnonzero(filled & ~np.isin(np.arange(len(filled)), keys))[:1]
    maxima = labelled(_MAXIMA) + [row for row in labelled(_MAXIMA_IF_FIRST) if row in first]
    summaries = labelled(_SUMMARY)
    if maxima and (least := labelled(re.compile("min(imum)?"))) and maxima[0] not in first:
        summaries, maxima = summaries + least + maxima, []  # the lowest and the highest that were scored
    students = has_student & ~np.isin(np.arange(len(filled)), keys + summaries)
    for row in [row for row in maxima if labels.get((row, None)) == "Max"]:
        maxima.remove(row)
        values = [numbers_in(column) for column in marks]
        if all(not (own[students] > own[row]).any() for own in values) and any(
            own[row] > 1 for own in values
        ):
            raise DataError(
                f"'Max' in {table.locate(row)} may be a student, or the most that each answer can score. "
                "Add the student's surname, or label the row 'Full marks'."
            )
    students[maxima] = False
    while (last := _sums_up(marks, students)) is not None and not keys:
        summaries.append(last)
        students[last] = False
    reasons = {"held the key": keys, "gave the full marks": maxima, "summed up the class": summaries}
    skip = {reason: np.isin(np.arange(len(filled)), found) for reason, found in reasons.items()}
    key, column = next(
        (
            (row, i)
            for (row, i), label in labels.items()
            if row in keys and (_KEY.fullmatch(_plain(label)) or _plain(label) == _plain(stated or ""))
        ),
        (None, None),
    )
    return SpecialRows(
        filled, students, skip, next(iter(maxima), None), key, column, stated if keys else None
    )


def _labels(
    student: Column | None,
    has_student: np.ndarray,
    others: Mapping[int, Column],
    held: Mapping[int, np.ndarray],
    filled: np.ndarray,
) -> dict[tuple[int, int | None], str]:
    """The cells that may say what a row is, by row and column.

    That is its student, or where it has none any other cell, or a cell that stands alone in its column.
    """
    labels: dict[tuple[int, int | None], str] = {}
    if student is not None:
        labels = {(row, None): text for row, text in enumerate(student.text().to_pylist()) if text}
    for i, column in others.items():
        chosen = np.flatnonzero(held[i] & (~has_student | (held[i].sum() == 1 < filled.sum())))
        labels |= {
            (int(row), i): text
            for row, text in zip(chosen, column.take(chosen).text().to_pylist(), strict=True)
        }
    return labels


def _plain(label: str) -> str:
    return re.sub(r"[^\w%]|_", "", label.casefold())


def _sums_up(marks: Sequence[Column], students: np.ndarray) -> int | None:
    """The last of the `students`, if that row is in every column the sum or the mean of the others."""
    *others, last = np.flatnonzero(students).tolist() or [0]
    agreeing = 0
    for column in marks if len(others) > 2 else ():
        values = numbers_in(column)
        if np.isnan(own := values[last]) or not len(rest := values[others][~np.isnan(values[others])]):
            continue
        if not any(abs(own - summary) < 0.051 for summary in (rest.sum(), rest.mean())):
            return None
        agreeing += own not in rest
    return last if agreeing > 1 else None
