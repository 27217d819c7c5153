"""People's own tables, with a row for each answer."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema, key
from goodfast.errors import DataError
from goodfast.io.cells import Column
from goodfast.io.columns import MILLISECONDS_NAMES, RANKS, SECONDS_NAMES, listing
from goodfast.io.formats import sheets, wide
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.rows import Reader, Rows, choose_columns, load_rows, require_roles
from goodfast.io.tables import Table, is_mark
from goodfast.io.timestamps import holds_days, largest_number

NAMES = ()  # they are in columns.py

_SUBJECTS = {"question_id", "concept_id"}  # a log needs one of these
_SPEAKS_OF_TIME = re.compile(r"time|date|stamp|when|day|week")
_MOMENT = re.compile(r"\d{1,4}[./-]\d\d?[./-]\d{2,4}([ T,].{,40})?|.{,30} \d{4},? +\d\d?:\d\d.{,40}")
_SINCE_1970 = re.compile(r"[1-3]\d{9}(\d{3}){0,3}(\.\d+)?")  # from 2001, in seconds or a finer unit


def recognises(table: Table) -> bool:
    """Always, since this format is tried last."""
    return True


def read(table: Table, plan: Plan) -> Rows:
    """Every row, with each role's column found by its name."""
    stated = plan.names(table.keys)
    by_name = [role for role in RANKS if role != "credit" or "credit" not in map(key, plan.features)]
    positions = choose_columns(table, plan, {}, by_name)
    own = {}
    if "credit" in positions and "correct" not in positions:
        positions["correct"], own["correct"] = positions["credit"], ColumnSchema(full_marks=1)
    taken = {
        *positions.values(),
        *(i for i, name in enumerate(table.keys) if name in map(key, plan.features)),
    }
    free = [i for i in range(len(table.names)) if i not in taken]
    time_key = table.keys[positions["timestamp"]] if "timestamp" in positions else ""
    if time_key == "date" and (clocks := [i for i in free if table.keys[i] == "time"]):
        positions["clock"] = clocks[0]
        free.remove(clocks[0])
    needs_student = bool(free) and stated.get("user_id") != ""
    if not positions.keys() >= {"user_id", "correct"} or not positions.keys() & _SUBJECTS:
        require_roles(table.names, positions, needs_student, _advice(table, positions))
    is_settled = "timestamp" in positions.keys() | stated.keys() or plan.remembered.format == "table"
    notes = (
        [] if is_settled else _ask_about_times(table, free, "order" in positions or "record_id" in positions)
    )

    rows = load_rows(table, plan, positions, own)
    rows.notes += notes
    if "clock" in rows.columns:
        rows.columns["timestamp"] = _with_clock(rows.columns["timestamp"], rows.columns.pop("clock"))
    if time_key == "timestampms":
        rows.own["timestamp"] = ColumnSchema(time_unit="ms")
    elif time_key == "date" and holds_days(rows.columns["timestamp"], plan.options.decimal):
        rows.own["timestamp"] = ColumnSchema(time_unit="days")
    elif time_key in ("time", "answertime") and "timestamp" not in stated:
        _refuse_durations(rows.columns["timestamp"], plan)
    elapsed_key = key(rows.columns["elapsed_ms"].name) if "elapsed_ms" in rows.columns else ""
    if elapsed_key in SECONDS_NAMES | MILLISECONDS_NAMES:
        rows.own["elapsed_ms"] = ColumnSchema(elapsed_unit="s" if elapsed_key in SECONDS_NAMES else "ms")
    return rows


def _ask_about_times(table: Table, free: list[int], is_ordered: bool) -> list[str]:
    """In a log with no times, stop at a column of dates, and note one that might give the order.

    Only the user knows whether a date is that of the answer, or of a birth or a deadline.
    """
    notes = []
    for i in free:
        name, cells = table.names[i], table.sample(i)
        speaks_of_time = _SPEAKS_OF_TIME.search(table.keys[i])
        if cells and all(
            _MOMENT.fullmatch(c) or (speaks_of_time and _SINCE_1970.fullmatch(c)) for c in cells
        ):
            raise DataError(
                f"{name!r} holds times. If they say when each answer was given, use "
                f"{flag('columns', f'timestamp={name}')}. If not, use --columns timestamp= with no name."
            )
        if speaks_of_time and cells and not is_ordered and all(map(is_mark, cells)):
            notes.append(
                f"The answers keep the order of the rows. If {name!r} says which came first, use "
                f"{flag('columns', f'order={name}')}."
            )
    return notes


def _advice(table: Table, positions: dict[str, int]) -> str:
    """What may help to read a table that lacks a column."""
    if "correct" in positions and positions.keys() & _SUBJECTS:
        return "If every row is one learner's, give user_id= with no name."
    wide.refuse_typed_answers(table)
    if sheets.name_columns(table) and wide.could_be(table) and not positions.keys() & _SUBJECTS:
        raise DataError(
            f"No column holds the question. {listing(table.names)} If this is a mark book, with a column for "
            f"each question, use {flag('format', 'wide')}. If not, name each role's column with --columns."
        )
    advice = (
        [f"For a column for each question, use {flag('format', 'wide')}."] if wide.could_be(table) else []
    )
    if any(is_mark(name.lower()) for name in table.names if name and key(name) != "correct"):
        advice.append(
            "If there is no header, give positions, as in user_id=1,question_id=2,correct=3. If each student "
            f"has a block of lines, name them with {flag('lines', 'ROLE,...')}."
        )
    elif "correct" not in positions:
        advice.append("To mark answers against a key, give both: correct=NAME,answer_key=NAME.")
    return " ".join(advice)


def _refuse_durations(column: Column, plan: Plan) -> None:
    """Sorting by how long each answer took would scramble every history."""
    if 0 < largest_number(column, plan.options.decimal) < 1e7:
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


# The table of DisKT and CL4KT has common names, and its zeros for "no time" are read as such.
_DISKT_NAMES = ("user_id", "item_id", "timestamp", "correct", "skill_id")
DISKT = Reader(lambda table: tuple(table.names) == _DISKT_NAMES, read, _DISKT_NAMES)
