"""Several files as one log."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.copied_students import FEWEST_OF_EACH_MARK
from goodfast.data.parsed import ParsedRows
from goodfast.data.schema import Schema
from goodfast.errors import DataError
from goodfast.io.cells import Column, numbered
from goodfast.io.options import flag
from goodfast.io.parse import Parsed

_LISTED = 10  # how many files a note names


def join(files: Mapping[str, Parsed], stated: Schema, student_names: Mapping[str, str]) -> Parsed:
    """The answers of `files`, by name, one after another. `stated` is what the user said of them all."""
    parts = list(files.values())
    if len(parts) == 1:
        return parts[0]
    _refuse_misfits(files, stated)
    _refuse_copies(files)
    student, students = _joined_ids([(part.answers.student, part.students) for part in parts])
    named = [(part.answers.question, part.questions) for part in parts if part.answers.question is not None]
    question, questions = _joined_ids(named) if named else (None, parts[0].questions)
    sizes = [len(part.answers) for part in parts]
    values: dict[str, Any] = {
        name: _joined_values([getattr(part.answers, name) for part in parts], sizes)
        for name in ("concept_set", "correct", "credit", "timestamp", "elapsed_ms", "order")
    }
    is_answer = [np.ones(len(p.answers), bool) if p.is_answer is None else p.is_answer for p in parts]
    skipped_rows = [part.skipped_rows for part in parts if part.skipped_rows is not None]
    notes = [f"The log is {len(parts):,} files: {_listed(list(files))}.", *_absences(files, student_names)]
    return Parsed(
        ParsedRows(student, question, **values),
        students,
        questions,
        _joined_schema([part.schema for part in parts], stated),
        _joined_columns([part.ids for part in parts], sizes),
        _joined_columns([part.features for part in parts], sizes),
        np.concatenate(is_answer) if skipped_rows else None,
        dict(sum((Counter(part.skipped) for part in parts), Counter())),
        pd.concat(skipped_rows, ignore_index=True) if skipped_rows else None,
        list(dict.fromkeys(name for part in parts for name in part.ignored)),
        list(dict.fromkeys([*notes, *(note for part in parts for note in part.notes)])),
    )


def _refuse_misfits(files: Mapping[str, Parsed], stated: Schema) -> None:
    has_questions = {part.answers.question is not None: name for name, part in files.items()}
    if len(has_questions) > 1:
        raise DataError(
            f"{has_questions[True]!r} names its questions, but {has_questions[False]!r} does not."
        )
    for name, part in files.items():
        if part.schema.column("user_id").name is None and stated.column("user_id").name != "":
            raise DataError(
                f"No column of {name!r} names a student. Add one, or if all the files are one learner's, "
                f"use {flag('columns', 'user_id=')}."
            )


def _refuse_copies(files: Mapping[str, Parsed]) -> None:
    prints = {name: _fingerprint(part) for name, part in files.items() if part.schema.by_quiz}
    for (name, own), (other, theirs) in combinations(prints.items(), 2):
        alike = files[name].schema.format == files[other].schema.format
        if alike and own and theirs and (own <= theirs or theirs <= own):
            raise DataError(
                f"{name!r} and {other!r} hold the same students' answers, so they are one quiz that was "
                "saved or downloaded twice. Remove the older file."
            )


def _fingerprint(quiz: Parsed) -> set[tuple[Any, ...]]:
    """What a later copy of a quiz would hold too. It is empty if another quiz might hold it by chance.

    That is when each student handed it in, which regrading leaves alone, or else their marks.
    """
    rows = quiz.answers
    students = quiz.students.take(rows.student).to_pylist()
    if rows.timestamp is not None and "bundle_id" in quiz.ids and len(np.unique(rows.timestamp)) > 1:
        return set(zip(students, rows.timestamp.tolist(), strict=True))
    if min(np.count_nonzero(rows.correct == mark) for mark in (0, 1)) < FEWEST_OF_EACH_MARK:
        return set()
    labels = [name.partition(": ")[2] for name in quiz.questions.take(rows.question).to_pylist()]
    return set(zip(students, labels, rows.correct.tolist(), strict=True))


def _joined_ids(parts: Sequence[tuple[np.ndarray, pa.Array]]) -> tuple[np.ndarray, pa.Array]:
    names = pa.concat_arrays([own for _, own in parts]).unique().sort()
    return np.concatenate([pc.index_in(own, names).to_numpy()[codes] for codes, own in parts]), names


def _joined_values(parts: Sequence[np.ndarray | None], sizes: Sequence[int]) -> np.ndarray | None:
    kind = next((part.dtype for part in parts if part is not None), None)
    filled = (
        np.full(n, np.nan, kind) if part is None else part for part, n in zip(parts, sizes, strict=True)
    )
    return None if kind is None else np.concatenate(list(filled))


def _joined_columns(parts: Sequence[Mapping[str, Column]], sizes: Sequence[int]) -> dict[str, Column]:
    def text(column: Column | None, size: int) -> pa.Array:
        return pa.nulls(size, pa.string()) if column is None else column.text_array()

    names = {label: column.name for part in parts for label, column in part.items()}
    return {
        label: Column(
            pa.chunked_array([text(part.get(label), n) for part, n in zip(parts, sizes, strict=True)]),
            name,
            numbered("the files' combined answer"),
        )
        for label, name in names.items()
    }


def _joined_schema(schemas: Sequence[Schema], stated: Schema) -> Schema:
    """What the files agree on. Where they differ, a later log is read by what the user said."""
    columns = {}
    for role in dict.fromkeys(role for schema in schemas for role in schema.columns):
        found = {schema.columns[role] for schema in schemas if role in schema.columns}
        columns[role] = found.pop() if len(found) == 1 else stated.column(role)
    source: dict[str, Any] = {
        name: next(
            (value for schema in schemas if (value := getattr(schema, name)) not in (None, "utf-8")), None
        )
        for name in ("encoding", "lines", "key_row", "by_quiz")
    }
    formats, first = {schema.format for schema in schemas}, schemas[0]
    if len(formats) > 1:  # every format is recognised again, except a mark book that needed options
        had_options = stated.format == "wide" or stated.key_row or stated.column("question_id").name
        first = replace(stated, format="wide" if "wide" in formats and had_options else "mixed", merge=None)
    return replace(first, columns=columns, **source)


def _absences(files: Mapping[str, Parsed], student_names: Mapping[str, str]) -> list[str]:
    """A note on the students who are in only some of the quizzes. A misspelt name shows here."""
    quizzes = {name: part for name, part in files.items() if part.schema.by_quiz}
    found = defaultdict[str, list[str]](list)
    for name, part in quizzes.items():
        for student in part.students.take(np.unique(part.answers.student)).to_pylist():
            found[student_names.get(student, student)].append(name)

    def described(student: str) -> str:
        own = found[student]
        if 2 * len(own) < len(quizzes):
            return f"{student} (only in {_listed(own)})"
        return f"{student} (not in {_listed([name for name in quizzes if name not in own])})"

    some = sorted((s for s in found if len(found[s]) < len(quizzes)), key=lambda s: (len(found[s]), s))
    if not some:
        return []
    listed = "; ".join(map(described, some[: 4 * _LISTED])) + "; ..." * (len(some) > 4 * _LISTED)
    return [
        f"{len(some):,} of {len(found):,} students are in only some of the files: {listed}. If two of them "
        "are one student, add a class list to the folder, with the columns Name, Email and Nickname."
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
