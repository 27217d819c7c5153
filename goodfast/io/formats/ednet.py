"""EdNet KT1: a file for each student, and a questions.csv with the right answers and the tags."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from goodfast.data.schema import ColumnSchema
from goodfast.errors import DataError
from goodfast.io.cells import Column, mask, numbered
from goodfast.io.columns import find
from goodfast.io.delimited import delimited_table
from goodfast.io.files import open_text
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows
from goodfast.progress import tracked

COLUMNS = {
    "question_id": "question_id",
    "correct": "user_answer",
    "timestamp": "timestamp",
    "elapsed_ms": "elapsed_time",
    "bundle_id": "solving_id",  # the questions of a bundle are submitted together
}
_SETTINGS = {
    "concept_id": ColumnSchema(concept_separator=";"),
    "timestamp": ColumnSchema(time_unit="ms"),
    "elapsed_ms": ColumnSchema(elapsed_unit="ms"),
}
_KEY_COLUMNS = ("question_id", "correct_answer", "tags")
_STUDENT_FILE = re.compile(r"u\d+\.csv")
_FILES_AT_ONCE = 2000
_CODED = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"timestamp": pa.float64(), "elapsed_ms": pa.float32(), "bundle_id": pa.int32()}


def _student_files(path: Path) -> Iterator[Path]:
    """`path` is the release's folder, its KT1 folder, or one student's file."""
    folder = path / "KT1" if (path / "KT1").is_dir() else path
    folder, names = (folder, os.listdir(folder)) if folder.is_dir() else (path.parent, [path.name])  # noqa: PTH208
    return (folder / name for name in sorted(names) if _STUDENT_FILE.fullmatch(name))


def recognises(path: Path) -> bool:
    """Whether `path` is one of EdNet's student files, or a folder that holds them."""
    if (first := next(_student_files(path), None)) is None:
        return False
    with open_text(first, "utf-8", "replace") as file:
        return "user_answer" in file.read(1000)


def read(path: Path, plan: Plan) -> Rows:
    """The rows of every student's file, marked against questions.csv."""
    files = list(_student_files(path))
    if not files:
        raise DataError("No student files, named like u1.csv, were found.")
    questions, right, tags = _answer_key(files[0].resolve().parent, plan)
    starts = range(0, len(files), _FILES_AT_ONCE)
    batches = (files[start : start + _FILES_AT_ONCE] for start in tracked(starts, "Reading", len(starts)))
    table = pa.concat_tables(part for batch in batches for part in _parse(batch, plan.encoding))
    locate = numbered("the students' combined row")
    columns = {
        role: Column(table[role], COLUMNS.get(role, "file name"), locate) for role in table.column_names
    }

    codes, asked = columns["question_id"].distinct()
    entry = pc.index_in(asked, questions).take(codes)
    marks = pc.equal(columns["correct"].without("").values, right.take(entry))
    columns["correct"] = columns["correct"].holding(marks, "user_answer against correct_answer")
    tags = tags.dictionary_encode().take(entry)
    columns["concept_id"] = Column(tags, "tags in questions.csv", locate)
    skip = {"had a question that questions.csv does not list": mask(entry.is_null())}
    return Rows(columns, _SETTINGS, skip=skip)


def _answer_key(folder: Path, plan: Plan) -> list[pa.Array]:
    """Each question's id, right answer and tags."""
    places = (
        base / sub / "questions.csv" for base in (folder, *folder.parents[:2]) for sub in ("contents", "")
    )
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise DataError("EdNet's right answers are in contents/questions.csv. Put that folder beside KT1.")
    table = delimited_table(found, Plan(encoding=plan.encoding))
    question, right, tags = table.load_named(*_KEY_COLUMNS)
    return [column.text_array() for column in (question, right, tags.without("-1"))]


def _parse(files: list[Path], encoding: str) -> Iterator[pa.Table]:
    """Many files as one text, with the student put before each line: most files hold only a few rows."""
    texts = []
    for file in files:
        if lines := file.read_text(encoding).split():  # no cell has spaces in it
            texts.append((lines[0], file.stem, lines[1:]))
    for header, group in groupby(texts, key=lambda text: text[0]):
        names = header.split(",")
        place = {role: str(find(names, name)) for role, name in COLUMNS.items()} | {"user_id": "student"}
        text = "".join(
            f"{student}," + f"\n{student},".join(lines) + "\n" for _, student, lines in group if lines
        )
        # Codes and numbers take a fraction of the memory of text.
        types = {column: _TYPES.get(role, _CODED) for role, column in place.items()}
        table = arrow_csv.read_csv(
            pa.BufferReader((text or "\n").encode()),
            arrow_csv.ReadOptions(column_names=["student", *map(str, range(len(names)))]),
            convert_options=arrow_csv.ConvertOptions(include_columns=list(types), column_types=types),
        )
        yield table.rename_columns(list(place))
