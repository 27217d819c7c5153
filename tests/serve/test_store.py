"""The store's own promises, in SQLite and in PostgreSQL."""

import math
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql

from goodfast.data.events import Event
from goodfast.errors import StoreError
from goodfast.serve import tables
from goodfast.serve.database import POSTGRESQL, _postgresql_engine, _sqlite_engine
from goodfast.serve.store import SavedState, Store, Submission

SAVED_STORES = Path(__file__).parent.parent / "saved_stores"


def answer(record_id=None, question="q1"):
    return Event(question, (), 1, 1000.0, 500.0, record_id)


@pytest.fixture
def store(address):
    with closing(Store(address)) as store:
        yield store


def test_every_field_comes_back_as_it_went_in(store):
    full = Event("é 7", ("a;b", "c"), 0, 1712345678901.234, 0.1, "007", "b1", {"hints": 0.1, "mode": "quiz"})
    bare = Event("q2", (), 1, math.nan, math.nan)
    store.append([Submission("ann", [full, bare])])
    assert repr(store.answers_of("ann")) == repr([full, bare])  # NaN is not equal to itself
    assert store.answers_of("bob") is None


def test_a_record_id_counts_once_for_each_student(store):
    together = [
        Submission("ann", [answer("1"), answer("1"), answer("2")]),
        Submission("bob", [answer("1")]),
        Submission("ann", [answer("2", "changed"), answer(), answer()]),
        Submission("cy", []),
    ]
    assert store.append(together) == [2, 1, 2, 0]
    assert store.append(together) == [0, 0, 2, 0]
    assert store.answers_of("ann") == [answer("1"), answer("2"), *[answer()] * 4]
    assert store.answers_of("cy") is None


def test_an_exact_copy_with_a_precise_time_counts_once_if_copies_merge(store):
    first = answer()._replace(features={"hints": 1.0, "mode": "quiz"})
    copy = first._replace(features={"mode": "quiz", "hints": 1.0})
    others = [first._replace(correct=0), *[answer()._replace(timestamp=60_000.0)] * 2]
    assert store.append([Submission("ann", [first, copy, *others], merge_copies=True)]) == [4]
    assert store.append([Submission(student, [copy], True) for student in ("ann", "bob")]) == [0, 1]
    assert store.answers_of("ann") == [first, *others]


def test_ids_stay_text(store):
    ids = ["'; DROP TABLE goodfast_answers; --", '"}', "%s", "?", ":pairs", "{pairs}", "\\", "007", "7", "😀"]
    store.append([Submission(text, [answer(text, text)]) for text in ids])
    assert [store.answers_of(text) for text in ids] == [[answer(text, text)] for text in ids]


def test_writers_that_share_students_lose_nothing(store):
    def write(writer):
        for turn in range(10):
            students = ["ann", "bob"] if writer % 2 else ["bob", "ann"]
            store.append(
                [Submission(s, [answer(f"{writer}-{turn}"), answer(f"all-{turn}")]) for s in students]
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    expected = sorted(f"{writer}-{turn}" for writer in (0, 1, 2, 3, "all") for turn in range(10))
    for student in ("ann", "bob"):
        assert sorted(event.record_id for event in store.answers_of(student)) == expected


def test_erasing_leaves_no_row_and_a_late_save_brings_none_back(store):
    store.append([Submission("bob", [answer("1")]), Submission("ann", [answer("1")])])
    with store.writing() as transaction:
        number = transaction.students(["ann"])["ann"].number
        transaction.save_states({number: SavedState(1, b"state")}, "model")
        assert transaction.states([number], "model") == {number: SavedState(1, b"state")}
        assert transaction.states([number], "another model") == {}
    assert store.erase("ann") and not store.erase("ann")
    with store.writing() as transaction:
        transaction.save_states({number: SavedState(1, b"state")}, "model")
        assert transaction.states([number], "model") == {}
        assert transaction.answers_after({number: 0}) == {number: []}
    assert store.answers_of("bob") == [answer("1")]
    assert store.append([Submission("ann", [answer("1")])]) == [1]
    with store.reading() as transaction:
        assert transaction.students(["ann"])["ann"].number != number


def test_an_erased_student_is_gone_from_sqlites_files(tmp_path):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    with closing(Store(str(tmp_path / "students.db"))) as store:
        store.append(
            [Submission("bob", [answer("1")]), Submission("Ann Secret", [answer("Secret", "Secret")])]
        )
        assert b"Secret" in on_disk()
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
        store.erase("Ann Secret")
        assert b"Secret" not in on_disk()


def test_commits_wait_for_the_disk(store):
    """kill -9 cannot show this, since the system's cache outlives a process."""
    with store.database.transaction(writing=True) as connection:
        if store.database.dialect is POSTGRESQL:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
        else:
            assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_a_store_of_version_1_opens_whole(address):
    kind = "postgresql" if "://" in address else "sqlite"
    engine = _postgresql_engine(address) if "://" in address else _sqlite_engine(Path(address), create=True)
    with engine.begin() as connection:
        for statement in (SAVED_STORES / "1" / f"{kind}.sql").read_text("utf-8").split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
    engine.dispose()

    full = Event(
        "é 7", ("a;b", "c"), 0, 1712345678901.234, 2500.0, "007", "b1", {"hints": 2.0, "mode": "quiz"}
    )
    bare = Event("q2", (), 1, math.nan, math.nan)
    with closing(Store(address, create=False)) as store:
        assert repr(store.answers_of("ann")) == repr([full, bare])
        assert store.append([Submission("ann", [full, answer("8")]), Submission("cy", [answer()])]) == [1, 1]
        assert repr(store.answers_of("ann")) == repr([full, bare, answer("8")])
        assert (store.answers_of("bob"), store.answers_of("cy")) == ([answer("007")], [answer()])


def test_a_store_from_a_later_release_is_refused(store, address):
    with store.database.transaction(writing=True) as connection:
        connection.execute(sql.update(tables.schema).values(version=tables.SCHEMA_VERSION + 1))
    with pytest.raises(StoreError, match="Upgrade goodfast"):
        Store(address)


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    (log := tmp_path / "answers.csv").write_text(text := "user_id,question_id,correct\nann,q1,1\n")
    with pytest.raises(StoreError, match="not a database"):
        Store(str(log))
    with pytest.raises(StoreError, match="There is no store"):
        Store(str(tmp_path / "missing.db"), create=False)
    with pytest.raises(StoreError, match="postgresql://"):
        Store("mysql://localhost/students")
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


def test_an_error_does_not_show_the_password():
    with socket.socket() as closed:  # bound, so that it is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="Cannot use the store postgresql://me:") as error:
            Store(f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/students?password=hunter2")
    assert "hunter2" not in str(error.value)
