"""The responses to a quiz in Google Forms, as its own menu downloads them.

Each question has three columns: what was typed, then `[Score]` with cells like `1.00 / 2`, then `[Feedback]`.
"""

import numpy as np
import pyarrow.compute as pc

from goodfast.errors import DataError
from goodfast.io.formats import sheets
from goodfast.io.formats.sheets import Question
from goodfast.io.marks import scores
from goodfast.io.plan import Plan
from goodfast.io.quizzes import numbered_question
from goodfast.io.rows import Rows
from goodfast.io.tables import Table

NAMES = ("Timestamp", "Username", "Total score")
_SCORE = r"^(?P<mark>\S+) */ *(?P<most>\S+)$"
_NAMED_ZONE = r" (?:[A-Z]{3,5})$"  # like EST. No list of these is unambiguous, so the time stays local


def recognises(table: Table) -> bool:
    """Whether some question has a column of scores."""
    return bool(_score_columns(table))


def _score_columns(table: Table) -> dict[int, str]:
    """Each score's position, and its question's wording. The words in brackets follow the form's language."""
    names = [*table.names, ""]
    wordings = {i: name.rpartition(" [")[0] for i, name in enumerate(names) if name.endswith("]")}
    return {
        i: wording
        for i, wording in wordings.items()
        if (names[i].endswith(" [Score]") and wording.strip() in names)
        or (wording and names[i - 1] == wording.strip() and wordings.get(i + 1) == wording)
    }


def read(table: Table, plan: Plan) -> Rows:
    """A row for each graded answer. `--` is no mark, and a question that is worth nothing is none."""
    wordings = _score_columns(table)
    student = sheets.position_of(table, "Username", "Email address")
    if student is None:
        student = sheets.column_of_addresses(table, range(min(wordings, default=1) - 1))
    rows, cells = sheets.load_sheet(
        table, plan, wordings, student, sheets.position_of(table, "Timestamp") or 0
    )
    questions: list[Question] = []
    asked = set[str]()  # their columns of answers and feedback are not listed as ignored
    for i, wording in wordings.items():
        texts = cells[i].text_array()
        parts = pc.extract_regex(texts, _SCORE)
        if (unread := ~cells[i].is_among([""]) & parts.is_null().to_numpy(zero_copy_only=False)).any():
            cells[i].refuse(unread, "which is not a score like 1.00 / 2. Use the file as Forms downloads it.")
        mark, most = (part.fill_null("") for part in parts.flatten())
        if (graded := (maxima := scores(most)) > 0).any():
            asked |= {wording, wording.strip()}
            marks = sheets.numbers_only(cells[i].holding(pc.if_else(graded, mark, "")))
            name = numbered_question(plan.quiz, len(questions) + 1, wording)
            questions.append(Question(name, marks, np.where(graded, maxima, np.nan)))
    if wordings and not questions:
        raise DataError("No answer in it has a mark yet.")
    rows.ignored = [name for name in rows.ignored if not {name, name.rpartition(" [")[0]} & asked]
    if times := rows.columns.get("timestamp"):
        rows.columns["timestamp"] = times.holding(pc.replace_substring_regex(times.text(), _NAMED_ZONE, ""))
    return sheets.quiz_rows(table, plan, rows, questions)
