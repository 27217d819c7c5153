"""A table with a row for each question: its concepts, its course, and whatever else describes it."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.concepts import ConceptSets
from goodfast.data.extras import GROUPING, group_numbers
from goodfast.data.fields import MAX_ID_LENGTH
from goodfast.data.schema import ColumnSchema, Schema
from goodfast.errors import ArgumentError, DataError
from goodfast.io.cells import Column
from goodfast.io.columns import find, match, missing_column
from goodfast.io.concepts import read_concepts
from goodfast.io.options import ReadOptions
from goodfast.io.plan import Plan
from goodfast.io.quizzes import QuizQuestions, is_question_label, question_id
from goodfast.io.sources import as_source, explained, open_table
from goodfast.io.tables import Table
from goodfast.io.values import feature

_QUIZ_NAMES = ("quiz", "quiz name", "file", "file name", "test", "assignment", "week")
_NUMBER_NAMES = ("question number", "question no", "number", "no", "q")


@dataclass(frozen=True)
class Questions:
    """A table of questions, sorted by id."""

    ids: pd.Index  # distinct text
    concepts: list[tuple[str, ...]] | None  # each question's, sorted; None if the table has no such column
    numbers: np.ndarray  # float32 [questions, len(number_names)], NaN where a cell is empty
    number_names: tuple[str, ...]  # the groupings come last
    courses: dict[str, str] = field(default_factory=dict)  # by question, for those that have one

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, keep: np.ndarray) -> "Questions":
        """The questions where `keep` is true."""
        concepts = None if self.concepts is None else list(compress(self.concepts, keep))
        courses = {name: self.courses[name] for name in self.ids[keep] if name in self.courses}
        return Questions(self.ids[keep], concepts, self.numbers[keep], self.number_names, courses)


def read_questions(
    source: Any, schema: Schema | None = None, known: Collection[str] = (), **options: Any
) -> Questions:
    """Read a table of questions from a path or a DataFrame.

    The table has a question's id, optionally its concepts and its course, and any further columns. A question
    may have a row for each concept. `schema` is a model's, whose names and concept separator are tried first.
    If its log was made of quizzes, the table may refer to the `known` questions by quiz and by number or
    wording. `options` are `read_log`'s `columns`, `concept_separator`, `decimal`, `encoding` and `sheet`.
    """
    if isinstance(source, Questions):
        return source
    chosen, schema = ReadOptions.of(options), schema or Schema()
    place = as_source(source)
    with explained(place):
        table = open_table(place, Plan(chosen, Schema(schema.columns), encoding=chosen.encoding))
        if chosen.sheet is not None and table.sheet is None:
            raise ArgumentError("sheet has no effect, since this is not a workbook.")
        positions = _positions(table, chosen, schema)
        # A column with no name is the index that pandas writes.
        others = {
            str(i): i
            for i, name in enumerate(table.names)
            if i not in positions.values() and name and not name.startswith("Unnamed: ")
        }
        columns = table.load(positions | others)
        filled = np.any([~column.is_among([""]) for column in columns.values()], axis=0) | (not table.spaced)
        columns = {label: column.take(np.flatnonzero(filled)) for label, column in columns.items()}
        if not filled.any():
            raise DataError("The table has no questions.")
        if (schema.by_quiz or _numbers_a_mark_book(columns, schema, known)) and len(known):
            columns = _by_quiz(columns, list(known))
        question, names = columns["question_id"].ids()
        if (question < 0).any():
            columns["question_id"].refuse(question < 0, "but every question needs an id.")
        ids = pd.Index(names.to_pandas(), dtype=str)

        concepts = None
        if "concept_id" in columns:
            separator = chosen.concept_separator
            if separator is None and schema.column("concept_id").name in (None, columns["concept_id"].name):
                separator = schema.column("concept_id").concept_separator
            concepts = _concepts(columns["concept_id"], separator, question, len(ids), bool(schema.by_quiz))
        courses = {}
        if "course" in columns:
            course, course_names = columns["course"].ids()
            own = _of_each_question(
                columns["course"], np.where(course < 0, np.nan, course), question, len(ids)
            )
            stated = ~np.isnan(own)
            courses = dict(
                zip(ids[stated], course_names.take(own[stated].astype(int)).to_pylist(), strict=True)
            )
        numbers = _numbers([columns[label] for label in others], chosen.decimal, question, len(ids))
        matrix = np.array(list(numbers.values()), np.float32).reshape(len(numbers), len(ids)).T.copy()
        return Questions(ids, concepts, matrix, tuple(numbers), courses)


def _positions(table: Table, options: ReadOptions, schema: Schema) -> dict[str, int]:
    roles = ("question_id", "concept_id")
    names = {role: name for role in roles if (name := schema.column(role).name) and name in table.names}
    if "question_id" not in names and table.has("id") and not table.has("question_id"):
        names["question_id"] = "id"
    if schema.by_quiz and (number := table.first_of(*_NUMBER_NAMES)):
        names["question_id"] = number
    positions = match(table.names, names | (options.columns or {}), roles)
    for label, usual in (
        ("course", ("course_id", "course")),
        ("quiz", _QUIZ_NAMES if schema.by_quiz else ()),
    ):
        if name := table.first_of(*usual):
            positions[label] = find(table.names, name)
    if not positions.keys() & {"question_id", "quiz"}:
        raise missing_column(table.names, ["question_id"])
    return positions


def _numbers_a_mark_book(columns: dict[str, Column], schema: Schema, known: Collection[str]) -> bool:
    """Whether the table says 1 and 2, where the headers of the log's one mark book say Q1 and Q2."""
    if schema.format != "wide" or not all(map(is_question_label, known)):
        return False
    return all(text[:1].isdecimal() for text in columns["question_id"].text().to_pylist())


def _by_quiz(columns: dict[str, Column], known: list[str]) -> dict[str, Column]:
    """The table with a row for each of the `known` questions that a row refers to.

    A row that refers to none is a new question, unless it names a quiz. That quiz may be yet to come, so its
    questions must not be set as practice, and their ids are not known until its file is read.
    """
    first = next(iter(columns.values()))
    # A program that saves numbers among empty cells may write 2 as 2.0.
    quizzes, questions = (
        pc.replace_substring_regex(columns[label].text(), r"^(\d+)\.0$", r"\1").to_pylist()
        if label in columns
        else [""] * len(first)
        for label in ("quiz", "question_id")
    )
    # People write a quiz's name beside its first question only.
    quizzes = pd.Series(quizzes).replace("", None).ffill().fillna("").tolist()
    finder, exact = QuizQuestions(known), set(known)
    found = [
        [question] if question in exact else finder.find(quiz, question) if quiz or question else []
        for quiz, question in zip(quizzes, questions, strict=True)
    ]
    missed = [question_id(q, own) for q, own, ids in zip(quizzes, questions, found, strict=True) if not ids]
    new = ([own] if own and not quiz else [] for quiz, own in zip(quizzes, questions, strict=True))
    found = [ids or other for ids, other in zip(found, new, strict=True)]
    if missed:
        listed = ", ".join(map(repr, missed[:5])) + ", ..." * (len(missed) > 5)
        message = (
            f"{len(missed):,} listed questions are in no quiz: {listed}. Unless they are new, give each "
            "file's name in a column called Quiz, and the number or wording in one called Question."
        )
        if not any(found):
            raise DataError(message)
        logging.getLogger("goodfast").warning(message)
    rows = np.repeat(np.arange(len(found)), list(map(len, found)))
    taken = {label: column.take(rows) for label, column in columns.items()}
    ids = pa.array([name for own in found for name in own], pa.string())
    return taken | {"question_id": first.take(rows).holding(ids, "the question")}


def _concepts(
    column: Column, separator: str | None, question: np.ndarray, count: int, typed: bool
) -> list[tuple[str, ...]]:
    """Each question's concepts. In a list that a teacher `typed`, a topic keeps its first letter case."""
    sets, members = ConceptSets(), [frozenset[str]()] * count
    set_of_row, _ = read_concepts(column, separator, sets)
    spelling: dict[str, str] = {}
    for code, number in zip(question.tolist(), set_of_row.tolist(), strict=True):
        own = sets.sets[number]
        members[code] |= (
            {spelling.setdefault(name.casefold(), name) for name in sorted(own)} if typed else own
        )
    return [tuple(sorted(names)) for names in members]


def _numbers(
    columns: list[Column], decimal: str | None, question: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """Each column of numbers, and then as groupings each column of text or of whole numbers."""
    numbers, groupings = {}, {}
    for column in columns:
        if (pc.max(pc.utf8_length(column.distinct()[1])).as_py() or 0) > MAX_ID_LENGTH:
            continue
        values, found = feature(column, ColumnSchema(decimal=decimal))
        if not found.holds_text and not np.isnan(values).all():
            numbers[column.name] = _of_each_question(column, values, question, count)
        if found.holds_text or (column.name in numbers and not (values % 1 > 0).any()):
            with suppress(DataError):  # a column that cannot serve as a grouping is only left out
                groupings[GROUPING + column.name] = _of_each_question(
                    column, _groups(column, values), question, count
                )
    return numbers | groupings


def _groups(column: Column, values: Any) -> np.ndarray:
    """Each row's group as a number, or NaN. The cells 7 and 7.0 are one group."""
    codes, names = column.ids()
    texts = names.to_pylist()
    if isinstance(values, np.ndarray):
        texts, codes = [text.removesuffix(".0") for text in texts], np.where(np.isnan(values), -1, codes)
    return np.append(group_numbers(texts), np.float32(np.nan))[codes]


def _of_each_question(column: Column, values: np.ndarray, question: np.ndarray, count: int) -> np.ndarray:
    """Each question's one value, or NaN."""
    own, stated = np.full(count, np.nan, values.dtype), ~np.isnan(values)
    own[question[stated]] = values[stated]
    if (differs := stated & (own[question] != values)).any():
        column.refuse(differs, "but another row gives that question a different number.")
    return own
