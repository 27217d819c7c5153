"""Riiid's train.csv, with the tags of questions.csv if that file is beside it."""

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.schema import ColumnSchema
from goodfast.io.columns import find
from goodfast.io.delimited import delimited_table
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows, named, names_in, published_rows
from goodfast.io.tables import Table

COLUMNS = named(
    user_id="user_id", question_id="content_id", correct="answered_correctly", bundle_id="task_container_id"
) | {"timestamp": ColumnSchema("timestamp", time_unit="ms")}  # since the student's first event
NAMES = (*names_in(COLUMNS), "content_type_id")
QUESTIONS = "questions.csv"


def recognises(table: Table) -> bool:
    """Whether the table has Riiid's columns."""
    return table.has("user_id", "content_id", "content_type_id", "answered_correctly")


def read(table: Table, plan: Plan) -> Rows:
    """Every row, with the lectures marked to be skipped."""
    rows = published_rows(table, plan, COLUMNS, {"kind": find(table.names, "content_type_id")})
    rows.skip["were lectures"] = rows.columns.pop("kind").is_among(("1", "1.0", "true"))
    if "concept_id" in rows.columns or "concept_id" in plan.names(table.keys):
        return rows
    if table.path is None or not (path := table.path.with_name(QUESTIONS)).is_file():
        rows.notes.append(f"No concepts were read, as {QUESTIONS} is not beside the log.")
        return rows
    listed = delimited_table(path, Plan(encoding=plan.encoding)).load_named("question_id", "tags")
    question, tags = (column.text_array() for column in listed)
    codes, asked = rows.columns["question_id"].distinct()
    tags = pc.replace_substring(tags, " ", ";").take(pc.index_in(asked, question))
    rows.columns["concept_id"] = rows.columns["question_id"].holding(
        pa.DictionaryArray.from_arrays(codes, tags.fill_null("")), f"tags in {QUESTIONS}"
    )
    return rows
