"""The store's own promises, in SQLite and in PostgreSQL."""

import math
import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sql

from goodfast.data.events import Correction, Event
from goodfast.errors import StoreError
from goodfast.serve.store import answers, states, students, tables
from goodfast.serve.store.answers import Submission
from goodfast.serve.store.database import Store
from goodfast.serve.store.states import SavedState
from tests.serve.stores import answers_of, append, correct, erase


def answer(record_id=None, question="q1"):
    return Event(question, (), 1, 1000.0, 500.0, record_id)


@pytest.fixture
def store(address):
    with closing(Store(address)) as store:
        yield store


def test_every_field_comes_back_as_it_went_in(store):
    full = Event("é 7", ("a;b", "c"), 0, 1712345678901.234, 0.1, "007", "b1", {"hints": 0.1, "mode": "quiz"})
    full = full._replace(credit=1 / 3, keeps_order=True)
    bare = Event("q2", (), 1, math.nan, math.nan)
    append(store, Submission("ann", [full, bare]))
    assert repr(answers_of(store, "ann")) == repr([full, bare])  # NaN is not equal to itself
    assert answers_of(store, "bob") is None


def test_a_record_id_counts_once_for_each_student(store):
    together = [
        Submission("ann", [answer("1"), answer("1"), answer("2")]),
        Submission("bob", [answer("1")]),
        Submission("ann", [answer("2")._replace(correct=0), answer(), answer()]),
        Submission("cy", []),
    ]
    assert append(store, *together) == [2, 1, 2, 0]
    assert append(store, *together) == [0, 0, 2, 0]
    assert answers_of(store, "ann") == [answer("1"), answer("2"), *[answer()] * 4]
    assert answers_of(store, "cy") is None


def test_an_exact_copy_with_a_precise_time_counts_once_if_copies_merge(store):
    first = answer()._replace(features={"hints": 1.0, "mode": "quiz"})
    copy = first._replace(features={"mode": "quiz", "hints": 1.0})
    others = [first._replace(correct=0), *[answer()._replace(timestamp=60_000.0)] * 2]

    def hashed(student, events):
        return Submission(student, events, list(map(answers.copy_hash, events)))

    assert append(store, hashed("ann", [first, copy, *others])) == [4]
    assert append(store, hashed("ann", [copy]), hashed("bob", [copy])) == [0, 1]
    assert answers_of(store, "ann") == [first, *others]


def test_a_repeat_may_conflict_or_bring_a_concept(store):
    first = answer("1")._replace(concepts=("b",))
    again = [first._replace(correct=0), first._replace(concepts=("a",)), answer("1", "q2")]
    with store.writing() as transaction:
        receipts = answers.append(transaction, [Submission("ann", [first]), Submission("ann", again)])
    assert receipts == [answers.Receipt(1, 0, 0), answers.Receipt(stored=1, repeated=2, conflicting=1)]
    assert answers_of(store, "ann") == [first._replace(concepts=("a", "b")), answer("1", "q2")]


def test_the_checksum_is_always_the_sum_of_the_stamps(store):
    checksums = []
    for change in (
        lambda: append(store, Submission("ann", [answer("1"), answer("2"), answer("1"), answer()])),
        lambda: append(store, Submission("ann", [answer("2")._replace(concepts=("a",)), answer("3")])),
        lambda: correct(store, "ann", Correction("1", 0)),
        lambda: append(store, Submission("ann", [answer("3")])),
    ):
        change()
        with store.reading() as transaction:
            number, _, checksum = students.find(transaction, ["ann"])["ann"]
            assert checksum == sum(stored.stamp for stored in answers.after(transaction, {number: 0})[number])
        checksums.append(checksum)
    assert len(set(checksums)) == 3 and checksums[2] == checksums[3]


def test_ids_stay_text(store):
    ids = ["'; DROP TABLE goodfast_answers; --", '"}', "%s", "?", ":pairs", "{pairs}", "\\", "007", "7", "😀"]
    append(store, *[Submission(text, [answer(text, text)]) for text in ids])
    assert [answers_of(store, text) for text in ids] == [[answer(text, text)] for text in ids]


def test_writers_that_share_students_lose_nothing(store):
    def write(writer):
        for turn in range(10):
            names = ["ann", "bob"] if writer % 2 else ["bob", "ann"]
            append(
                store, *[Submission(s, [answer(f"{writer}-{turn}"), answer(f"all-{turn}")]) for s in names]
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    expected = sorted(f"{writer}-{turn}" for writer in (0, 1, 2, 3, "all") for turn in range(10))
    for student in ("ann", "bob"):
        assert sorted(event.record_id for event in answers_of(store, student)) == expected


def test_erasing_leaves_no_row_and_a_late_save_brings_none_back(store):
    append(store, Submission("bob", [answer("1")]), Submission("ann", [answer("1")]))
    with store.writing() as transaction:
        number = students.find(transaction, ["ann"])["ann"].number
        states.save(transaction, {number: SavedState(1, 0, b"state")}, "model")
        assert states.find(transaction, [number], "model") == {number: SavedState(1, 0, b"state")}
        assert states.find(transaction, [number], "another model") == {}
    assert erase(store, "ann") and not erase(store, "ann")
    with store.writing() as transaction:
        states.save(transaction, {number: SavedState(1, 0, b"state")}, "model")
        assert states.find(transaction, [number], "model") == {}
        assert answers.after(transaction, {number: 0}) == {number: []}
    assert answers_of(store, "bob") == [answer("1")]
    assert append(store, Submission("ann", [answer("1")])) == [1]
    with store.reading() as transaction:
        assert students.find(transaction, ["ann"])["ann"].number != number


def test_an_erased_student_is_gone_from_sqlites_files(tmp_path):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    with closing(Store(str(tmp_path / "students.db"))) as store:
        append(
            store, Submission("bob", [answer("1")]), Submission("Ann Secret", [answer("Secret", "Secret")])
        )
        assert b"Secret" in on_disk()
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
        with store.reading() as export:
            students.everyone(export)
            erase(store, "Ann Secret")
            assert not store.clear_write_ahead_log()
        assert store.clear_write_ahead_log() and b"Secret" not in on_disk()


def test_commits_wait_for_the_disk(store):
    """kill -9 cannot show this, since the system's cache outlives a process."""
    with store.writing() as transaction:
        if store.file is None:
            assert transaction.connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
        else:
            assert transaction.connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_a_store_from_a_later_release_is_refused(store, address):
    with store.writing() as transaction:
        transaction.connection.execute(sql.update(tables.schema).values(version=tables.SCHEMA_VERSION + 1))
    with pytest.raises(StoreError, match="Upgrade goodfast"):
        Store(address)


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path, monkeypatch):
    (log := tmp_path / "answers.csv").write_text(text := "user_id,question_id,correct\nann,q1,1\n")
    with pytest.raises(StoreError, match="not a database"):
        Store(str(log))
    with pytest.raises(StoreError, match="There is no store"):
        Store(str(tmp_path / "missing.db"), create=False)
    monkeypatch.chdir(tmp_path)
    for address in (
        "mysql://localhost/students",
        "dbname=school password=hunter2",
        "postgresql:/me:hunter2@db",
    ):
        with pytest.raises(StoreError, match="postgresql://") as error:
            Store(address)
        assert "hunter2" not in str(error.value)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"3\.35 or later"):
        Store("students.db")
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


def test_an_error_does_not_show_the_password():
    with socket.socket() as closed:  # bound, so that it is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="Cannot use the store postgresql://me:") as error:
            Store(f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/students?password=hunter2")
    assert "hunter2" not in str(error.value)
