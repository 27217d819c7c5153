"""Riiid's train.csv, with the tags of questions.csv if that file is beside it."""

import pyarrow as pa
import pyarrow.compute as pc

from goodfast.io.columns import find, key
from goodfast.io.delimited import delimited_table
from goodfast.io.options import ReadOptions
from goodfast.io.rows import Rows, published_rows
from goodfast.io.tables import Hints, Table

COLUMNS = {
    "user_id": "user_id",
    "question_id": "content_id",
    "correct": "answered_correctly",
    "timestamp": "timestamp",  # milliseconds since the student's first event
    "bundle_id": "task_container_id",
}
NAMES = (*COLUMNS.values(), "content_type_id")
QUESTIONS = "questions.csv"


def recognises(table: Table) -> bool:
    """Whether the table has Riiid's columns."""
    return table.has("user_id", "content_id", "content_type_id", "answered_correctly")


def read(table: Table, options: ReadOptions) -> Rows:
    """Every row, with the lectures marked to be skipped."""
    kind = {"kind": find(table.names, "content_type_id")}
    rows = published_rows(table, options, COLUMNS, kind, time_unit="ms")
    rows.skip["were lectures"] = rows.columns.pop("kind").is_among(("1", "1.0", "true"))
    if "concept_id" in rows.columns or "concept_id" in (options.columns or {}):
        return rows
    if table.path is None or not (path := table.path.with_name(QUESTIONS)).is_file():
        rows.notes.append(f"No concepts were read, as {QUESTIONS} is not beside the log.")
        return rows
    names = ("question_id", "tags")
    listed = delimited_table(path, Hints(set(map(key, names)), set(), options.encoding))
    question, tags = (pa.chunked_array([c.text()]).combine_chunks() for c in listed.load_named(*names))
    codes, asked = rows.columns["question_id"].distinct()
    tags = pc.replace_substring(tags, " ", ";").take(pc.index_in(asked, question))
    rows.columns["concept_id"] = rows.columns["question_id"].holding(
        pa.DictionaryArray.from_arrays(codes, tags.fill_null("")), f"tags in {QUESTIONS}"
    )
    return rows
