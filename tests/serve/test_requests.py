"""Requests against one real server: results, refusals, limits and the schema."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pandas as pd
import psutil
import pytest

from goodfast.serve.limits import MAX_BODY_BYTES
from goodfast.serve.messages.fields import MAX_ID_LENGTH, MAX_LIST
from tests.serve.running import PATIENCE_S, serve
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school

RIGHT = {"question_id": "q1", "correct": True}
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    with serve(model, tmp_path_factory.mktemp("store") / "students.db") as server:
        yield server
        assert "Traceback" not in server.output


@pytest.fixture
def client(server):
    return server.client


def predicted(client, student, **more):
    response = client.post(f"/students/{student}/predictions", json={"question_ids": QUESTIONS, **more})
    return response.raise_for_status().json()["probabilities"]


def test_students_served_at_once_each_equal_the_batch(server, tracer):
    def follow(group):
        student, rows = group
        later = int(rows.timestamp.max()) + 86_400_000
        with server.new_client() as client:
            # The first answer comes late, and the second twice.
            for answer in np.array(bodies(rows))[[1, *range(1, len(rows)), 0]]:
                client.post(f"/students/{student}/answers", json=answer).raise_for_status()
                last = predicted(client, student, timestamp=later)
        return rows, later, last

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(follow, school(students=6, seed=2).groupby("user_id")))
    for rows, later, last in results:
        np.testing.assert_allclose(last, batch_prediction(tracer, rows, timestamp=later), atol=1e-4)


def test_an_answer_delivered_twice_with_no_id_counts_as_it_does_in_a_log(client, tracer):
    rows = school(students=1, seed=9).head(5)
    rows = pd.concat([rows, rows[-1:]]).assign(timestamp=lambda r: r.timestamp // 60_000 * 60_000 + 20_123)
    answers = [answer | {"record_id": None} for answer in bodies(rows)]
    assert client.post("/students/dee/answers", json=answers).json() == {
        "stored": 5,
        "repeated": 1,
        "conflicting": 0,
    }
    np.testing.assert_allclose(predicted(client, "dee"), batch_prediction(tracer, rows), atol=1e-4)


def test_a_students_record_can_be_read_erased_and_posted_again(client, tracer):
    given = {
        "question_id": 7,
        "correct": 0,
        "record_id": 12,
        "concepts": ["b", "a"],
        "timestamp": "2025-03-01T10:30:00.250+01:00",
        "elapsed_ms": 1500,
        "bundle_id": "quiz 1",
        "features": {"hints": 2, "mode": "test"},
    }
    stored = given | {"question_id": "7", "record_id": "12", "concepts": ["a", "b"]}
    stored["timestamp"] = "2025-03-01T09:30:00.250000Z"
    new = tracer.student().predict(QUESTIONS)

    assert client.get("/students/eve").status_code == client.delete("/students/eve").status_code == 404
    np.testing.assert_allclose(predicted(client, "eve"), new, atol=1e-5)
    assert client.get("/students/eve").status_code == 404  # asking stores nothing
    assert client.post("/students/eve/predictions", json={"question_ids": QUESTIONS}).json()["unknown"] == [
        "never seen"
    ]

    assert client.post("/students/eve/answers", json=[given, given]).json() == {
        "stored": 1,
        "repeated": 1,
        "conflicting": 0,
    }
    record, before = client.get("/students/eve").json(), predicted(client, "eve")
    assert record == {"user_id": "eve", "answers": [stored]}

    assert client.delete("/students/eve").status_code == 204
    assert client.get("/students/eve").status_code == 404
    np.testing.assert_allclose(predicted(client, "eve"), new, atol=1e-5)

    client.post("/students/eve/answers", json=record["answers"]).raise_for_status()
    assert (client.get("/students/eve").json(), predicted(client, "eve")) == (record, before)


def test_mastery_and_recommendations_are_students(client, tracer):
    rows = school(students=1, seed=3).head(6)
    student, later = tracer.student(rows), int(rows.timestamp.max()) + 30 * 86_400_000
    client.post("/students/fay/answers", json=bodies(rows)).raise_for_status()
    concept = rows.concept_id.iloc[0]

    for options in ({}, {"concepts": [concept], "timestamp": later}):
        served = pd.DataFrame(client.get("/students/fay/mastery", params=options).json()["mastery"])
        served["last_seen"] = pd.to_datetime(served.last_seen, format="ISO8601").dt.as_unit("ms")
        expected = student.mastery_table(**options).reset_index().astype({"status": str})
        expected.loc[expected.answers == 0, ["mastery", "low", "high"]] = np.nan
        pd.testing.assert_frame_equal(served, expected, check_dtype=False, atol=1e-5)

    for options in (
        {},
        {"count": 3, "target": 0.5, "concept": [concept], "exclude_seen": True},
        {"goal": "review", "timestamp": later},
        {"goal": "assess"},
        {"among": ["q1", "q2"]},
    ):
        served = client.get("/students/fay/recommendations", params=options).json()["recommendations"]
        expected = student.recommend(**options, seed="fay")
        assert len(expected)
        pd.testing.assert_frame_equal(pd.DataFrame(served), expected, check_dtype=False, atol=1e-5)

    assert client.get("/students/fay/ability").json() == pytest.approx(student.ability()._asdict())
    served = pd.DataFrame(client.get("/students/fay/due?retention=0.8").json()["due"])
    expected = student.due(0.8)
    assert served.question_id.tolist() == expected.question_id.tolist()
    assert pd.to_datetime(served.due).tolist() == expected.due.tolist()


@pytest.mark.parametrize("student", ["a/mastery", "50%25", "x' OR '1'='1", 'é "{}" \\ 😀', "a?b#c"])
def test_ids_stay_text(server, client, student):
    path = f"/students/{quote(student, safe='')}"
    client.post(f"{path}/answers", json={"question_id": student, "correct": 1}).raise_for_status()
    record = client.get(path).json()
    assert (record["user_id"], [answer["question_id"] for answer in record["answers"]]) == (
        student,
        [student],
    )
    for text in (server.output, client.get("/metrics").text):
        assert student not in text and path not in text


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("question_id", ""),
        ("question_id", None),
        ("question_id", ["q1"]),
        ("question_id", "a\0b"),
        ("question_id", "\ud800"),
        ("question_id", "q" * (MAX_ID_LENGTH + 1)),
        ("correct", 0.5),
        ("correct", "yes"),
        ("correct", float("nan")),
        ("credit", 1.5),
        ("record_id", 1.5),
        ("concepts", [["a"]]),
        ("concepts", list(range(65))),
        ("concepts", ";".join(map(str, range(65)))),
        ("timestamp", "the day before"),
        ("timestamp", "0001-01-01T00:00:00+10:00"),
        ("timestamp", 1e29),
        ("timestamp", float("inf")),
        ("elapsed_ms", [3]),
        ("features", {"hints": [1]}),
        ("timestmap", 1),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_field_is_named_and_nothing_is_stored(client, field, value):
    response = client.post(
        "/students/gus/answers", content=json.dumps([RIGHT, RIGHT | {field: value}]), headers=JSON
    )
    assert response.status_code == 422
    assert [problem["loc"][:3] for problem in response.json()["detail"]] == [["body", 1, field]]
    assert client.get("/students/gus").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "location"),
    [
        ("POST", "gus/answers", {"question_id": "q1"}, ["body", 0, "correct"]),
        ("POST", "gus/answers", [RIGHT] * (MAX_LIST + 1), ["body"]),
        ("POST", "gus/predictions", {"question_ids": ["q1"] * (MAX_LIST + 1)}, ["body", "question_ids"]),
        ("POST", "gus/predictions", {"question_ids": ["q1"], "concepts": []}, ["body", "concepts"]),
        ("POST", "%20/answers", RIGHT, ["path", "id"]),
        ("GET", "%ff", None, ["path", "id"]),
        ("GET", "gus/recommendations?count=0", None, ["query", "count"]),
        ("GET", "gus/recommendations?concept=unheard", None, ["query"]),
        ("GET", "gus/mastery?timestamp=yesterday", None, ["query", "timestamp"]),
        ("GET", "gus/mastery?count=1", None, ["query", "count"]),
    ],
)
def test_other_bad_requests_are_named(client, method, path, body, location):
    response = client.request(method, f"/students/{path}", json=body)
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, location)


@pytest.mark.parametrize("body", [b"{", b"", b"\xff", b"[" * 100_000, b"3"], ids=lambda body: ascii(body[:3]))
def test_a_body_that_is_no_answer_is_refused(client, body):
    response = client.post("/students/gus/answers", content=body, headers=JSON)
    assert response.status_code in (400, 422) and response.json()["detail"][0]["loc"][0] == "body"


def test_milliseconds_may_be_sent_as_text(client):
    client.post("/students/ivy/answers", json=RIGHT | {"timestamp": "1701021512345"}).raise_for_status()
    assert client.get("/students/ivy").json()["answers"][0]["timestamp"] == "2023-11-26T17:58:32.345000Z"


def test_the_largest_requests_are_served(client):
    assert client.post("/students/hal/answers", json=[RIGHT] * MAX_LIST).json()["stored"] == MAX_LIST
    response = client.post("/students/hal/predictions", json={"question_ids": list(range(MAX_LIST))})
    assert len(response.json()["probabilities"]) == MAX_LIST
    assert client.post("/students/hal/predictions", json={"question_ids": []}).json() == {"probabilities": []}


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_before_it_ends(server, chunked):
    head = b"POST /students/gus/answers HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    if chunked:
        head += b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % (MAX_BODY_BYTES + 1) + b" " * (
            MAX_BODY_BYTES + 1
        )
    else:
        head += b"Content-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1)
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
        connection.sendall(head)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example"},
        {"host": "other.example", "origin": "http://other.example", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.other.example"},
        {"host": "localhost:80@other.example"},
    ],
    ids=str,
)
def test_a_web_page_cannot_reach_the_service(client, headers):
    for method, path in (("POST", "gus/answers"), ("GET", "gus"), ("DELETE", "gus"), ("OPTIONS", "gus")):
        response = client.request(method, f"/students/{path}", json=RIGHT, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers
    assert client.get("/students/gus").status_code == 404


def test_a_form_cannot_post_an_answer(client):
    for headers in ({}, {"content-type": "text/plain"}):
        response = client.post("/students/gus/answers", content=json.dumps(RIGHT), headers=headers)
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (
            422,
            ["header", "content-type"],
        )


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1", "[::1]:8000"])
def test_health_names_the_model_under_any_loopback_name(client, tracer, host):
    model = client.get("/health", headers={"host": host, "sec-fetch-site": "none"}).json()["model"]
    assert model == {"name": "tally", "fingerprint": tracer.fitted.fingerprint, "outdated": False}


def test_metrics_count_requests_by_route(client):
    def count():
        name = 'goodfast_request_seconds_count{route="predictions",status="200"} '
        return float(client.get("/metrics").text.partition(name)[2].split()[0])

    predicted(client, "ida")
    before = count()
    predicted(client, "ida")
    assert count() == before + 1


def test_the_server_has_loaded_no_library_that_only_training_needs(server):
    files = " ".join(part.path for part in psutil.Process(server.process.pid).memory_maps())
    assert "numpy" in files and not any(name in files for name in ("torch", "sklearn", "matplotlib"))


def test_schemathesis_finds_no_fault(server, tmp_path):
    """Two checks are left out. Which concepts exist depends on the model, so the schema cannot say which
    requests succeed; and an erased student is a new one, not a missing one, to every route but two."""
    options = (
        "--checks all --exclude-checks positive_data_acceptance,use_after_free --seed 0 --max-examples 6 "
        "--phases coverage,fuzzing --suppress-health-check all --request-timeout 300"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += options.split()
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Tested: 20" in done.stdout, done.stdout + done.stderr
