"""Moves answers between a log and the store."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.events import events_of, in_order, keeping_their_order
from goodfast.data.log import Log
from goodfast.errors import DataError, OutputError, StoreError
from goodfast.io.cells import id_text
from goodfast.io.write import check_output, write_table
from goodfast.progress import progress_bar
from goodfast.serve.messages import checked_id
from goodfast.serve.store import Store, Submission

ANSWERS_AT_ONCE = 50_000


def import_log(store: Store, log: Log, append: bool = False) -> tuple[int, int]:
    """Add a log's answers to the store in one commit.

    Args:
        store: where they go.
        log: read with `keep_ids=True`. Its unanswered rows are left out.
        append: take answers with no record id as new, even for students who are in the store already.

    Returns:
        How many answers were stored, and how many were left out as repeats of a record id.
    """
    log = log.select(log.answered)
    for user_id in log.students:
        try:
            checked_id(user_id)
        except ValueError as error:
            raise DataError(f"No request could name the student {user_id[:60]!r}: {error}.") from None
    stored = 0
    with store.writing() as transaction, progress_bar("Importing", len(log)) as advance:
        for students in _in_parts(np.diff(log.offsets)):
            first, stop = log.offsets[students.start], log.offsets[students.stop]
            events = events_of(log.select(np.arange(first, stop)))
            edges = pairwise((log.offsets[students.start : students.stop + 1] - first).tolist())
            histories = [events[start:end] for start, end in edges]
            if log.record_id is not None:
                histories = list(map(keeping_their_order, histories))
            submissions = list(map(Submission, log.students[students], histories))
            unnamed = (s.user_id for s in submissions if any(event.record_id is None for event in s.events))
            if not append and (known := transaction.students(unnamed)):
                raise DataError(
                    f"The student {min(known)!r} is in the store already, and without a record_id there is "
                    "no telling whether the log repeats those answers. Nothing was imported. If the log "
                    "holds only further answers, pass --append."
                )
            stored += sum(transaction.append(submissions))
            advance(len(events))
    return stored, len(log) - stored


def export_log(store: Store, path: str | os.PathLike) -> int:
    """Write the store's answers, as they are at one moment, as a log. Returns how many there are."""
    if store.database.file is not None:
        check_output(path, [f"{store.database.file}{suffix}" for suffix in ("", "-wal", "-shm")])
    parts = []
    with store.reading() as transaction:
        students = transaction.every_student()
        revisions = np.array([student.revision for _, student in students], np.int64)
        with progress_bar("Exporting", int(revisions.sum())) as advance:
            for part in _in_parts(revisions):
                found = transaction.answers_after({student.number: 0 for _, student in students[part]})
                histories = [Submission(user_id, in_order(found[s.number])) for user_id, s in students[part]]
                parts.append(_as_table(histories))
                advance(int(revisions[part].sum()))
    if not parts:
        raise StoreError(f"The store {store.database.name} holds no answers, so there is no log to write.")
    table = _joined(parts)
    if Path(path).suffix.lower() not in (".parquet", ".pq"):
        table = _with_concepts_as_text(table)
    write_table(table, path)
    return len(table)


def _in_parts(answers: np.ndarray) -> Iterator[slice]:
    """Runs of students who together have about `ANSWERS_AT_ONCE` answers, given how many each has."""
    part = (np.cumsum(answers) - answers) // ANSWERS_AT_ONCE
    edges = [*np.flatnonzero(np.diff(part, prepend=-1)).tolist(), len(answers)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def _as_table(histories: Sequence[Submission]) -> pa.Table:
    """A row for each answer, with a column for each feature that any of them has."""
    user_ids = [history.user_id for history in histories for _ in history.events]
    events = [event for history in histories for event in history.events]

    def column(field: str, kind: pa.DataType) -> pa.Array:
        return pa.array(list(map(attrgetter(field), events)), kind, from_pandas=True)  # NaN becomes null

    microseconds = pc.round(pc.multiply(column("timestamp", pa.float64()), 1000)).cast(pa.int64())
    columns = {
        "user_id": pa.array(user_ids, pa.string()),
        "question_id": column("question", pa.string()),
        "concept_id": column("concepts", pa.list_(pa.string())),
        "correct": column("correct", pa.int8()),
        "timestamp": microseconds.cast(pa.timestamp("us", "UTC")),
        "elapsed_ms": column("elapsed_ms", pa.float64()),
        "record_id": column("record_id", pa.string()),
        "bundle_id": column("bundle_id", pa.string()),
    }
    features = [event.features or {} for event in events]
    for name in sorted(set().union(*features)):
        values = [given.get(name) for given in features]
        if any(isinstance(value, str) for value in values):
            values = [None if value is None else id_text(value) for value in values]
        columns[name] = pa.array(values)
    return pa.table(columns)


def _joined(parts: list[pa.Table]) -> pa.Table:
    """The parts as one log. A feature that is text for any answer is text for all."""
    text = {field.name for part in parts for field in part.schema if field.type == pa.string()}
    parts = [
        part.cast(pa.schema(f.with_type(pa.string()) if f.name in text else f for f in part.schema))
        for part in parts
    ]
    table = pa.concat_tables(parts, promote_options="permissive")
    # This column tells the readers that the rows are distinct answers, in order and in the standard units.
    return table.append_column("goodfast_order", pa.array(np.arange(len(table))))


def _with_concepts_as_text(table: pa.Table) -> pa.Table:
    concepts = table["concept_id"]
    if pc.any(pc.match_substring(pc.list_flatten(concepts), ";")).as_py():
        raise OutputError("A concept's name holds ';', which a text file would split. Export to .parquet.")
    return table.set_column(
        table.column_names.index("concept_id"), "concept_id", pc.binary_join(concepts, ";")
    )
