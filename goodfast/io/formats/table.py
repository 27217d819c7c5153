"""People's own tables, with a row for each answer."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.cells import Column
from goodfast.io.columns import MILLISECONDS_NAMES, SECONDS_NAMES, key, match, only_one
from goodfast.io.formats import wide
from goodfast.io.options import ReadOptions, flag
from goodfast.io.rows import Rows, load_rows, require_roles
from goodfast.io.tables import Table, is_mark
from goodfast.io.timestamps import SPREADSHEET_2100
from goodfast.io.values import numbers

NAMES = ()  # they are in columns.py

_DATE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d([ T].*)?|\d\d?[./-]\d\d?[./-]\d{4}(,? .*)?"
    r"|.*\b[A-Za-z]{3,9}\b.* \d{4},? +\d\d?:\d\d.*"
)
_SINCE_1970 = re.compile(r"[1-3]\d{9}(\d{3}){0,3}(\.\d+)?")  # from 2001, in seconds or a finer unit
_NAMES_A_TIME = re.compile(r"time|date|stamp|when")
_NAMES_ANOTHER_EVENT = re.compile(
    r"birth|dob|due|deadline|enrol|regist|signup|joined|deploy|publish|releas|expir|updat|modif|export|last|next"
    r"|^(question|item|problem|user|student|account|course).*(creat|add)"
)


def recognises(table: Table) -> bool:
    """Always, since this format is tried last."""
    return True


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row, with each role's column found by its name or, for times, by what it holds."""
    given = options.columns or {}
    positions = match(table.names, given)
    taken = {*positions.values(), *match(table.names, {n: n for n in options.features or ()}, ()).values()}
    free = [i for i in range(len(table.names)) if i not in taken]
    _require_roles(table, positions, one_learner=True)
    if "timestamp" not in positions.keys() | given.keys() and (
        times := [i for i in free if _holds_times(table, i)]
    ):
        positions["timestamp"] = only_one(table.names, times, "timestamp")
        free.remove(times[0])
    time_key = table.keys[positions["timestamp"]] if "timestamp" in positions else ""
    if time_key == "date" and (clocks := [i for i in free if table.keys[i] == "time"]):
        positions["clock"] = clocks[0]
        free.remove(clocks[0])
    _require_roles(table, positions, one_learner=given.get("user_id") == "" or not free)

    rows = load_rows(table, options, positions)
    if "clock" in rows.columns:
        rows.columns["timestamp"] = _with_clock(rows.columns["timestamp"], rows.columns.pop("clock"))
    if time_key == "timestampms":
        rows.facts["time_unit"] = "ms"
    elif time_key == "date" and 0 < _largest(rows.columns["timestamp"], options) < SPREADSHEET_2100:
        rows.facts["time_unit"] = "days"
    elif time_key in ("time", "answertime") and "timestamp" not in given:
        _refuse_durations(rows.columns["timestamp"], options)
    elapsed_key = key(rows.columns["elapsed_ms"].name) if "elapsed_ms" in rows.columns else ""
    if elapsed_key in SECONDS_NAMES | MILLISECONDS_NAMES:
        rows.facts["elapsed_unit"] = "s" if elapsed_key in SECONDS_NAMES else "ms"
    return rows


def _holds_times(table: Table, position: int) -> bool:
    """Whether a column with none of the common names plainly says when each answer was given."""
    name = table.keys[position]
    if _NAMES_ANOTHER_EVENT.search(name) or not (cells := table.sample(position)):
        return False
    if _NAMES_A_TIME.search(name) and all(map(_SINCE_1970.fullmatch, cells)):
        return True
    return all(len(cell) < 80 and _DATE.fullmatch(cell) for cell in cells)


def _require_roles(table: Table, positions: dict[str, int], one_learner: bool) -> None:
    """Stop if a needed column is missing, with the advice that fits this table."""
    advice = []
    if "correct" not in positions or not positions.keys() & {"question_id", "concept_id"}:
        if wide.could_be(table):
            advice.append(f"For a column for each question, use {flag('format', 'wide')}.")
        if any(is_mark(name.lower()) for name in table.names if name and key(name) != "correct"):
            advice.append("If there is no header, give positions, as in user_id=1,question_id=2,correct=3.")
        elif "correct" not in positions:
            advice.append("To mark answers against a key, give both: correct=NAME,answer_key=NAME.")
    elif "user_id" not in positions:
        advice.append("If every row is one learner's, give user_id= with no name.")
    require_roles(table.names, positions, ["user_id"] if one_learner else [], " ".join(advice))


def _refuse_durations(column: Column, options: ReadOptions) -> None:
    """Sorting by how long each answer took would scramble every history."""
    if 0 < _largest(column, options) < 1e7:
        raise DataError(
            f"{column.name!r} could be when an answer was given or how long it took. Say which with "
            f"--columns timestamp={column.name} or {flag('columns', f'elapsed_ms={column.name}')}."
        )


def _with_clock(date: Column, clock: Column) -> Column:
    """A date and a time of day in columns of their own, as one column."""
    days, clocks = (column.text().cast(pa.string()) for column in (date, clock))
    joined = pc.binary_join_element_wise(pc.replace_substring(days, "T00:00:00", ""), clocks, " ")
    is_clock = pc.and_(pc.match_substring_regex(clocks, r"^\d\d?:\d\d"), pc.not_equal(days, ""))
    return date.holding(pc.if_else(is_clock, joined, days))


def _largest(column: Column, options: ReadOptions) -> float:
    return np.fmax.reduce(numbers(column, options.decimal)[0], initial=0)
