"""Extra features go through requests, the store and its export, also to a model that is trained later."""

import shutil
from contextlib import closing

import numpy as np
import pandas as pd

import goodfast
from goodfast.serve.store.database import Store
from goodfast.serve.transfer import export_log
from tests.serve.running import in_process, serve, wait_until
from tests.serve.school import QUESTIONS, bodies, school


def test_features_reach_a_model_that_was_not_there_when_they_were_stored(model, tmp_path):
    log, rng = school(), np.random.default_rng(0)
    log["hints"], log["mode"] = rng.poisson(1, len(log)), rng.choice(["quiz", "2"], len(log))
    log["correct"] = (log["mode"] == "2") & (log.hints.shift() < 2)
    later = goodfast.KnowledgeTracer(progress=False).fit(
        log, features=["hints", "mode"], known_before=["mode"]
    )
    rows = log[log.user_id == "s1"]
    # With no model to say which is text and which a number, a client may send either as the other.
    answers = [
        answer | {"features": {"hints": str(row.hints), "mode": 2 if row.mode == "2" else row.mode}}
        for answer, row in zip(bodies(rows), rows.itertuples(), strict=True)
    ]

    with serve(live := shutil.copytree(model, tmp_path / "live"), tmp_path / "students.db") as server:
        client = server.client
        client.post("/students/ann/answers", json=answers[:-3]).raise_for_status()
        later.save(live, overwrite=True)
        wait_until(lambda: later.fitted.fingerprint in client.get("/health").text, "the new model is live")
        client.post("/students/ann/answers", json=answers[-3:]).raise_for_status()
        served = {}
        for mode in ("quiz", "2"):
            body = {"question_ids": QUESTIONS, "features": {"mode": mode}}
            served[mode] = client.post("/students/ann/predictions", json=body).json()["probabilities"]
            asked = pd.DataFrame({"user_id": "s1", "question_id": QUESTIONS, "mode": mode})
            batch = later.predict_proba(pd.concat([rows, asked]))[len(rows) :]
            np.testing.assert_allclose(served[mode], batch, atol=1e-4)
        assert np.divide(served["2"], served["quiz"]).min() > 2  # no answer in a quiz was right

        refused = client.post("/students/ann/answers", json=answers[0] | {"features": {"hints": "many"}})
        assert refused.json()["detail"][0]["loc"] == ["body", 0, "features", "hints"]

    with closing(Store(str(tmp_path / "students.db"))) as store:
        export_log(store, tmp_path / "out.parquet")
    np.testing.assert_allclose(
        later.predict_proba(tmp_path / "out.parquet"), later.predict_proba(rows), atol=1e-4
    )


def test_text_that_is_no_usable_number_counts_as_absent_in_the_store_as_it_does_live(model, tmp_path):
    log, store = school(students=10), tmp_path / "students.db"
    later = goodfast.KnowledgeTracer(epochs=1, progress=False).fit(log.assign(hints=1), features=["hints"])
    later.save(tmp_path / "later")
    texts, asked = ["inf", "1e200", "1e35", "many", "3"], {"question_ids": ["q1"]}
    with in_process(model, store) as client:
        for text in texts:
            answer = {"question_id": "q2", "correct": True, "features": {"hints": text}}
            client.post(f"/students/{text}/answers", json=answer).raise_for_status()
    with in_process(tmp_path / "later", store) as client:
        served = [
            client.post(f"/students/{t}/predictions", json=asked).json()["probabilities"] for t in texts
        ]
    with closing(Store(str(store))) as opened:
        export_log(opened, tmp_path / "out.parquet")
    next_rows = pd.DataFrame({"user_id": texts, "question_id": "q1", "goodfast_order": len(texts)})
    rows = pd.concat([pd.read_parquet(tmp_path / "out.parquet"), next_rows])
    np.testing.assert_allclose(np.ravel(served), later.predict_proba(rows)[len(texts) :], atol=1e-5)
