"""An acknowledged answer is never lost. Every server here is a real process."""

import itertools
import os
import re
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest

from goodfast.serve.store.database import Store
from tests.serve.running import serve, wait_until
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school
from tests.serve.stores import answers_of

MAX_REQUESTS = 20_000  # of one writer, so that a test that has gone wrong still ends


def post(client, record_id, student="ann"):
    body = {"question_id": "q1", "correct": True, "record_id": record_id}
    return client.post(f"/students/{student}/answers", json=body)


def record_ids(client, student="ann"):
    return [answer["record_id"] for answer in client.get(f"/students/{student}").json()["answers"]]


def predicted(client, student="ann"):
    response = client.post(f"/students/{student}/predictions", json={"question_ids": QUESTIONS})
    return response.raise_for_status().json()["probabilities"]


@contextmanager
def writers(server):
    """Four clients post answers until the block ends. Yields the record ids that got each status."""
    by_status, stop = {200: [], 503: []}, threading.Event()

    def write(name):
        with server.new_client() as client:
            for turn in range(MAX_REQUESTS):
                if stop.is_set():
                    return
                try:
                    by_status[post(client, f"{name}-{turn}").status_code].append(f"{name}-{turn}")
                except httpx.TransportError:
                    return

    with ThreadPoolExecutor(4) as pool:
        running = pool.map(write, "abcd")
        try:
            yield by_status
        finally:
            stop.set()
        list(running)


def test_kill_9_loses_no_acknowledged_answer(model, address):
    with serve(model, address) as server, writers(server) as by_status:
        wait_until(lambda: len(by_status[200]) >= 100, "answers are flowing")
        server.kill()
    with closing(Store(address, create=False)) as store:
        stored = [event.record_id for event in answers_of(store, "ann")]
    assert set(by_status[200]) <= set(stored)
    assert len(stored) == len(set(stored)) and not by_status[503]


def test_a_crash_of_postgresql_loses_no_acknowledged_answer(model, postgresql):
    with serve(model, postgresql.new_database()) as server:
        with writers(server) as by_status:
            wait_until(lambda: len(by_status[200]) >= 50, "answers are flowing")
            postgresql.crash()
            try:
                wait_until(lambda: by_status[503], "an answer is refused")
                assert server.client.get("/health").status_code == 503
            finally:
                before = len(by_status[200])
                postgresql.start()
            wait_until(lambda: len(by_status[200]) >= before + 50, "the server has reconnected by itself")
        assert set(by_status[200]) <= set(record_ids(server.client))
        # Sending the refused answers again, as the 503 asks, stores each exactly once.
        again = [{"question_id": "q1", "correct": True, "record_id": name} for name in by_status[503]]
        for first in range(0, len(again), 1000):
            server.client.post("/students/ann/answers", json=again[first : first + 1000]).raise_for_status()
        assert sorted(record_ids(server.client)) == sorted(by_status[200] + by_status[503])

        postgresql.crash()
        postgresql.start()
        assert len(predicted(server.client)) == len(QUESTIONS)  # the dead connections fail no request


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_refuses_answers_and_loses_none(model, tmp_path):
    """The kernel refuses to let the server's files grow, which needs no privileges to arrange."""
    with serve(model, tmp_path / "students.db") as server:
        client, (_, no_limit) = server.client, resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (300_000, no_limit))
        accepted = list(
            itertools.takewhile(lambda n: post(client, n).status_code == 200, map(str, range(500)))
        )
        assert 0 < len(accepted) < 500
        refused = post(client, "refused")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert record_ids(client) == accepted
        assert len(predicted(client)) == len(QUESTIONS)

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (no_limit, no_limit))
        assert post(client, "refused").json() == {"stored": 1, "repeated": 0, "conflicting": 0}
    with closing(Store(str(tmp_path / "students.db"))) as store:
        assert [event.record_id for event in answers_of(store, "ann")] == [*accepted, "refused"]


def test_two_workers_share_a_student(model, tracer, address):
    rows = school(students=3, seed=1)
    with serve(model, address, "--workers", 2) as server:
        wait_until(lambda: server.output.count("startup complete") == 2, "both workers have started")
        with connections_to_each_worker(server) as clients:

            def send(client, answers):
                for answer in answers:
                    client.post("/students/ann/answers", json=answer).raise_for_status()
                    predicted(client)  # so each worker holds a state that the other makes stale

            # The middle third goes to both, and all of them arrive out of order.
            answers = bodies(rows.sample(frac=1, random_state=0))
            third = len(answers) // 3
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(send, clients, (answers[:-third], answers[third:])))
            for client in clients:
                assert sorted(record_ids(client)) == sorted(answer["record_id"] for answer in answers)
                np.testing.assert_allclose(predicted(client), batch_prediction(tracer, rows), atol=1e-4)
                assert (
                    f'goodfast_answers_total{{outcome="stored"}} {len(rows)}.0' in client.get("/metrics").text
                )

            clients[0].delete("/students/ann").raise_for_status()
            assert predicted(clients[1]) == predicted(clients[1], "someone new")

        server.process.kill()  # its workers must not keep the port from the next server
        wait_until(lambda: server.output.count("Finished server process") == 2, "both workers have ended")


@contextmanager
def connections_to_each_worker(server):
    """Two clients, each with a kept-alive connection to a different worker."""
    workers = [int(pid) for pid in re.findall(r"Started server process \[(\d+)\]", server.output)]
    with server.new_client() as first, server.new_client() as second:
        for client, paused in zip((first, second), workers, strict=True):
            os.kill(paused, signal.SIGSTOP)  # only the other worker can accept the connection
            try:
                client.get("/openapi.json").raise_for_status()
            finally:
                os.kill(paused, signal.SIGCONT)
        yield first, second
