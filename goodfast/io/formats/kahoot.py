"""The raw data of a Kahoot report, with a row for each player and question."""

import html
import re

import numpy as np
import pyarrow as pa

from goodfast.data.schema import ColumnSchema
from goodfast.io.cells import id_text
from goodfast.io.columns import find
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows, named, names_in, published_rows
from goodfast.io.tables import Table

COLUMNS = named(user_id="Player", question_id="Question Number", correct="Correct") | {
    "elapsed_ms": ColumnSchema("Answer Time (seconds)", elapsed_unit="s")
}
NAMES = (*names_in(COLUMNS), "Correct / Incorrect")
# A question's own sheet is named after its number and its kind, as in "3 Quiz". In older reports the number
# in the raw data is too. These kinds have no right answer.
_UNMARKED = (
    "poll",
    "survey",
    "word cloud",
    "open-ended",
    "open ended",
    "brainstorm",
    "slide",
    "scale",
    "drop pin",
)


def recognises(table: Table) -> bool:
    """Whether the table has Kahoot's columns."""
    return table.has("Question Number", "Player", "Correct", "Correct / Incorrect")


def read(table: Table, plan: Plan) -> Rows:
    """Every row. Kahoot counts a player who ran out of time as wrong."""
    context = {name: find(table.names, name) for name in ("Question Number", "Question") if table.has(name)}
    rows = published_rows(table, plan, COLUMNS, context)
    numbers = rows.columns.pop("Question Number", rows.columns["question_id"])
    wordings = rows.columns.pop("Question", numbers.holding(pa.nulls(len(numbers))))
    parts = [text.partition(" ") for text in numbers.text().to_pylist()]
    kinds = dict(name.partition(" ")[::2] for name in table.sheet_names)
    unmarked = [(kind or kinds.get(number, "")).lower() in _UNMARKED for number, _, kind in parts]
    rows.skip["were not quiz questions"] = np.array(unmarked, bool)
    rows.maxima = np.ones(len(numbers))  # whatever full marks are given for a folder's other quizzes
    if rows.columns["question_id"].name == numbers.name:
        pairs = zip(parts, map(_plain, wordings.text().to_pylist()), strict=True)
        ids = [number and numbered_question(plan.quiz, number, wording) for (number, _, _), wording in pairs]
        rows.columns["question_id"] = numbers.holding(pa.array(ids, pa.string()))
    overview = table.other_sheet("Overview") if table.other_sheet and "Overview" in table.sheet_names else []
    played = [id_text(row[1]) for row in overview if len(row) > 1 and row[0] == "Played on"]
    if played and "timestamp" not in plan.names(table.keys):
        rows.columns["timestamp"] = numbers.holding(pa.array(played[:1] * len(numbers)), "Played on")
    rows.student_names = rows.columns.get("user_id")
    rows.source["by_quiz"] = bool(plan.quiz) or None
    return rows


def _plain(wording: str) -> str:
    """A question as the players saw it. The report keeps its entities, and its bold and italic tags."""
    return html.unescape(re.sub("</?[bi]>", "", wording))
