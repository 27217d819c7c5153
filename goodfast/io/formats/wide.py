"""A row for each student and a column for each question, as in a mark book or Moodle's grade export."""

import re
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from goodfast.errors import ArgumentError, DataError
from goodfast.io.cells import NO_VALUE, Column, is_among, text_array
from goodfast.io.columns import listing, match
from goodfast.io.marks import RIGHT, WRONG, scores
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows, load_rows
from goodfast.io.tables import Table, is_mark

NAMES = ()
_OUT_OF = re.compile(r"(\w{1,2}\.? ?\d+) ?/ ?(\d+(?:[.,]\d+)?)")  # Moodle's "Q. 1 /2.00"
_STUDENT_NAMES = ("emailaddress", "email", "username", "idnumber", "id", "name", "fullname")
_SUMMARY = re.compile(
    r"(overall|group|class|final)?(total|sum|score|grade|marks?|average|mean|percent(age)?|%)"
)
_NOT_MARKED = (*NO_VALUE, "requires grading")


def recognises(table: Table) -> bool:
    """Never, since other tables have columns of ones and zeros too. The user asks for this format."""
    return False


def could_be(table: Table) -> bool:
    """Whether several columns look like the marks of one question each."""
    samples = (table.sample(i) for i in range(min(len(table.names), 200)))
    marked = sum(all(is_mark(text.lower()) for text in cells) for cells in samples)
    return marked >= max(2, min(len(table.names), 200) / 2) or any(map(_OUT_OF.fullmatch, table.names))


def read(table: Table, options: ReadOptions) -> Rows:
    """A row for each cell that holds a mark, student by student and in the order of the columns."""
    given = dict(options.columns or {})
    pattern = given.pop("question_id", None)
    if cells_hold := given.keys() & {"correct", "concept_id", "answer_key", "record_id"}:
        raise ArgumentError(
            f"The format wide has no column for {min(cells_hold)}: each question has its own."
        )
    positions = match(table.names, given, ["user_id"])
    if "user_id" not in positions and "user_id" not in given:
        positions |= _student_column(table, set(positions.values()))
    taken = {*positions.values(), *match(table.names, {n: n for n in options.features or ()}, ()).values()}
    questions = _question_columns(table, pattern, taken)
    rows = load_rows(table, options, positions | {f"question {i}": i for i in questions})
    marks = [rows.columns.pop(f"question {i}") for i in questions]
    if "user_id" not in rows.columns:
        rows.columns["user_id"] = marks[0].holding(pa.array(np.arange(len(marks[0]))), "the row's number")

    names, filled, cells, highest = zip(*map(_marks_of, marks), strict=True)
    if pattern is None and min(highest) <= 1 < max(highest):
        raise DataError(
            f"{names[int(np.argmax(highest))]!r} goes above 1, unlike {names[int(np.argmin(highest))]!r}, "
            "so it may not be a question. Give a pattern for the names of the questions' columns, "
            f"as in {flag('columns', 'question_id=Q*')}."
        )
    # Row by row, so that each student's answers are in the order of the columns.
    order = np.argsort(np.concatenate(filled), kind="stable")
    row = np.concatenate(filled)[order]
    column = np.repeat(np.arange(len(marks), dtype=np.int32), list(map(len, filled)))[order]

    def locate(cell: int) -> str:
        return f"{table.locate(int(row[cell]))}, column {marks[column[cell]].name!r}"

    rows.columns = {role: of_row.take(row) for role, of_row in rows.columns.items()}
    rows.features = {name: of_row.take(row) for name, of_row in rows.features.items()}
    rows.columns["question_id"] = Column(
        pa.DictionaryArray.from_arrays(column, names), pattern or "the header", locate
    )
    rows.columns["correct"] = Column(pa.concat_arrays(cells).take(order), "each question's mark", locate)
    codes, students = rows.columns["user_id"].distinct()
    is_summary = [bool(_SUMMARY.fullmatch(name.lower().replace(" ", ""))) for name in students.to_pylist()]
    rows.skip["summed up the class"] = np.array(is_summary)[codes]
    return rows


def _student_column(table: Table, taken: set[int]) -> dict[str, int]:
    """The column with a usual name for a student, or else the first if it names or numbers the rows."""
    for name in _STUDENT_NAMES:
        if name in table.keys:
            return {"user_id": table.keys.index(name)}
    first = [text.lower() for text in table.sample(0)]
    is_label = not table.keys[0] or not all(map(is_mark, first))
    is_number = len(set(first)) == len(first) > 2 and all(map(str.isdecimal, first))
    return {"user_id": 0} if 0 not in taken and (is_label or is_number) else {}


def _question_columns(table: Table, pattern: str | None, taken: set[int]) -> list[int]:
    free = [i for i in range(len(table.names)) if i not in taken]
    if pattern is not None:
        found = [i for i in free if fnmatchcase(table.names[i], pattern)]
    else:
        found = [i for i in free if _OUT_OF.fullmatch(table.names[i])] or [
            i
            for i in free
            if table.keys[i] and not _SUMMARY.fullmatch(table.keys[i])
            if not (cells := table.sample(i)) or any(is_mark(text.lower()) for text in cells)
        ]
    if not found:
        raise DataError(f"No column holds the marks for a question. {listing(table.names)}")
    return found


def _marks_of(column: Column) -> tuple[str, np.ndarray, pa.Array, float]:
    """A question's name, the rows that answered it, their marks as text, and the highest mark.

    Where the column's name gives the full marks, a mark becomes a share of them.
    """
    codes, texts = column.distinct()
    filled = np.flatnonzero(~is_among(texts, _NOT_MARKED)[codes])
    name, score = column.name, scores(texts)
    if (out_of := _OUT_OF.fullmatch(name)) and (full := float(out_of[2].replace(",", "."))):
        name, score = out_of[1], score / full
        texts = text_array(t if np.isnan(s) else s for s, t in zip(score, texts.to_pylist(), strict=True))
    highest = np.fmax.reduce(np.where(is_among(texts, RIGHT + WRONG), 1, score), initial=0)
    return name, filled, texts.take(codes[filled]), float(highest)
