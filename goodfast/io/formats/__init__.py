"""One small reader for each layout, and the choice among them.

A reader is a module, or an object like one. Its `recognises` says whether a source has the layout, its
`read` gives the Rows, and its `NAMES` are the columns by which a header is found.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goodfast.data.schema import ColumnSchema, Schema, key
from goodfast.errors import ArgumentError, DataError
from goodfast.io.columns import NAMES_OF_ROLE
from goodfast.io.files import head_of
from goodfast.io.formats import (
    assistments,
    canvas,
    class_list,
    datashop,
    ednet,
    export,
    flashcards,
    google_forms,
    gradescope,
    kahoot,
    lines,
    microsoft_forms,
    moodle,
    open_edx,
    pykt_csv,
    riiid,
    sheets,
    spanish,
    table,
    wide,
    xapi,
)
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows
from goodfast.io.sources import Source, is_json, is_plain_text, open_table
from goodfast.io.students import ClassList
from goodfast.io.tables import Table

QUIZ_FORMATS: dict[str, Any] = {
    "moodle": moodle,
    "google-forms": google_forms,
    "microsoft-forms": microsoft_forms,
    "canvas": canvas,
    "gradescope": gradescope,
    "kahoot": kahoot,
}
# In the order that they are tried.
TABLE_FORMATS: dict[str, Any] = {
    "export": export,
    **assistments.FORMATS,
    "kddcup2010": datashop.KDD_CUP,
    "datashop": datashop,
    "riiid": riiid,
    **flashcards.FORMATS,
    "pykt-csv": pykt_csv,
    "diskt": table.DISKT,
    **QUIZ_FORMATS,
    "wide": wide,
    "table": table,
}
EVENT_FORMATS: dict[str, Any] = {"xapi": xapi, "open-edx": open_edx}  # these are recognised from their text
PUBLISHED_NAMES = frozenset(key(name) for reader in TABLE_FORMATS.values() for name in reader.NAMES)


class ListsQuestionsError(DataError):
    """The file is a table of questions and their concepts, and no log."""


class ListsStudentsError(DataError):
    """The file is a list of the class, and no log."""

    def __init__(self, class_list: ClassList) -> None:
        super().__init__()
        self.class_list = class_list


def read_rows(source: Source, plan: Plan) -> tuple[Plan, Rows]:
    """The rows of one source, and the plan by which they are to be parsed."""
    format = plan.format or (_format_of_file(source, plan) if isinstance(source, Path) else None)
    if format is None or format in TABLE_FORMATS:
        found = open_table(source, plan)
        format = _format_of_table(found, plan)
        plan = _for_format(plan, format)
        if plan.among_several and format in (*QUIZ_FORMATS, "wide"):
            plan = _for_one_quiz(plan, found, format)
        rows = TABLE_FORMATS[format].read(found, plan)
    elif not isinstance(source, Path) or not (format == "ednet" or is_plain_text(source) or is_json(source)):
        raise DataError(f"The format {format} is read from its own text files, but this is a table.")
    elif format in EVENT_FORMATS:
        plan = _for_format(plan, format)
        rows = EVENT_FORMATS[format].read(source, plan)
    else:
        if plan.given or plan.features:
            raise ArgumentError(
                f"{'columns' if plan.given else 'features'} has no effect on the format {format}."
            )
        rows = {"ednet": ednet, "spanish": spanish}.get(format, lines).read(source, plan)
    rows.source.setdefault("format", format)
    return plan, rows


def _format_of_file(path: Path, plan: Plan) -> str | None:
    """The format of a file that is not a table."""
    if ednet.recognises(path):
        return "ednet"
    if is_json(path) and plan.remembered.format != "table":
        head = head_of(path, plan.encoding)
        return next((name for name, reader in EVENT_FORMATS.items() if reader.recognises(head)), None)
    if is_plain_text(path) and plan.mark_columns is None:
        first = lines.first_lines(path, plan.encoding)
        return (
            "spanish" if spanish.recognises(first) else "lines" if lines.fitting_orders(first, plan) else None
        )
    return None


def _format_of_table(found: Table, plan: Plan) -> str:
    """The stated format, or a model's own if the table has all its columns, or the first that fits."""
    before = plan.remembered
    fitting = next(name for name, reader in TABLE_FORMATS.items() if reader.recognises(found))
    roles = {role for role, names in NAMES_OF_ROLE.items() if not names.isdisjoint(found.keys)}
    roles |= {role for role, name in plan.names(found.keys).items() if name and found.has(name)}
    has_students = roles & {"user_id", "correct"} or found.first_of(*sheets.NAMES)
    if fitting == "table" and not roles & {"question_id", "concept_id"} and "correct" not in plan.given:
        if has_students and wide.has_numbered_questions(found):
            fitting = "wide"
        elif plan.among_several and class_list.recognises(found) and not wide.could_be(found):
            raise ListsStudentsError(class_list.read(found))
    if plan.among_several and fitting == "table" and "concept_id" in roles and not has_students:
        raise ListsQuestionsError
    if fitting in QUIZ_FORMATS and (plan.format or before.format) == "wide":
        # In a mark book, a tool's typed answers would be marks. Moodle's report has none.
        return "wide" if fitting == "moodle" and not plan.names_quizzes else fitting
    if plan.format or fitting == "export":
        return plan.format or fitting
    if before.format in TABLE_FORMATS.keys() - {"wide", "export", *QUIZ_FORMATS}:
        names = [column.name for column in before.columns.values() if column.name]
        usual = [name for name in TABLE_FORMATS[str(before.format)].NAMES if found.has(name)]
        if found.has(*names) and (len(usual) >= 4 or names or fitting == "table"):
            return str(before.format)
    has_answers = "correct" in roles and roles & {"question_id", "concept_id"}
    return "wide" if fitting == "table" and before.format == "wide" and not has_answers else fitting


def _for_one_quiz(plan: Plan, found: Table, format: str) -> Plan:
    """`plan`, less the columns that the user named for another quiz of the folder."""

    def is_here(role: str, name: str) -> bool:
        return format == "wide" if role == "question_id" else not name or name.isdecimal() or found.has(name)

    given = {role: name for role, name in plan.given.items() if is_here(role, name)}
    return replace(plan, options=replace(plan.options, columns=given))


def _for_format(plan: Plan, format: str) -> Plan:
    """`plan`, less whatever a model remembers that cannot be true of this format's columns."""
    before = plan.remembered
    if format == "export":  # it has goodfast's own names and units, whatever the training log was like
        marks = ColumnSchema(timestamps=before.column("timestamp").timestamps)
        return replace(plan, remembered=Schema({"timestamp": marks}, before.features))
    is_a_tools = format in {*QUIZ_FORMATS, *EVENT_FORMATS, "wide"}
    if before.format not in (format, None) and is_a_tools != bool(before.by_quiz or before.format == "wide"):
        unnamed = {role: column for role, column in before.columns.items() if column.name is None}
        return replace(plan, remembered=replace(before, columns=unnamed))
    return plan
