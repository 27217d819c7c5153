"""Moves answers between a log and the store."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goodfast.data.events import Event, merges_copies
from goodfast.data.fields import MAX_CONCEPTS
from goodfast.data.log import UNANSWERED, Log
from goodfast.data.log_events import events_of
from goodfast.data.order import in_order
from goodfast.errors import DataError, OutputError, StoreError
from goodfast.fitted import Fitted
from goodfast.io.formats import export
from goodfast.io.read import read_log
from goodfast.io.write import check_output, write_blocks
from goodfast.progress import progress_bar
from goodfast.serve.messages.fields import checked_id
from goodfast.serve.store import answers, questions, students
from goodfast.serve.store.answers import Receipt, StoredAnswer, Submission
from goodfast.serve.store.database import Store, Transaction
from goodfast.serve.store.students import StoredStudent
from goodfast.teaching.catalogue import Listing

ANSWERS_AT_ONCE = 50_000


def read_for_import(source: Any, read: Callable[..., Log] = read_log, **reading: Any) -> Log:
    """Read a log with all that a store keeps of it. `read` may be a tracer's own way of reading."""
    log = read(source, keep_ids=True, **reading)
    if log.format == "export" and log.ignored_columns:  # moving a store must not lose its further columns
        log = read(source, keep_ids=True, **reading | {"features": (*log.extra, *log.ignored_columns)})
    return log


def import_log(store: Store, log: Log, append: bool = False) -> Receipt:
    """Add a log's answers to the store in one commit.

    Args:
        store: where they go.
        log: from `read_for_import`. Its unanswered rows are left out, except an export's voided answers.
        append: take answers with no record id as new, even for students who are in the store already.
    """
    is_export = log.format == "export"
    log = log if is_export else log.select(log.answered)
    for user_id in log.students:
        try:
            checked_id(user_id)
        except ValueError as error:
            raise DataError(
                f"No request could name one of the log's students by their id: {error}."
            ) from None
    receipts, listed = list[Receipt](), dict[str, Listing]()
    with store.writing() as transaction, progress_bar("Importing", len(log)) as advance:
        for part in _in_parts(np.diff(log.offsets)):
            first, stop = log.offsets[part.start], log.offsets[part.stop]
            events = events_of(log.select(np.arange(first, stop)))
            edges = pairwise((log.offsets[part.start : part.stop + 1] - first).tolist())
            submissions = [
                _submission(user_id, events[start:end], log, listed)
                for user_id, (start, end) in zip(log.students[part], edges, strict=True)
            ]
            unnamed = (s.user_id for s in submissions if any(event.record_id is None for event in s.events))
            if not append and students.find(transaction, unnamed):
                raise DataError(
                    "Some of the log's students are in the store already, and without a record_id there is "
                    "no telling whether the log repeats their answers. Nothing was imported. If the log "
                    "holds only further answers, pass --append."
                )
            receipts.append(Receipt.total(answers.append(transaction, submissions)))
            advance(len(events))
        known = questions.find(transaction, listed)
        questions.copy(transaction, {name: listing for name, listing in listed.items() if name not in known})
    return Receipt.total(receipts)


def _submission(user_id: str, events: list[Event], log: Log, listed: dict[str, Listing]) -> Submission:
    """One student's answers as a store keeps them. Concepts that came from a catalogue go to `listed`."""
    if export.STORE in log.extra:
        as_stored = [_as_it_was_stored(event, listed) for event in events]
        return Submission(user_id, [event for event, _ in as_stored], [hashed for _, hashed in as_stored])
    if log.format != "export" and not merges_copies(log.schema):
        return Submission(user_id, events)
    # Reading has settled that the log's rows are separate answers, so only the first of equal ones is hashed.
    first_with = dict[str | None, int]()
    hashes = map(answers.copy_hash, events)
    return Submission(
        user_id, events, [h if first_with.setdefault(h, i) == i else None for i, h in enumerate(hashes)]
    )


def _as_it_was_stored(event: Event, listed: dict[str, Listing]) -> tuple[Event, str | None]:
    """An exported answer, and its hash, from the two columns of JSON that were read as its features."""
    cells = event.features or {}
    features, kept = (export.parsed_object(cells.get(name)) for name in (export.FEATURES, export.STORE))
    if kept.get("listed"):
        listed[event.question], event = Listing(event.concepts), event._replace(concepts=())
    return event._replace(features=features or None), str(kept.get("hash", "")) or None


def export_log(store: Store, path: str | os.PathLike) -> int:
    """Write the store's answers, as they are at one moment, as a log. Returns how many there are."""
    if store.file is not None:
        check_output(path, [f"{store.file}{suffix}" for suffix in ("", "-wal", "-shm")])
    as_text, written = Path(path).suffix.lower() not in (".parquet", ".pq"), 0

    def counted(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        nonlocal written
        for table in tables:
            written += len(table)
            yield _for_text_file(table) if as_text else table

    with store.reading() as transaction:
        if not (everyone := students.everyone(transaction)):
            raise StoreError(f"The store {store.name} holds no answers, so there is no log to write.")
        at_most = sum(student.revision for student in everyone.values())
        write_blocks(counted(_tables(transaction, everyone)), at_most, path, ())
    store.clear_write_ahead_log()  # while the export read, nobody who was erased could be cleared from it
    return written


def stored_log(transaction: Transaction, chosen: Mapping[str, StoredStudent], fitted: Fitted) -> Log | None:
    """These students' answers as the model would read them from an export, or None if they have none."""
    if not chosen:
        return None
    table = pa.concat_tables(_tables(transaction, chosen))
    if table["correct"].null_count == len(table):
        return None
    log = read_log(table, schema=fitted.schema)
    return replace(log, timestamps_mark_start=fitted.timestamps_mark_start)


def _in_parts(counts: np.ndarray) -> Iterator[slice]:
    """Runs of students who together have about `ANSWERS_AT_ONCE` answers, given how many each has."""
    part = (np.cumsum(counts) - counts) // ANSWERS_AT_ONCE
    edges = [*np.flatnonzero(np.diff(part, prepend=-1)).tolist(), len(counts)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def _tables(transaction: Transaction, chosen: Mapping[str, StoredStudent]) -> Iterator[pa.Table]:
    """The students' histories in an export's layout, a few students at a time."""
    pairs, listings, rows = sorted(chosen.items()), questions.every_listing(transaction), 0
    for part in _in_parts(np.array([student.revision for _, student in pairs], np.int64)):
        found = answers.after(transaction, {student.number: 0 for _, student in pairs[part]})
        user_ids = [user_id for user_id, student in pairs[part] for _ in found[student.number]]
        ordered = [answer for _, student in pairs[part] for answer in _in_order(found[student.number])]
        yield _as_table(user_ids, ordered, listings, rows)
        rows += len(ordered)


def _in_order(arrived: list[StoredAnswer]) -> list[StoredAnswer]:
    answer_of = {id(answer.event): answer for answer in arrived}
    return [answer_of[id(event)] for event in in_order([answer.event for answer in arrived])]


def _as_table(
    user_ids: list[str], stored: Sequence[StoredAnswer], listings: Mapping[str, Listing], first_row: int
) -> pa.Table:
    """A row for each answer. One that names no concepts gets its question's from the catalogue."""
    events, unlisted = [answer.event for answer in stored], Listing()
    # An earlier release stored more concepts than a log may have. That must not stop every reading.
    concepts = [
        event.concepts[:MAX_CONCEPTS] or listings.get(event.question, unlisted).concepts for event in events
    ]

    def column(field: str, kind: pa.DataType) -> pa.Array:
        return pa.array(list(map(attrgetter(field), events)), kind, from_pandas=True)  # NaN becomes null

    def for_a_store(answer: StoredAnswer, given: tuple[str, ...]) -> str | None:
        kept = {"hash": answer.copy_hash, "listed": bool(given) and not answer.event.concepts}
        return (
            json.dumps({name: value for name, value in kept.items() if value}) if any(kept.values()) else None
        )

    marks = column("correct", pa.int8())
    microseconds = pc.round(pc.multiply(column("timestamp", pa.float64()), 1000)).cast(pa.int64())
    return pa.table(
        {
            "user_id": pa.array(user_ids, pa.string()),
            "question_id": column("question", pa.string()),
            "concept_id": pa.array(concepts, pa.list_(pa.string())),
            "correct": pc.if_else(pc.equal(marks, UNANSWERED), None, marks),
            "credit": column("credit", pa.float64()),
            "timestamp": microseconds.cast(pa.timestamp("us", "UTC")),
            "elapsed_ms": column("elapsed_ms", pa.float64()),
            "record_id": column("record_id", pa.string()),
            "bundle_id": column("bundle_id", pa.string()),
            export.ORDER: np.arange(first_row, first_row + len(events)),
            export.FEATURES: pa.array(
                [event.features and json.dumps(event.features) for event in events], pa.string()
            ),
            export.STORE: pa.array(list(map(for_a_store, stored, concepts)), pa.string()),
        }
    )


def _for_text_file(table: pa.Table) -> pa.Table:
    concepts = table["concept_id"]
    if pc.any(pc.match_substring(pc.list_flatten(concepts), ";")).as_py():
        raise OutputError("A concept's name holds ';', which a text file would split. Export to .parquet.")
    table = table.set_column(
        table.column_names.index("concept_id"), "concept_id", pc.binary_join(concepts, ";")
    )
    return export.with_apostrophes_doubled(table)
