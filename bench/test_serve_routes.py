"""Every request and store command on a small and a large school. Run with -s to see the CPU times."""

import itertools
import time
from contextlib import closing

import pandas as pd
import psutil
import pytest

import goodfast
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import export_log, import_log
from tests.serve.running import serve

# The school's shape, and the answers of the student who is asked about.
SHAPES = {
    "30 students": ({"students": 30, "answers": 30}, 30),
    "100,000 questions": ({"students": 4000, "answers": 50, "questions": 100_000, "concepts": 500}, 20_000),
}
ticks = itertools.count(2_000_000_000_000, 1000)  # after every stored answer


def answer(timestamp=None):
    now = next(ticks)
    return {"question_id": "q1", "correct": True, "record_id": f"r{now}", "timestamp": timestamp or now}


def predict(client, questions=1):
    body = {"question_ids": [f"q{n + 1}" for n in range(questions)]}
    return client.post("/students/ann/predictions", json=body)


def answer_then(client, request, timestamp=None):
    client.post("/students/ann/answers", json=answer(timestamp)).raise_for_status()
    return request(client)


def fill_and_erase(client):
    client.post("/students/bob/answers", json=[answer() for _ in range(1000)]).raise_for_status()
    return client.delete("/students/bob")


def correct_then_predict(client):
    client.post("/students/ann/answers", json=(given := answer())).raise_for_status()
    client.patch("/answers", json={"user_id": "ann", "record_id": given["record_id"], "correct": False})
    return predict(client)


def add_question_then_predict(client):
    client.put("/questions", json={"question_id": f"new{next(ticks)}", "concepts": "c1"}).raise_for_status()
    return predict(client)


REQUESTS = {
    "one prediction": predict,
    "1,000 predictions": lambda client: predict(client, 1000),
    "an answer, then a prediction": lambda client: answer_then(client, predict),
    "an answer, then mastery": lambda client: answer_then(client, lambda c: c.get("/students/ann/mastery")),
    "an answer, then recommendations": lambda client: answer_then(
        client, lambda c: c.get("/students/ann/recommendations")
    ),
    "a late answer, then a prediction": lambda client: answer_then(client, predict, 1_000_000_000_000),
    "the student's record": lambda client: client.get("/students/ann"),
    "1,000 answers, then erasing them": fill_and_erase,
    "a correction, then a prediction": correct_then_predict,
    "a new question, then a prediction": add_question_then_predict,
    "health": lambda client: client.get("/health"),
    "metrics": lambda client: client.get("/metrics"),
}


@pytest.fixture(scope="module", params=SHAPES)
def school(request, tmp_path_factory):
    (shape, answers), folder = SHAPES[request.param], tmp_path_factory.mktemp("routes")
    table = goodfast.simulate(**shape)
    goodfast.KnowledgeTracer(epochs=1, device="cpu", progress=False).fit(table).save(folder / "model")
    table = pd.concat([table[answers:], table[:answers].assign(user_id="ann")])
    return f"HTTP: {request.param}, and a student with {answers:,} answers", folder, table


@pytest.mark.parametrize("command", ["import", "export"])
def test_store(measure, school, tmp_path, command):
    name, _, table = school
    with closing(Store(str(tmp_path / "students.db"))) as store:
        commands = {
            "import": lambda: import_log(store, goodfast.read_log(table, keep_ids=True)).stored,
            "export": lambda: export_log(store, tmp_path / "out.parquet"),
        }
        if command == "export":
            commands["import"]()
        start = time.process_time()
        count = measure(commands[command], group=name, contender=command, answers=len(table), once=True)
        print(f"\n{name}, store {command}: {count / (time.process_time() - start):,.0f} answers a second.")
    assert count == len(table)


@pytest.fixture(scope="module")
def server(school):
    _, folder, table = school
    with closing(Store(str(folder / "students.db"))) as store:
        import_log(store, goodfast.read_log(table[table.user_id == "ann"]))
    with serve(folder / "model", folder / "students.db", "--device", "cpu") as server:
        yield server


@pytest.mark.parametrize("request_name", REQUESTS)
def test_request(measure, school, server, request_name):
    process, calls = psutil.Process(server.process.pid), itertools.count()

    def run():
        next(calls)
        REQUESTS[request_name](server.client).raise_for_status()

    run()
    start = sum(process.cpu_times()[:2])
    measure(run, group=school[0], contender=request_name, answers=1)
    each = (sum(process.cpu_times()[:2]) - start) / (next(calls) - 1)
    print(f"\n{school[0]}, {request_name}: {each * 1000:.1f} ms of the server's CPU.")
