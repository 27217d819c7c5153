"""Students' answers in a database: adding, reading and erasing them."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import sqlalchemy as sql

from goodfast.data.events import Event, copy_key
from goodfast.serve import tables
from goodfast.serve.database import Database

_ANSWER_COLUMNS = ", ".join(f"a.{column.name}" for column in tables.answers.columns)


class Submission(NamedTuple):
    """Answers of one student, in the order in which they arrived."""

    user_id: str
    events: Sequence[Event]
    merge_copies: bool = False  # whether an answer's `copy_key` stands in for a missing record id


class StoredStudent(NamedTuple):
    """A student's row: the number that stands for them, and how far their answers have been counted."""

    number: int
    revision: int


class SavedState(NamedTuple):
    """A student's serialised state, which includes their answers up to `revision`."""

    revision: int
    state: bytes
    progress: str | None = None


class Store:
    """The students' database. Every method raises `StoreError` if the database cannot be used.

    Each statement serves many students at once. They are passed as one JSON object, so that a statement's
    text never changes and is compiled only once.

    Args:
        address: the path of a SQLite file, or a `postgresql://` URL.
        create: whether to make an empty store if there is none.
    """

    def __init__(self, address: str, *, create: bool = True) -> None:
        self.database = Database(address, create)
        dialect = self.database.engine.dialect
        # Rows go to the driver as tuples, which takes half the time of a dictionary for each.
        insert = tables.answers.insert().compile(dialect=dialect)
        self._insert_answer = f"{insert} ON CONFLICT DO NOTHING"

    @contextmanager
    def reading(self) -> Iterator["Transaction"]:
        """Yield a view of the store at one moment."""
        with self.database.transaction(writing=False) as connection:
            yield Transaction(self, connection)

    @contextmanager
    def writing(self) -> Iterator["Transaction"]:
        """Yield a transaction. Its changes are on disk when the block ends, or are undone if it raises."""
        with self.database.transaction(writing=True) as connection:
            yield Transaction(self, connection)

    def append(self, submissions: Sequence[Submission]) -> list[int]:
        """Store the submissions in one commit. Returns how many of each one's answers were new."""
        with self.writing() as transaction:
            return transaction.append(submissions)

    def answers_of(self, user_id: str) -> list[Event] | None:
        """A student's answers in the order of their arrival, or None if the student is unknown."""
        with self.reading() as transaction:
            student = transaction.students([user_id]).get(user_id)
            return student and transaction.answers_after({student.number: 0})[student.number]

    def erase(self, user_id: str) -> bool:
        """Delete all that is stored about a student. Returns whether there was such a student."""
        with self.database.transaction(writing=True) as connection:
            # The student's row goes first: deleting it waits for anyone who is adding to their answers.
            gone = tables.students.delete().where(tables.students.c.user_id == user_id)
            number = connection.scalar(gone.returning(tables.students.c.number))
            if number is None:
                return False
            for table in (tables.answers, tables.states):
                connection.execute(table.delete().where(table.c.student == number))
        self.database.clear_write_ahead_log()
        return True

    def ping(self) -> None:
        """Read from the database, only to see that it answers."""
        with self.database.transaction(writing=False) as connection:
            connection.execute(tables.schema.select()).all()

    def close(self) -> None:
        """Close the connections to the database."""
        self.database.close()


class Transaction:
    """The statements that the store runs. Made by `Store.reading` and `Store.writing`."""

    def __init__(self, store: Store, connection: sql.Connection) -> None:
        self._store, self._connection = store, connection

    def students(self, user_ids: Iterable[str]) -> dict[str, StoredStudent]:
        """The rows of those of these students who are in the store, by their ids."""
        rows = self._for_each(
            dict.fromkeys(user_ids, 0),
            "SELECT s.user_id, s.number, s.revision FROM {pairs} AS given "
            "CROSS JOIN goodfast_students AS s WHERE s.user_id = given.key",
        )
        return {user_id: StoredStudent(number, revision) for user_id, number, revision in rows}

    def every_student(self) -> list[tuple[str, StoredStudent]]:
        """The id and row of every student."""
        rows = self._connection.execute(tables.students.select().order_by(tables.students.c.number))
        return [(user_id, StoredStudent(number, revision)) for number, user_id, revision in rows]

    def answers_after(self, revisions: Mapping[int, int]) -> dict[int, list[Event]]:
        """For each student's number, the answers that arrived after the given revision, as they arrived."""
        rows = self._for_each(
            revisions,
            f"SELECT {_ANSWER_COLUMNS} FROM {{pairs}} AS given CROSS JOIN goodfast_answers AS a "
            "WHERE a.student = CAST(given.key AS bigint) AND a.arrival > CAST(given.value AS bigint)",
        )
        found: dict[int, list[Event]] = {number: [] for number in revisions}
        rows.sort()
        for number, _, question, concepts, correct, timestamp, elapsed, record, bundle, features in rows:
            found[number].append(
                Event(
                    question,
                    _concepts_from_text(concepts) if concepts else (),
                    correct,
                    math.nan if timestamp is None else timestamp,
                    math.nan if elapsed is None else elapsed,
                    None if record is None or record.startswith(tables.HASH_PREFIX) else record,
                    bundle,
                    features and json.loads(features),
                )
            )
        return found

    def states(self, numbers: Iterable[int], model: str) -> dict[int, SavedState]:
        """The states that the model with this fingerprint has saved for any of these students."""
        rows = self._for_each(
            dict.fromkeys(numbers, model),
            "SELECT s.student, s.revision, s.state, s.progress "
            "FROM {pairs} AS given CROSS JOIN goodfast_states AS s "
            "WHERE s.student = CAST(given.key AS bigint) AND s.model = given.value",
        )
        return {number: SavedState(*saved) for number, *saved in rows}

    def unsaved_answers(self, model: str, after: int, limit: int) -> list[tuple[int, str, int]]:
        """For the next `limit` students after the number `after`: that number, their id, and at most how
        many of their answers no saved state of the model with this fingerprint includes.
        """
        students, states = tables.students, tables.states
        saved = students.outerjoin(
            states, (states.c.student == students.c.number) & (states.c.model == model)
        )
        unsaved = students.c.revision - sql.func.coalesce(states.c.revision, 0)
        query = sql.select(students.c.number, students.c.user_id, unsaved).select_from(saved)
        query = query.where(students.c.number > after).order_by(students.c.number).limit(limit)
        return list(map(tuple, self._connection.execute(query)))  # type: ignore[arg-type]

    def append(self, submissions: Sequence[Submission]) -> list[int]:
        """Add the answers whose `record_id` is new for their student. Returns each submission's count."""
        counts: Counter[str] = Counter()
        for user_id, events, _ in submissions:
            if events:
                counts[user_id] += len(events)
        # Reserving arrivals locks each student's row until the commit, so a student's answers become visible
        # in order. Every writer takes the locks in sorted order, so none waits for another in a circle.
        reserved = self._for_each(
            dict(sorted(counts.items())),
            "INSERT INTO goodfast_students (user_id, revision) "
            "SELECT key, CAST(value AS bigint) FROM {pairs} WHERE true "
            "ON CONFLICT (user_id) DO UPDATE SET revision = goodfast_students.revision + excluded.revision "
            "RETURNING user_id, number, revision",
        )
        before = {user_id: (number, revision - counts[user_id]) for user_id, number, revision in reserved}
        latest = dict(before.values())
        rows_of_each = []
        for user_id, events, merge_copies in submissions:
            rows = []
            for event in events:
                number = before[user_id][0]
                latest[number] += 1
                rows.append(_row(number, latest[number], event, merge_copies))
            rows_of_each.append(rows)
        rows = [row for rows in rows_of_each for row in rows]
        inserted = self._connection.exec_driver_sql(self._store._insert_answer, rows).rowcount if rows else 0
        if inserted == len(rows):
            return [len(rows) for rows in rows_of_each]
        kept = set(
            self._for_each(
                dict(before.values()),
                "SELECT a.student, a.arrival FROM {pairs} AS given CROSS JOIN goodfast_answers AS a "
                "WHERE a.student = CAST(given.key AS bigint) AND a.arrival > CAST(given.value AS bigint)",
            )
        )
        return [sum(row[:2] in kept for row in rows) for rows in rows_of_each]

    def save_states(self, states: Mapping[int, SavedState], model: str) -> None:
        """Keep these states, by student's number, in place of earlier ones. Erased students are left out."""
        save = sql.text(
            "INSERT INTO goodfast_states (student, model, revision, state, progress) "
            "SELECT number, :model, :revision, :state, :progress "
            "FROM goodfast_students WHERE number = :number "
            f"{self._store.database.dialect.lock_rows} ON CONFLICT (student) DO UPDATE "
            "SET model = excluded.model, revision = excluded.revision, state = excluded.state, "
            "progress = excluded.progress"
        )
        rows = [
            {"number": number, "model": model, **saved._asdict()} for number, saved in sorted(states.items())
        ]
        self._connection.execute(save, rows)

    def _for_each(self, pairs: Mapping[Any, Any], statement: str) -> list[tuple[Any, ...]]:
        """Run a statement in which `{pairs}` stands for a table of the mapping's keys and values."""
        if not pairs:
            return []
        compiled = _statement(statement, self._store.database.dialect.pairs)
        result = self._connection.execute(compiled, {"pairs": json.dumps(pairs, ensure_ascii=False)})
        return list(map(tuple, result.all()))


@lru_cache
def _statement(text: str, pairs: str) -> sql.TextClause:
    return sql.text(text.format(pairs=pairs))


def _row(student: int, arrival: int, event: Event, merge_copies: bool) -> tuple[Any, ...]:
    record_id = event.record_id
    if merge_copies and (key := copy_key(event)):
        record_id = tables.HASH_PREFIX + blake2b(key.encode(), digest_size=12).hexdigest()
    return (
        student,
        arrival,
        event.question,
        _concepts_as_text(event.concepts) if event.concepts else None,
        event.correct,
        None if math.isnan(event.timestamp) else event.timestamp,
        None if math.isnan(event.elapsed_ms) else event.elapsed_ms,
        record_id,
        event.bundle_id,
        json.dumps(event.features) if event.features else None,
    )


# A log has few distinct sets of concepts, so each is converted once.
_concepts_as_text = lru_cache(maxsize=1024)(json.dumps)


@lru_cache(maxsize=1024)
def _concepts_from_text(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))
