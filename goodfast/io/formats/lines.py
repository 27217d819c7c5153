"""Shared by the layouts that hold each student's answers as comma-separated lists."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import SPACES, Column, mask, row_numbers
from goodfast.io.files import open_text

# Some publishers end each line with a comma, and spreadsheets pad short lines with them.
_EDGES = SPACES + ","


def numbered_lines(path: Path, encoding: str) -> Column:
    """The lines that are not empty."""
    with open_text(path, encoding) as file:
        lines = pc.split_pattern(pa.array([file.read()], pa.large_string()), "\n").flatten()
    lines = pc.utf8_ltrim(pc.utf8_rtrim(lines, _EDGES), SPACES)
    filled = np.flatnonzero(mask(pc.not_equal(lines, "")))
    if not len(filled):
        raise DataError("The file is empty.")
    return Column(lines, "text", range(1, len(lines) + 1), "line").take(filled)


def first_blocks(lines: Sequence[str], size: int) -> list[list[list[str]]]:
    """The cells of each line, for the first students' blocks of `size` lines."""
    cells = [[cell.strip() for cell in line.split(",")] for line in lines]
    return [cells[start : start + size] for start in range(0, len(cells) - size + 1, size)]


def are_answers(cells: Sequence[str]) -> bool:
    return set(cells) <= {"0", "1"}


def read_blocks(path: Path, encoding: str, roles: Sequence[str]) -> tuple[Column, dict[str, Column]]:
    """Each student's heading line, and the lines under it by role."""
    lines, size = numbered_lines(path, encoding), len(roles) + 1
    if extra := len(lines) % size:
        raise DataError(
            f"Each student takes {size} lines, but the file ends {extra} into one. Is it cut short?"
        )
    heading, *others = (lines.take(np.arange(start, len(lines), size)) for start in range(size))
    return heading, {r: Column(c.values, r, c.rows, "line") for r, c in zip(roles, others, strict=True)}


def heading_cell(heading: Column, position: int) -> Column:
    """The first (0) or last (-1) cell of each heading."""
    pattern = ",.*" if position == 0 else ".*,"
    return heading.holding(pc.replace_substring_regex(heading.values, pattern, ""))


def unroll(students: Column, lists: Mapping[str, Column], stated: Column | None = None) -> dict[str, Column]:
    """A row for each answer, from a list for each student. A lone NA stands for an absent list."""
    split = {role: pc.split_pattern(column.text(), ",") for role, column in lists.items()}
    lengths = pc.list_value_length(split["correct"]).to_numpy()
    if (
        stated is not None
        and (wrong := mask(pc.not_equal(stated.text(), pa.array(lengths.astype(str))))).any()
    ):
        stated.refuse(wrong, f"but that student has {lengths[wrong][0]:,} answers.")
    owner = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    codes, names = students.distinct()
    coded = pa.DictionaryArray.from_arrays(codes[owner], names)
    columns = {"user_id": Column(coded, "user_id", row_numbers(students.rows, owner), students.row_word)}
    for role, column in lists.items():
        absent = mask(pc.equal(column.text(), "NA")) & (role != "correct")
        if (wrong := ~absent & (pc.list_value_length(split[role]).to_numpy() != lengths)).any():
            column.refuse(wrong, f"which does not have one value for each of {lengths[wrong][0]:,} answers.")
        if absent.all():
            continue
        values = pc.list_flatten(split.pop(role).filter(~absent))
        if absent.any():
            values = values.take(pa.array((~absent[owner]).cumsum() - 1, mask=absent[owner]))
        columns[role] = Column(values, column.name, row_numbers(column.rows, owner), column.row_word)
    return columns
