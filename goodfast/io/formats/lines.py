"""Layouts with a block of lines for each student: a heading, then a list on each line.

DKT's has three lines, AKT's four and pyKT's six. Their authors' followers changed the heading and the order
of the lines freely, so both are checked against what the lines hold.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import SPACES, Column, mask
from goodfast.io.files import numbered_texts, open_text
from goodfast.io.formats.lists import ABSENT, spread, unroll
from goodfast.io.options import SKIPPED_LINE, ReadOptions, flag
from goodfast.io.rows import Rows

# The lines in a block, by the name of the format. The format "lines" has any number.
BLOCK_LINES = {"3-line": 3, "4-line": 4, "pykt-text": 6}
FORMATS = (*BLOCK_LINES, "lines")
_PUBLISHED_ORDERS = (
    "concept_id,correct",
    "question_id,concept_id,correct",
    "concept_id,correct,question_id",
    "question_id,concept_id,correct,timestamp,elapsed_ms",
    "concept_id,correct,question_id,-,-",  # then gaps and answer times, both in bins
)
# Some publishers end each line with a comma, and spreadsheets pad short lines with them.
_AT_THE_END = SPACES + ","
_MARKS = re.compile(r"[01](\.0*)?")
_LINES_IN_SIGHT = 24
_CHARACTERS_IN_SIGHT = 1 << 24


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
        while len(lines) < _LINES_IN_SIGHT and (text := file.read(min(left, 1 << 14))):
            text += file.readline(left)
            left = max(left - len(text), 0)
            lines += filter(None, (line.rstrip(_AT_THE_END).lstrip(SPACES) for line in text.splitlines()))
    return lines[:_LINES_IN_SIGHT]


def block_lines(lines: Sequence[str]) -> int | None:
    """The number of lines to a student that explains the most of `lines`, or None if none explains any."""
    cells = [_cells(line) for line in lines]

    def evidence(size: int) -> tuple[int, bool]:
        """How many lines blocks of this size explain, and whether the first heading gives their length."""
        count = 0
        while count + size <= len(cells) and _is_block(cells[count : count + size]):
            count += size
        # The last block in sight may be cut off, which does not count against its size.
        if count and count + size > len(cells) >= _LINES_IN_SIGHT:
            count = len(cells)
        return count, count > 0 and str(max(map(len, cells[1:size]))) in cells[0]

    # Three lines can fit by chance, so there the heading has to give the length.
    sizes = [size for size in (3, 6, 4, 5, 7, 8) if evidence(size)[0] and (size > 3 or evidence(size)[1])]
    return max(sizes, key=evidence, default=None)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split(",")] if "," in line else line.split()


def _is_block(block: list[list[str]]) -> bool:
    heading, *lists = block
    lengths = {len(cells) for cells in lists if cells != [ABSENT]}
    fits = len(heading) <= 2 and any(map(str.isdecimal, heading)) and len(lengths) == 1
    return fits and any(all(map(_MARKS.fullmatch, cells)) for cells in lists)


def read(path: Path, options: ReadOptions, size: int) -> Rows:
    """Read blocks of `size` lines. The facts of the result include the order of `lines` that was used."""
    lines = text_lines(path, options.encoding)
    if extra := len(lines) % size:
        raise DataError(
            f"Each student takes {size} lines, but the file ends {extra} into one. Is it cut short?"
        )
    if not pc.any(pc.match_substring(lines.values, ",")).as_py():
        lines = lines.holding(pc.replace_substring_regex(lines.values, r"\s+", ","))
    heading, *lists = (lines.take(np.arange(start, len(lines), size)) for start in range(size))
    order = options.lines or _published_order(lists)
    roles = {
        role: line.holding(line.values, role) for role, line in zip(order.split(","), lists, strict=True)
    }
    roles.pop(SKIPPED_LINE, None)
    lengths = pc.count_substring(roles["correct"].values, ",").to_numpy() + 1
    students = _students(heading, lengths)
    columns, owner = unroll(roles)
    if options.lines is None and _are_swapped(columns, order):
        order = _swapped(order)
        columns = {_swapped(role): c.holding(c.values, _swapped(role)) for role, c in columns.items()}
    return Rows({"user_id": spread(students, owner)} | columns, {"lines": order})


def _published_order(lists: list[Column]) -> str:
    """The published order of lines whose answers are on a line that holds the file's ones and zeros."""
    holds_marks = [all(map(_MARKS.fullmatch, _cells(line.values[0].as_py()))) for line in lists]
    fitting = [
        (pc.sum(pc.match_substring_regex(lists[roles.index("correct")].values, r"[2-9]|\d\d")).as_py(), i)
        for i, roles in enumerate(order.split(",") for order in _PUBLISHED_ORDERS)
        if len(roles) == len(lists) and holds_marks[roles.index("correct")]
    ]
    if not fitting:
        raise DataError(
            f"Each student has a heading and {len(lists)} lists, in no published order. Name the lists with "
            f"{flag('lines', 'ROLE,...')}: question_id, concept_id, correct, timestamp, elapsed_ms, "
            "or - to skip one."
        )
    return _PUBLISHED_ORDERS[min(fitting)[1]]


def _students(heading: Column, lengths: np.ndarray) -> Column:
    """The cell of each heading that is not its length. If there is none, students are numbered from 0."""
    first, last = (
        heading.holding(pc.replace_substring_regex(heading.values, cut, ""), "the heading")
        for cut in (",.*", ".*,")
    )
    has_two = pc.any(pc.match_substring(heading.values, ",")).as_py()
    numbered = heading.holding(pa.array(np.arange(len(lengths))), "the block's number")
    for cell, other in ((last, first), (first, last)):
        wrong = mask(pc.not_equal(cell.text(), pa.array(lengths.astype(str))))
        # A cell that gives the length of the first block and of most others is meant to give them all.
        if not wrong.any() or (not has_two and not wrong[0] and wrong.sum() <= 1) or wrong.mean() < 0.5:
            if wrong.any():
                cell.refuse(wrong, f"but that student has {lengths[wrong][0]:,} answers.")
            return other if has_two else numbered
    return last


def _are_swapped(columns: dict[str, Column], order: str) -> bool:
    """Whether the line taken for concepts holds the questions, as there are more questions than concepts."""
    if not {"question_id", "concept_id"} <= columns.keys():
        return False
    (question, questions), (concept, concepts) = columns["question_id"].ids(), columns["concept_id"].ids()
    if len(questions) >= len(concepts):
        return False
    question_of_concept = np.empty(len(concepts) + 1, question.dtype)
    question_of_concept[concept] = question
    if (question_of_concept[concept] != question).any():
        raise DataError(
            f"The line of questions has fewer ids ({len(questions):,}) than the line of concepts "
            f"({len(concepts):,}), so the two may be swapped. If they are, use --lines {_swapped(order)}. "
            f"If not, use {flag('lines', order)}."
        )
    return True


def _swapped(roles: str) -> str:
    other = {"question_id": "concept_id", "concept_id": "question_id"}
    return ",".join(other.get(role, role) for role in roles.split(","))
