"""The stores and exports of every release open whole, even after an upgrade that was interrupted."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy as sql

from goodfast.data.events import Correction, Event
from goodfast.serve import transfer
from goodfast.serve.store import answers, engines, groups, migrations, questions, tables
from goodfast.serve.store.answers import Submission
from goodfast.serve.store.database import Store
from goodfast.teaching.catalogue import Listing
from tests.serve.stores import answers_of, append, correct

SAVED_STORES = Path(__file__).parent.parent / "saved_stores"
FULL = Event("é 7", ("a;b", "c"), 0, 1712345678901.234, 2500.0, "007", "b1", {"hints": 2.0, "mode": "quiz"})
BARE = Event("q2", (), 1)
NAMED = Event("q1", (), 1, 1000.0, 500.0, "007")
UNNAMED = Event("q3", ("c",), 1, 1712345679123.0, 900.0, features={"hints": 1.0})


@contextmanager
def connected(address):
    """A connection that upgrades nothing."""
    file = engines.sqlite_file(address)
    engine = engines.postgresql_engine(address, 60) if file is None else engines.sqlite_engine(file, True, 60)
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def restore(address, version):
    dump = SAVED_STORES / str(version) / f"{'postgresql' if '://' in address else 'sqlite'}.sql"
    with connected(address) as connection:
        for statement in dump.read_text("utf-8").split(";\n")[:-1]:
            connection.exec_driver_sql(statement)


def layout(address):
    with connected(address) as connection:
        inspector = sql.inspect(connection)
        return migrations.version_of(connection), {
            table: (
                [(column["name"], column["nullable"]) for column in inspector.get_columns(table)],
                [
                    (index["name"], index["column_names"], index["unique"])
                    for index in inspector.get_indexes(table)
                ],
            )
            for table in inspector.get_table_names()
        }


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_store_opens_whole(address, version, request, tmp_path):
    restore(address, version)
    with ThreadPoolExecutor(3) as pool:  # as workers on several machines would
        for store in pool.map(lambda _: Store(address, create=False), range(3)):
            store.close()
    with closing(Store(address, create=False)) as store:
        assert repr(answers_of(store, "ann")) == repr([FULL, BARE])
        assert append(store, Submission("ann", [FULL, NAMED]), Submission("cy", [BARE])) == [1, 1]
        correct(store, "bob", Correction("007", 0))
        assert repr(answers_of(store, "ann")) == repr([FULL, BARE, NAMED])
        assert (answers_of(store, "bob"), answers_of(store, "cy")) == ([NAMED._replace(correct=0)], [BARE])

    fresh = (
        request.getfixturevalue("postgresql").new_database() if "://" in address else str(tmp_path / "new.db")
    )
    Store(fresh).close()
    assert layout(address) == layout(fresh)


def test_what_version_2_added_opens_whole(address):
    restore(address, 2)
    with closing(Store(address, create=False)) as store:
        voided = Event("q1", (), -1, record_id="2", keeps_order=True)
        expected = [Event("q1", (), 0, record_id="1", credit=0.25), voided, UNNAMED]
        assert repr(answers_of(store, "dee")) == repr(expected)
        assert append(store, Submission("dee", [UNNAMED], [answers.copy_hash(UNNAMED)])) == [0]
        with store.reading() as transaction:
            assert groups.members(transaction, "7b") == ["ann", "zed"]
            assert questions.stated_listings(transaction) == {"q1": Listing(("a", "b"), "maths", True)}
            assert questions.every_listing(transaction)["q2"] == Listing()
            assert transaction.fact(tables.SCORES_FACT)["spans"]["latest_day"]["auc"] == 0.75


def test_an_upgrade_that_stops_at_any_statement_leaves_the_store_as_it_was(address):
    restore(address, 1)
    before = layout(address)
    for last in count():
        changes = count()

        def interrupt(connection, cursor, statement, *_, last=last, changes=changes):
            if (
                statement.split()[0] in ("ALTER", "DROP", "CREATE", "DELETE", "INSERT")
                and next(changes) == last
            ):
                connection.invalidate()  # closed with neither a commit nor a rollback, as by a kill
                raise InterruptedError

        sql.event.listen(sql.Engine, "after_cursor_execute", interrupt)
        try:
            Store(address).close()
            break
        except InterruptedError:
            pass
        finally:
            sql.event.remove(sql.Engine, "after_cursor_execute", interrupt)
        assert layout(address) == before
    assert last > len(migrations.STEPS[1])
    assert repr(answers_of(address, "ann")) == repr([FULL, BARE])


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_export_is_imported_whole(tmp_path, version):
    with closing(Store(str(tmp_path / "students.db"))) as store:
        transfer.import_log(store, transfer.read_for_import(SAVED_STORES / str(version) / "export.csv"))
        assert repr(answers_of(store, "ann")) == repr([FULL._replace(concepts=("a", "c")), BARE, UNNAMED])
        assert append(store, Submission("ann", [UNNAMED], [answers.copy_hash(UNNAMED)])) == [0]
