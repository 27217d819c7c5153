"""Everything that waits gives up in time, and whoever is stuck holds up nobody else."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import psycopg
import pytest
import sqlalchemy as sql

from goodfast.data.events import Event
from goodfast.errors import StoreError
from goodfast.serve import limits, service
from goodfast.serve.messages import parsing
from goodfast.serve.state_cache import SAVE_AFTER_ANSWERS
from goodfast.serve.store import answers, students
from goodfast.serve.store.answers import Submission
from goodfast.serve.store.database import Store
from goodfast.serve.tracker import Query, Tracker
from tests.serve.running import PATIENCE_S, Server, free_port, in_process, wait_until
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school
from tests.serve.stores import answers_of, append

RIGHT = {"question_id": "q1", "correct": True}
STALLED = b"POST /students/a/answers HTTP/1.1\r\nHost: localhost\r\nContent-Length: 40\r\n\r\n{"


def test_a_locked_row_holds_up_only_its_own_student(model, postgresql, monkeypatch):
    address = postgresql.new_database()
    with in_process(model, address) as client, ThreadPoolExecutor(1) as pool:
        client.post("/students/ann/answers", json=RIGHT).raise_for_status()
        with psycopg.connect(address) as other:
            other.execute("SELECT * FROM goodfast_students FOR UPDATE")
            with monkeypatch.context() as patched:
                patched.setattr(service, "REQUEST_PATIENCE_S", 0.2)
                assert client.post("/students/ann/answers", json=RIGHT).status_code == 503
            monkeypatch.setattr(service, "REQUEST_PATIENCE_S", PATIENCE_S)
            waiting = pool.submit(client.post, "/students/ann/answers", json=RIGHT)
            for _ in range(10):
                client.post("/students/bob/answers", json=RIGHT).raise_for_status()
            assert not waiting.done()
        assert waiting.result().json()["stored"] == 1
    assert [len(answers_of(address, student)) for student in ("ann", "bob")] == [2, 10]


def test_changes_that_wait_for_the_store_hold_up_no_other_request(model, address, monkeypatch):
    monkeypatch.setattr(service, "REQUEST_PATIENCE_S", PATIENCE_S)
    waiting_ones, arrived, parse = 20, [], parsing.corrections_from
    monkeypatch.setattr(parsing, "corrections_from", lambda body: arrived.append(body) or parse(body))
    both = [{"user_id": name, "record_id": 1, "correct": False} for name in ("ann", "bob")]
    with in_process(model, address) as client, ThreadPoolExecutor(waiting_ones) as pool:
        for name in ("ann", "bob"):
            client.post(f"/students/{name}/answers", json=RIGHT | {"record_id": 1}).raise_for_status()
        with closing(Store(address)) as store, store.writing() as importing:
            students.find(importing, ["bob"], lock=True)
            waiting = [pool.submit(client.patch, "/answers", json=both) for _ in range(waiting_ones)]
            wait_until(lambda: len(arrived) == waiting_ones, "every correction has arrived")
            for path in ("/health", "/students/ann/mastery", "/students/ann/recommendations"):
                client.get(path).raise_for_status()
            if store.file is None:  # SQLite has one writer at a time
                client.post("/students/ann/answers", json=RIGHT).raise_for_status()
                client.patch("/answers", json=both[:1]).raise_for_status()
            assert not any(correction.done() for correction in waiting)
        assert [correction.result().status_code for correction in waiting] == [200] * waiting_ones


def test_a_locked_state_holds_up_no_answer(tracer, postgresql):
    address = postgresql.new_database()
    with closing(Store(address, patience_s=5)) as store, psycopg.connect(address) as other:
        for locked in (False, True):
            append(store, Submission("ann", [Event("q1", (), 1)] * SAVE_AFTER_ANSWERS))
            if locked:
                assert other.execute("SELECT * FROM goodfast_states FOR UPDATE").rowcount == 1
            tracker = Tracker(1 << 20)
            with store.reading() as transaction:
                tracker.predict(tracer.fitted, transaction, [Query("ann", None)])
            tracker.save_states(store)  # the thread that commits answers does this


def test_a_postgresql_that_stops_answering_is_given_up_on(postgresql):
    with (
        closing(Store(address := postgresql.new_database())),
        closing(Store(address, patience_s=0.5)) as store,
    ):
        with pytest.raises(StoreError, match="no response"), store.reading() as transaction:
            backend = transaction.connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            os.kill(backend, signal.SIGSTOP)  # as a frozen host would look
            try:
                students.everyone(transaction)
            finally:
                os.kill(backend, signal.SIGCONT)
        store.ping()


def test_health_fails_while_no_answer_could_be_stored(postgresql):
    with (
        closing(Store(address := postgresql.new_database())),
        closing(Store(address, patience_s=0.5)) as store,
    ):
        with psycopg.connect(address) as other, pytest.raises(StoreError, match="timeout"):
            other.execute("LOCK goodfast_answers IN SHARE MODE")
            store.ping()
        store.ping()


def test_a_stalled_body_gets_408_and_cannot_keep_the_server_from_stopping(model, tmp_path):
    # The first limit is there for the first body to run out. The second body is stalled at shutdown.
    program = (
        "from goodfast.serve import limits, server; from goodfast.cli import main; import signal;"
        "limits.REQUEST_LIMIT_S = server.SHUTDOWN_WAIT_S = 1;"
        "signal.signal(signal.SIGUSR1, lambda *_: setattr(limits, 'REQUEST_LIMIT_S', 3600)); main()"
    )
    with Server("-c", program, "serve", model, "--store", tmp_path / "students.db") as server:
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
            connection.sendall(STALLED)
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
        server.process.send_signal(signal.SIGUSR1)
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
            server.client.get("/health")
            connection.sendall(STALLED)
            server.client.get("/health")
            server.process.terminate()
            server.process.wait(PATIENCE_S)


def test_a_request_that_takes_too_long_gets_503(model, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_LIMIT_S", 0.2)
    with (
        in_process(model, tmp_path / "students.db") as client,
        closing(Store(f"{tmp_path}/students.db")) as store,
    ):
        with store.writing():  # as an import does
            response = client.post("/students/ann/answers", json=RIGHT)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")


def test_a_background_task_outlives_any_exception(caplog):
    errors, finished = [KeyError(), StoreError("The disk is full.")], []

    def work():
        if errors:
            raise errors.pop()
        finished.append(True)

    async def run():
        task = asyncio.create_task(service.repeat(work, 0))
        while not finished and not task.done():
            await asyncio.sleep(0.001)
        task.cancel()

    asyncio.run(run())
    assert finished and "The disk is full." in caplog.text and "KeyError" in caplog.text


def test_a_student_erased_during_an_export_leaves_the_files_once_it_ends(model, tmp_path, monkeypatch):
    def on_disk():
        return any(
            b"Secret" in file.read_bytes() for file in tmp_path.glob("*.db*") if "shm" not in file.name
        )

    monkeypatch.setattr(service, "BACKGROUND_INTERVAL_S", 0.05)
    reader = "import sqlite3; c = sqlite3.connect('s.db'); c.execute('BEGIN');"
    reader += "c.execute('SELECT * FROM goodfast_schema')"
    with in_process(model, tmp_path / "s.db") as client:
        client.post("/students/Secret/answers", json=RIGHT).raise_for_status()
        command = [sys.executable, "-c", f"{reader}; print(flush=True); input()"]
        with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as export:
            export.stdout.readline()
            assert client.delete("/students/Secret").status_code == 204 and on_disk()
            export.communicate(b"\n")
        wait_until(lambda: not on_disk(), "the log has been cleared")


def test_a_long_history_is_replayed_in_another_process(model, tracer, tmp_path, monkeypatch):
    def never_here(*arguments):
        raise AssertionError("The worker itself read a long history.")

    monkeypatch.setattr(service, "LONG_JOB_ANSWERS", 5)
    rows = school(students=1, seed=4)
    with in_process(model, tmp_path / "students.db") as client:
        client.post("/students/ann/answers", json=bodies(rows)).raise_for_status()
        after = answers.after
        monkeypatch.setattr(
            answers, "after", lambda t, revisions: never_here() if revisions else after(t, {})
        )
        for _ in range(2):
            served = client.post("/students/ann/predictions", json={"question_ids": QUESTIONS}).json()
            np.testing.assert_allclose(served["probabilities"], batch_prediction(tracer, rows), atol=1e-4)


def test_postgresql_finds_interleaved_answers_through_the_index(postgresql):
    def explain(connection, cursor, statement, values, *_):
        plans.extend(row[0] for row in cursor.execute(f"EXPLAIN {statement}", values))

    plans = []
    with closing(Store(postgresql.new_database())) as store, store.writing() as transaction:
        connection = transaction.connection
        connection.exec_driver_sql(
            "INSERT INTO goodfast_answers (student, arrival, question_id, correct) "
            "SELECT student, arrival, 'q', 1 "
            "FROM generate_series(1, 50) AS arrival, generate_series(1, 400) AS student; ANALYZE"
        )
        sql.event.listen(connection, "before_cursor_execute", explain)
        assert len(answers.after(transaction, {7: 48})[7]) == 2
    assert "goodfast_answers_pkey" in str(plans) and "Seq Scan" not in str(plans)


def test_the_store_works_through_pgbouncer_in_transaction_mode(postgresql):
    if (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        pytest.skip("PgBouncer is not installed")
    port, database = free_port(), postgresql.new_database().rpartition("/")[2]
    (settings := postgresql.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgresql.port} user=goodfast\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )

    def opened():
        with suppress(StoreError):
            return Store(f"postgresql://goodfast@127.0.0.1:{port}/{database}")

    with subprocess.Popen(
        [program, "--quiet", settings], user=postgresql.user, cwd=postgresql.folder
    ) as bouncer:
        try:
            with closing(wait_until(opened, "PgBouncer answers")) as first, closing(opened()) as second:
                for store in [first, second] * 8:  # both share one connection to the server
                    append(store, Submission("ann", [Event("q1", (), 1)] * 2))
                assert len(answers_of(first, "ann")) == 32
        finally:
            bouncer.kill()
