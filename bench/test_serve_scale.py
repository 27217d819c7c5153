"""What must not slow the service: a large store, a whole class, another student's replay. Run with -s."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import psycopg
import pytest

import goodfast
from bench.http_load import request, send_all
from bench.test_serve import CONCEPTS, CONNECTIONS, QUESTIONS, histories, pair
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import import_log
from tests.serve.postgresql import PostgreSQL
from tests.serve.running import serve

ANSWERS_EACH, ACTIVE_STUDENTS = 100, 960
CLASS, CLASS_ANSWERS, LONG_HISTORY = 30, 200, 100_000


def make_model(folder):
    log = histories([f"s{n}" for n in range(200)], [100] * 200, np.random.default_rng(0))
    goodfast.KnowledgeTracer(epochs=1, device="cpu", progress=False).fit(log).save(folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("scale") / "model")


def fill_interleaved(address, students):
    """Every student's first answer, then every student's second, and so on, as live traffic writes them."""
    Store(address).close()
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute(
            f"INSERT INTO goodfast_students (user_id, revision) "
            f"SELECT 's' || n, {ANSWERS_EACH} FROM generate_series(0, {students - 1}) AS n;"
            "INSERT INTO goodfast_answers (student, arrival, question_id, correct, timestamp_ms, record_id) "
            f"SELECT student, turn, 'q' || (student + 7 * turn) % {QUESTIONS}, sign((student + turn) % 3), "
            "1.6e12 + 60000 * turn, 'r' || turn FROM "
            f"(SELECT n % {students} + 1 AS student, n / {students} + 1 AS turn "
            f"FROM generate_series(0, {students * ANSWERS_EACH - 1}) AS n) AS rows"
        )
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def forget_traffic(address):
    """Put the store back as `fill_interleaved` left it."""
    with psycopg.connect(address) as connection:
        connection.execute(
            "TRUNCATE goodfast_states;"
            f"WITH active AS (UPDATE goodfast_students SET revision = {ANSWERS_EACH}, checksum = 0 "
            f"WHERE revision > {ANSWERS_EACH} RETURNING number) DELETE FROM goodfast_answers "
            f"WHERE student = ANY(ARRAY(SELECT number FROM active)) AND arrival > {ANSWERS_EACH}"
        )


def cpu_seconds(server, address):
    """Of the server, and of the PostgreSQL processes that it is connected to."""
    with psycopg.connect(address) as connection:
        others = (
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        pids = [
            server.process.pid,
            *(pid for (pid,) in connection.execute(f"{others} AND usename IS NOT NULL")),
        ]
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def requests_a_second(server, address, students, rng):
    """By the clock and by CPU. Students with no saved state each give two answers and get two predictions."""
    chosen = rng.choice(students, (CONNECTIONS, ACTIVE_STUDENTS // CONNECTIONS), replace=False)
    work = [
        [each for student in own for _ in range(2) for each in pair(f"s{student}", rng)] for own in chosen
    ]
    cpu, start = cpu_seconds(server, address), time.perf_counter()
    count = len(send_all(server.port, work))
    return count / (time.perf_counter() - start), count / (cpu_seconds(server, address) - cpu)


def compare_stores(model, addresses):
    """For each number of students, the median rates of new servers, which take turns."""
    rates, rng = {students: [] for students in addresses}, np.random.default_rng(0)
    for _ in range(3):
        for students, address in addresses.items():
            forget_traffic(address)
            with serve(model, address) as server:
                rates[students].append(requests_a_second(server, address, students, rng))
    for students, each in rates.items():
        print(f"\n{students * ANSWERS_EACH:,} answers, by the clock and by CPU: {np.round(each).tolist()}")
    small, large = (np.median(each, 0) for each in rates.values())
    print("The large store against the small: {:.2f}× by the clock, {:.2f}× by CPU.".format(*large / small))


def test_a_large_postgresql_store(model):
    postgresql = PostgreSQL()
    try:
        addresses = {students: postgresql.new_database() for students in (1000, 100_000)}
        for students, address in addresses.items():
            fill_interleaved(address, students)
        compare_stores(model, addresses)
    finally:
        postgresql.remove()


@pytest.fixture(scope="module")
def server(model):
    names, address = [f"s{n}" for n in range(CLASS)], str(model.parent / "students.db")
    log = histories([*names, "long"], [*[CLASS_ANSWERS] * CLASS, LONG_HISTORY], np.random.default_rng(1))
    with closing(Store(address)) as store:
        import_log(store, goodfast.read_log(log))
    with serve(model, address) as server:
        server.client.put("/groups/class", json={"user_ids": names}).raise_for_status()
        server.client.post("/students/long/predictions", json={"question_ids": []}).raise_for_status()
        yield server


def test_mastery_of_a_class(server):
    paths = "/students/s0/mastery", "/groups/class/mastery"
    assert len(server.client.get(paths[1]).json()["mastery"]) > CLASS * CONCEPTS * 0.8
    one, all_of_them = (
        np.median(send_all(server.port, [list(map(request, paths)) * 100]).reshape(-1, 2), 0) * 1000
    )
    print(
        f"\nOne student: {one:.1f} ms. A class of {CLASS}: {all_of_them:.1f} ms ({all_of_them / one:.1f}×)."
    )


def test_others_while_a_long_history_is_replayed(server):
    def slowest():
        work = [[each for _ in range(100) for each in pair(f"s{n}", rng)] for n in range(8)]
        return np.percentile(send_all(server.port, work, rate=300), 99) * 1000

    def replay_again_and_again():
        with server.new_client() as client:
            while replaying and len(replays) < 100:
                late = {"question_id": "q1", "correct": True, "timestamp": 1_500_000_000_001 + len(replays)}
                client.post("/students/long/answers", json=late).raise_for_status()
                response = client.post("/students/long/predictions", json={"question_ids": ["q1"]})
                replays.append(response.raise_for_status().elapsed.total_seconds())

    rng, replays, replaying = np.random.default_rng(2), [], True
    slowest()  # every student is then in memory
    at_rest = slowest()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(replay_again_and_again)
        try:
            meanwhile = slowest()
        finally:
            replaying = False
        running.result()
    print(
        f"\nSlowest 1%: {at_rest:.1f} ms at rest, {meanwhile:.1f} ms meanwhile ({meanwhile / at_rest:.1f}×)."
    )
    print(f"{len(replays)} replays of {LONG_HISTORY:,} answers took {np.median(replays):.1f} s each.")
