"""Layouts with a block of lines for each student: a heading, then a list on each line.

DKT's has three lines, AKT's four and pyKT's six. Any other order of lines has to be named.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.cells import SPACES, Column, mask
from goodfast.io.files import numbered_texts, open_text
from goodfast.io.options import SKIPPED_LINE, flag
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows

ORDERS = {
    "3-line": "concept_id,correct",
    "4-line": "question_id,concept_id,correct",
    "pykt-text": "question_id,concept_id,correct,timestamp,elapsed_ms",
}
_ABSENT = "NA"  # stands alone in place of a list that a student does not have
# Some publishers end each line with a comma, and spreadsheets pad short lines with them.
_AT_THE_END = SPACES + ","
_MARKS = re.compile(r"[01](\.0*)?")
_LINES_IN_SIGHT = 24  # whole blocks in every published layout
_CHARACTERS_IN_SIGHT = 1 << 23
_ADVICE = (
    f"Name the lines under each heading with {flag('lines', 'ROLE,...')}: question_id, concept_id, correct, "
    "timestamp, elapsed_ms, or - to skip one."
)


def text_lines(path: Path, encoding: str) -> Column:
    """The lines that hold something."""
    parts, numbers = [], []
    for first_line, text in numbered_texts(path, encoding):
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        lines = pc.utf8_ltrim(pc.utf8_rtrim(lines, _AT_THE_END), SPACES)
        filled = np.flatnonzero(mask(pc.not_equal(lines, "")))
        parts.append(lines.take(filled))
        numbers.append(filled + first_line)
    if not sum(map(len, parts)):
        raise DataError("The file is empty.")
    number = np.concatenate(numbers)
    return Column(pa.concat_arrays(parts), "text", lambda row: f"line {number[row]}")


def first_lines(path: Path, encoding: str) -> list[str]:
    """The first few of `text_lines`, by which a layout is recognised."""
    lines: list[str] = []
    left = _CHARACTERS_IN_SIGHT
    with open_text(path, encoding, "replace") as file:
        while len(lines) < _LINES_IN_SIGHT and (text := file.read(min(left, 1 << 12))):
            text += file.readline(left)
            left = max(left - len(text), 0)
            lines += filter(
                None, (line.rstrip(_AT_THE_END).lstrip(SPACES) for line in text.strip().split("\n"))
            )
    return lines[:_LINES_IN_SIGHT]


def fitting_orders(lines: Sequence[str], plan: Plan) -> list[str]:
    """The model's order of lines if the first `lines` fit it, or else each published order that they fit."""
    if not lines or len(_cells(lines[0])) > 2:
        return []
    cells = list(map(_cells, lines))

    def fits(order: str, start: int = 0) -> bool:
        roles = order.split(",")
        heading, *lists = cells[start : start + len(roles) + 1]
        if len(lists) < len(roles) or len(heading) > 2 or not any(map(str.isdecimal, heading)):
            return False
        marks = lists[roles.index("correct")]
        alike = all(len(own) == len(marks) or own == [_ABSENT] for own in lists)
        # Three lines can fit by chance, so there the heading has to give the length.
        return alike and all(map(_MARKS.fullmatch, marks)) and (len(roles) > 2 or str(len(marks)) in heading)

    for orders in ([plan.remembered.lines], ORDERS.values()):
        found = [order for order in orders if order and fits(order)]
        if throughout := [
            o for o in found if all(fits(o, i) for i in range(0, len(cells), o.count(",") + 2))
        ]:
            return throughout
        if found and found[0] not in ORDERS.values():
            return found
    return found


def _cells(line: str) -> list[str]:
    line = re.sub(r"^\((.*),\),", r"\1,", line, count=1)
    return [cell.strip() for cell in line.split(",")] if "," in line else line.split()


def read(path: Path, plan: Plan) -> Rows:
    """A row for each place in each student's lists."""
    stated, published = plan.options.lines, ORDERS.get(plan.format or "")
    if stated and published and stated.count(",") != published.count(","):
        raise ArgumentError(f"The format {plan.format} has {published.count(',') + 1} lists, not {stated}.")
    order = stated or published
    if order is None:
        if len(orders := fitting_orders(first_lines(path, plan.encoding), plan)) != 1:
            raise DataError(f"Its lines are in no one published order. {_ADVICE}")
        order = orders[0]
    is_known = bool(stated) or order == plan.remembered.lines
    try:
        columns = _columns(text_lines(path, plan.encoding), order.split(","))
        if not is_known and not published and plan.options.pass_mark is None:
            _refuse_other_marks(columns["correct"])
    except DataError as error:
        raise DataError(
            f"{error} It was read as blocks of {order}." + f" {_ADVICE}" * (not is_known)
        ) from None
    if not is_known and order == ORDERS["4-line"]:
        _refuse_swapped(columns["question_id"], columns["concept_id"])
    format = next((name for name, own in ORDERS.items() if own.count(",") == order.count(",")), "lines")
    # pyKT joins concepts with "_", whatever else their names hold.
    own = {"concept_id": ColumnSchema(concept_separator="_")} if order == ORDERS["pykt-text"] else {}
    return Rows(columns, own, source={"format": format, "lines": order})


def _columns(lines: Column, roles: Sequence[str]) -> dict[str, Column]:
    size = len(roles) + 1
    if extra := len(lines) % size:
        raise DataError(
            f"Each student takes {size} lines, but the file ends {extra} into one. Is it cut short?"
        )
    if not pc.any(pc.match_substring(lines.values, ",")).as_py():
        lines = lines.holding(pc.replace_substring_regex(lines.values, r"\s+", ","))
    heading, *lists = (lines.take(np.arange(start, len(lines), size)) for start in range(size))
    by_role = {
        r: line.holding(line.values, r) for r, line in zip(roles, lists, strict=True) if r != SKIPPED_LINE
    }
    students = _students(heading, pc.count_substring(by_role["correct"].values, ",").to_numpy() + 1)
    columns, owner = unroll(by_role)
    return {"user_id": spread(students, owner)} | columns


def _students(heading: Column, lengths: np.ndarray) -> Column:
    """The cell of each heading that is not its length. If there is none, students are numbered from 0."""
    # Under pandas 2 and later, pyKT writes the student 7 as (7,) and the student a as ('a',).
    text = pc.replace_substring_regex(heading.values, r"^\((?:np\.\w+\()?'?(.*?)'?\)?,\),", r"\1,")
    first, last = (
        heading.holding(pc.replace_substring_regex(text, cut, ""), "the heading") for cut in (",.*", ".*,")
    )
    differs = [mask(pc.not_equal(cell.text(), pa.array(lengths.astype(str)))) for cell in (first, last)]
    if pc.any(pc.match_substring(text, ",")).as_py():
        return last if differs[1].any() else first  # AKT's heading has no length, but a count and a student
    if differs[0].any() and (not differs[0][0] and differs[0].mean() <= 0.5):
        first.refuse(differs[0], f"but that student has {lengths[differs[0]][0]:,} answers.")
    return (
        first
        if differs[0].any()
        else heading.holding(pa.array(np.arange(len(lengths))), "the block's number")
    )


def _refuse_other_marks(marks: Column) -> None:
    codes, texts = marks.distinct()
    if (other := ~mask(pc.match_substring_regex(texts, f"^({_MARKS.pattern}|)$"))[codes]).any():
        marks.refuse(other, "which is neither 0 nor 1.")


def _refuse_swapped(questions: Column, concepts: Column) -> None:
    counts = [len(column.ids()[1]) for column in (questions, concepts)]
    if counts[0] < counts[1]:
        raise DataError(
            f"The line of questions has fewer ids ({counts[0]:,}) than the line of concepts ({counts[1]:,}), "
            "so the two may be swapped. If they are, use --lines concept_id,question_id,correct. "
            f"If not, use {flag('lines', ORDERS['4-line'])}."
        )


def unroll(lists: Mapping[str, Column]) -> tuple[dict[str, Column], np.ndarray]:
    """A row for each answer, from comma-separated lists. Also gives the list that each row came from."""
    split = {role: pc.split_pattern(column.text(), ",") for role, column in lists.items()}
    lengths = pc.list_value_length(split["correct"]).to_numpy()
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    columns = {}
    for role, column in lists.items():
        absent = mask(pc.equal(column.text(), _ABSENT)) & (role != "correct")
        if (wrong := ~absent & (pc.list_value_length(split[role]).to_numpy() != lengths)).any():
            column.refuse(wrong, f"which does not have one value for each of {lengths[wrong][0]:,} answers.")
        if absent.all():
            continue
        values = pc.list_flatten(split.pop(role).filter(~absent))
        if absent.any():
            values = values.take(pa.array((~absent[owner]).cumsum() - 1, mask=absent[owner]))
        columns[role] = spread(column.holding(pa.nulls(len(lengths))), owner).holding(values)
    return columns, owner


def spread(column: Column, owner: np.ndarray) -> Column:
    """A value for each answer, from a column with one for each list."""
    codes, texts = column.distinct()
    return column.holding(pa.DictionaryArray.from_arrays(codes, texts)).take(owner)
