"""What a platform says about its school: the catalogue, corrections, groups and the list of students."""

import shutil

import numpy as np
import pandas as pd
import pytest

import goodfast
from goodfast.serve import service
from tests.serve.running import in_process, wait_until
from tests.serve.school import QUESTIONS, batch_prediction, bodies, school

RIGHT = {"question_id": "q1", "correct": True}


@pytest.fixture
def client(model, address):
    with in_process(model, address) as client:
        yield client


def offered(client, **options):
    response = client.get("/students/new/recommendations", params={"count": 99, **options})
    return {
        row["question_id"]: row["concept_id"] for row in response.raise_for_status().json()["recommendations"]
    }


def pages(client, path, name):
    items, query = [], {"limit": 2}
    while True:
        page = client.get(path, params=query).json()
        items.append(page[name])
        if page["next"] is None:
            return items
        query["after"] = page["next"]


def test_a_change_to_the_catalogue_reaches_another_worker_at_once(client, model, address):
    with in_process(model, address) as other:
        before = offered(other)
        added = [{"question_id": "a/b", "concepts": "surds", "course": 9}, {"question_id": "q1", "course": 9}]
        client.put("/questions", json=added).raise_for_status()
        assert offered(other, course=9) == {"a/b": "surds", "q1": before["q1"]}
        assert client.delete("/questions/a%2Fb").status_code == 204
        assert offered(other) == before
        assert client.delete("/questions/unheard").status_code == 404

        listed = [question for page in pages(other, "/questions", "questions") for question in page]
        assert listed[0] == {"question_id": "a/b", "concepts": ["surds"], "course": "9", "retired": True}
        assert [question["question_id"] for question in listed[1:]] == sorted(before)
        assert client.put("/questions", json=listed).json() == {"questions": listed}

        client.put("/questions", json=[{"question_id": "a/b"}, {"question_id": "q1", "course": None}])
        assert offered(other, course=9) == {"a/b": "surds"}

        twice = [{"question_id": "twice", "concepts": "surds"}, {"question_id": "twice", "course": 10}]
        client.put("/questions", json=twice).raise_for_status()
        assert offered(other, course=10) == {"twice": "surds"}


def test_the_catalogue_outlives_a_model_that_knows_none_of_it(model, tmp_path, monkeypatch):
    def put_in_use(tracer):
        tracer.save(live, overwrite=True)
        wait_until(lambda: tracer.fitted.fingerprint in client.get("/health").text, "the model is in use")

    monkeypatch.setattr(service, "BACKGROUND_INTERVAL_S", 0.05)
    with in_process(live := shutil.copytree(model, tmp_path / "live"), tmp_path / "students.db") as client:
        client.put("/questions", json={"question_id": "fresh", "concepts": ["surds"]}).raise_for_status()
        client.delete("/questions/q1").raise_for_status()
        before = offered(client)
        no_concepts = school().drop(columns="concept_id")
        put_in_use(goodfast.KnowledgeTracer("irt", progress=False).fit(no_concepts))
        assert offered(client).keys() == before.keys()
        put_in_use(goodfast.KnowledgeTracer.pretrained())
        assert offered(client) == before

        # A model's own changes hold, except where a request has spoken.
        edited = goodfast.KnowledgeTracer.load(model).retire_questions(["q2", "q3"])
        client.put("/questions", json={"question_id": "q3"}).raise_for_status()
        put_in_use(edited)
        assert before.keys() - offered(client).keys() == {"q2"}


def test_corrections_apply_together_or_not_at_all(client, tracer):
    def predicted():
        return client.post("/students/ann/predictions", json={"question_ids": QUESTIONS}).json()[
            "probabilities"
        ]

    rows = school(students=1, seed=3).head(8).astype({"correct": int})
    posted = bodies(rows)
    client.post("/students/ann/answers", json=posted).raise_for_status()
    before, named = predicted(), [{"user_id": "ann", "record_id": answer["record_id"]} for answer in posted]
    changes = [
        named[0] | {"correct": 1 - posted[0]["correct"]},
        named[1] | {"credit": 0.5},
        named[7] | {"void": True},
    ]

    for wrong, field in (
        (named[2] | {"user_id": "bob", "correct": 1}, "record_id"),
        (named[2], "void"),
        (named[2] | {"credit": 2}, "credit"),
    ):
        response = client.patch("/answers", json=[*changes, wrong])
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", 3, field])
        assert predicted() == pytest.approx(before, abs=1e-6)

    assert client.patch("/answers", json=changes).json() == {"corrected": 3}
    after = rows.assign(credit=[np.nan, 0.5, *[np.nan] * 6])[:7]
    after.loc[after.index[0], "correct"] ^= 1
    np.testing.assert_allclose(predicted(), batch_prediction(tracer, after), atol=1e-4)
    assert client.post("/students/ann/answers", json=posted).json() == {
        "stored": 0,
        "repeated": 8,
        "conflicting": 2,
    }
    record = client.get("/students/ann").json()
    assert (record["answers"][1]["credit"], record["voided"][0]["record_id"]) == (0.5, posted[7]["record_id"])


def test_students_are_listed_a_page_at_a_time(client):
    assert pages(client, "/students", "user_ids") == [[]]
    for student in "dbca":
        client.post(f"/students/{student}/answers", json=RIGHT).raise_for_status()
    assert pages(client, "/students", "user_ids") == [["a", "b"], ["c", "d"]]


def test_a_groups_mastery_is_that_of_its_students(client, tracer):
    rows = school(students=4, seed=5)
    for student, own in rows.groupby("user_id"):
        client.post(f"/students/{student}/answers", json=bodies(own)).raise_for_status()
    assert client.get("/groups/7b/mastery").status_code == 404
    for members in (["s4"], [], ["s3", "s1", "s2", "not here yet"]):
        client.put("/groups/7b", json={"user_ids": members}).raise_for_status()
        assert client.get("/groups/7b").json() == {"group_id": "7b", "user_ids": sorted(members)}
        served = pd.DataFrame(client.get("/groups/7b/mastery").json()["mastery"])
        assert set(served.get("user_id", [])) == set(members) - {"not here yet"}
    expected = (
        tracer.class_mastery(rows[rows.user_id != "s4"]).drop(columns="last_seen").astype({"status": str})
    )
    pd.testing.assert_frame_equal(served.drop(columns="last_seen"), expected, check_dtype=False, atol=1e-4)

    assert client.get("/students/s1").json()["groups"] == ["7b"]
    assert [client.delete(f"/students/{s}").status_code for s in ("s1", "not here yet")] == [204, 204]
    assert client.get("/groups/7b").json()["user_ids"] == ["s2", "s3"]
    assert [client.delete("/groups/7b").status_code for _ in range(2)] == [204, 404]
    assert "groups" not in client.get("/students/s2").json()


def test_a_groups_report_is_about_its_students_alone(model, tmp_path):
    names = {"s1": "<b>Ann", "s2": "Bobby", "s3": "Outsider"}
    with in_process(model, tmp_path / "students.db") as client:
        client.put("/groups/<i>7b", json={"user_ids": ["<b>Ann", "Bobby"]}).raise_for_status()
        assert client.get("/groups/<i>7b/report").status_code == 404
        for student, own in school(students=3, seed=5).groupby("user_id"):
            client.post(f"/students/{names[student]}/answers", json=bodies(own)).raise_for_status()
        response = client.get("/groups/<i>7b/report?timestamp=2030-01-01").raise_for_status()
    assert response.headers["content-type"].startswith("text/html")
    assert all(text in response.text for text in ("&lt;b&gt;Ann", "Bobby", "&lt;i&gt;7b"))
    assert not any(text in response.text for text in ("<b>Ann", "<i>7b", "Outsider"))


def test_a_report_puts_no_advice_for_a_command_in_the_log(model, tmp_path, capfd):
    answers = [{"question_id": f"q{n}", "correct": n % 2} for n in range(1, 6)]  # not as they were trained on
    with in_process(model, tmp_path / "students.db") as client:
        client.put("/groups/7b", json={"user_ids": ["s1", "s2"]}).raise_for_status()
        for student in ("s1", "s2"):
            client.post(f"/students/{student}/answers", json=answers).raise_for_status()
        client.get("/groups/7b/report").raise_for_status()
    assert "--trained-on" not in capfd.readouterr().err
