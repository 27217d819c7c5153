"""`goodfast serve` under load, with SQLite and one worker. Run with -s to see the ratios.

The server is a process of its own on loopback. It holds 100,000 students, who have 20 answers each on
average, and a few who have 20,000.
"""

import itertools
import time
from contextlib import closing

import numpy as np
import pandas as pd
import psutil
import pytest

import goodfast
from bench.http_load import request, send_all
from goodfast.inference.live.state import fingerprint
from goodfast.serve.store import states, students
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import import_log
from tests.serve.running import Server, serve, wait_until

STUDENTS, ANSWERS, QUESTIONS, CONCEPTS = 100_000, 20, 2000, 100
LONG_STUDENTS, LONG_HISTORY = 10, 20_000
CONNECTIONS, REQUESTS = 64, 12_800
LATER_MS = 2_000_000_000_000  # after every stored answer
ticks = itertools.count(LATER_MS, 1000)


def histories(names, lengths, rng):
    """Random answers, a minute apart. What they say makes no difference to the work."""
    question = rng.integers(QUESTIONS, size=sum(lengths))
    return pd.DataFrame(
        {
            "user_id": pd.Categorical.from_codes(np.repeat(np.arange(len(names)), lengths), names),
            "question_id": pd.Categorical.from_codes(question, [f"q{n}" for n in range(QUESTIONS)]),
            "concept_id": pd.Categorical.from_codes(question % CONCEPTS, [f"c{n}" for n in range(CONCEPTS)]),
            "correct": rng.random(len(question)) < 0.65,
            "timestamp": 1_600_000_000_000 + 60_000 * np.arange(len(question)),
            "elapsed_ms": rng.integers(2000, 50_000, len(question)),
        }
    )


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    """The folders of a model and a filled store, the model, and the answers of one long student."""
    folder, rng = tmp_path_factory.mktemp("serve"), np.random.default_rng(0)
    names = [f"s{n}" for n in range(STUDENTS)] + [f"long{n}" for n in range(LONG_STUDENTS)]
    lengths = [*rng.integers(ANSWERS // 2, ANSWERS * 3 // 2 + 1, STUDENTS), *[LONG_HISTORY] * LONG_STUDENTS]
    log = histories(names, lengths, rng)
    tracer = goodfast.KnowledgeTracer(epochs=1, device="cpu").fit(log.head(20_000))
    tracer.save(folder / "model")
    with closing(Store(str(folder / "students.db"))) as store:
        import_log(store, goodfast.read_log(log))
    return folder, tracer, log[log.user_id == "long0"]


def pair(student, rng):
    """An answer, then a request for a prediction."""
    answered, asked = rng.integers(QUESTIONS, size=2).tolist()
    now = next(ticks)
    answer = {"question_id": f"q{answered}", "correct": bool(answered % 3), "record_id": f"r{now}"}
    return [
        request(f"/students/{student}/answers", answer | {"timestamp": now, "elapsed_ms": 900}),
        request(f"/students/{student}/predictions", {"question_ids": [f"q{asked}"], "timestamp": now + 500}),
    ]


def scripts(rng, sitting, requests=REQUESTS):
    """Each connection takes a random student of its own, who gives `sitting` answers, then another."""
    pairs = requests // CONNECTIONS // 2
    chosen = rng.choice(STUDENTS, (CONNECTIONS, pairs), replace=False)
    return [[r for n in range(pairs) for r in pair(f"s{own[n // sitting]}", rng)] for own in chosen]


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def throughput(measure, server, work, contender, base=False):
    """Requests a second, and the server's CPU microseconds for each."""
    count, cpu = sum(map(len, work)), cpu_seconds(server)

    def run():
        start = time.perf_counter()
        send_all(server.port, work)
        return count / (time.perf_counter() - start)

    rate = measure(run, group="HTTP requests", contender=contender, answers=count, base=base, once=True)
    return rate, (cpu_seconds(server) - cpu) / count * 1e6


@pytest.fixture(scope="module")
def empty_endpoint():
    """Filled by the first benchmark, for the others to compare with."""
    return {}


def test_an_empty_endpoint(measure, empty_endpoint):
    work = [[request("/empty", {})] * (REQUESTS // CONNECTIONS)] * CONNECTIONS
    with Server("-m", "bench.empty_server") as server:
        send_all(server.port, [script[:10] for script in work])
        rate, cpu = throughput(measure, server, work, "An empty endpoint", base=True)
    empty_endpoint.update(rate=rate, cpu=cpu)
    print(f"\nAn empty endpoint: {rate:,.0f} requests a second, {cpu:.0f} µs of CPU each.")


@pytest.mark.parametrize("sitting", [1, 20])
def test_answers_and_predictions(measure, benchmark, school, empty_endpoint, sitting):
    folder, rng = school[0], np.random.default_rng(sitting)
    contender = "Every student comes from the store" if sitting == 1 else f"{sitting} answers at a sitting"
    with serve(folder / "model", folder / "students.db", "--device", "cpu") as server:
        send_all(server.port, scripts(rng, sitting, 1280))
        rate, cpu = throughput(measure, server, scripts(rng, sitting), contender)
        latency = send_all(server.port, scripts(rng, sitting), rate / 2) * 1000
    median, slowest = np.percentile(latency, [50, 99])
    benchmark.extra_info.update(cpu_us=cpu, median_ms=median, p99_ms=slowest)
    print(f"\n{contender}: {rate:,.0f} requests a second, {cpu:.0f} µs of CPU each.")
    if empty_endpoint:
        shares = rate / empty_endpoint["rate"], empty_endpoint["cpu"] / cpu
        print("That is {:.2f} of an empty endpoint's rate, or {:.2f} by CPU time.".format(*shares))
    print(
        f"At half that load: median {median:.1f} ms, slowest 1% {slowest:.1f} ms ({slowest / median:.1f}×)."
    )


def test_memory(benchmark, school):
    """Every student is asked about once, which is more than the cache holds."""
    folder, body = school[0], {"question_ids": ["q1"]}
    work = [
        [request(f"/students/s{n}/predictions", body) for n in range(first, STUDENTS, CONNECTIONS)]
        for first in range(CONNECTIONS)
    ]
    with serve(folder / "model", folder / "students.db", "--device", "cpu") as server:
        process = psutil.Process(server.process.pid)
        idle = process.memory_info().rss
        benchmark.group = "HTTP memory"
        benchmark.pedantic(send_all, (server.port, work))
        above = process.memory_info().rss - idle
    benchmark.extra_info.update(contender="Every student once", answers=STUDENTS, peak_bytes=above)
    print(f"\nIdle: {idle / 1e6:,.0f} MB. After {STUDENTS:,} students: {above / 1e6:,.0f} MB more.")


@pytest.mark.parametrize("cache_mb", [100, 0])
def test_a_student_with_a_long_history(measure, school, cache_mb):
    """With no cache, every request reads the student's state from the store."""
    folder, tracer, rows = school
    body = {"question_ids": ["q1"]}
    work = [[request(f"/students/long{n}/predictions", body) for n in range(LONG_STUDENTS)] * 10]
    with serve(folder / "model", folder / "students.db", "--device", "cpu", "--cache-mb", cache_mb) as server:
        first = send_all(server.port, [work[0][:LONG_STUDENTS]])
        with closing(Store(str(folder / "students.db"))) as store:
            wait_until(lambda: saved_states(store, tracer) == LONG_STUDENTS, "the states are saved")
        served = server.client.post("/students/long0/predictions", json=body).json()["probabilities"]
        asked = pd.DataFrame({"user_id": ["long0"], "question_id": ["q1"]})
        np.testing.assert_allclose(served, tracer.predict_proba(pd.concat([rows, asked]))[-1:], atol=1e-4)
        contender = "In memory" if cache_mb else "Not in memory"
        latency = measure(
            lambda: send_all(server.port, work),
            group="HTTP, a student with 20,000 answers",
            contender=contender,
            answers=len(work[0]),
            base=bool(cache_mb),
        )
    usual, first = np.median(latency) * 1000, np.median(first) * 1000
    print(f"\n{contender}: {usual:.2f} ms. The first request to a new server: {first:.1f} ms.")


def saved_states(store, tracer):
    with store.reading() as transaction:
        found = students.find(transaction, (f"long{n}" for n in range(LONG_STUDENTS)))
        return len(states.find(transaction, (s.number for s in found.values()), fingerprint(tracer.fitted)))
