"""`goodfast retrain` and `goodfast rollback`."""

import json
import logging
import shutil
from contextlib import closing
from itertools import count

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from typer.testing import CliRunner

import goodfast
from goodfast import KnowledgeTracer
from goodfast.checkpoint import folder
from goodfast.cli import app
from goodfast.errors import ModelFileError
from goodfast.serve import transfer
from goodfast.serve.retraining import earlier_models, retrain
from goodfast.serve.store.database import Store
from tests.serve.killing import is_killed
from tests.serve.running import in_process
from tests.serve.stores import erase


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GOODFAST_STORE", raising=False)


def term(days=3, students=40, seed=0):
    """Six answers a day from each student, by a Rasch model."""
    rng = np.random.default_rng(seed)
    ability, difficulty = rng.normal(0, 1, students), np.random.default_rng(0).normal(0, 1.5, 30)
    student, turn = np.divmod(np.arange(students * days * 6), days * 6)
    question = np.concatenate([rng.permutation(30)[: days * 6] for _ in range(students)])
    log = pd.DataFrame(
        {"user_id": [f"pupil{seed}.{s}" for s in student], "question_id": question, "day": turn // 6}
    )
    log["correct"] = rng.random(len(log)) < 1 / (1 + np.exp(difficulty[question] - ability[student]))
    log["timestamp"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(log.day * 1440 + turn, "min")
    return log.assign(concept_id=[f"c{q % 3}" for q in question], record_id=log.index)


def add(rows, address="students.db"):
    with closing(Store(address)) as store:
        transfer.import_log(store, goodfast.read_log(rows, keep_ids=True))


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == status and "pupil" not in result.output
    return json.loads(result.stdout)


def fingerprint(path="model"):
    return KnowledgeTracer.load(path).fitted.fingerprint


def trained_on(log):
    """The log's students, but for those whom the model held out."""
    ids = np.array(log.user_id.unique())
    return ids[KnowledgeTracer.load("model").fitted.record.holds(ids)]


def start(rows):
    KnowledgeTracer("irt", progress=False).fit(rows).save("model")
    add(rows)
    return fingerprint()


def test_from_a_catalogue_alone_to_a_model_that_equals_a_fresh_fit(caplog):
    log = term()
    catalogue = log[["question_id", "concept_id"]].drop_duplicates()
    KnowledgeTracer.pretrained(questions=catalogue, epochs=2).save("model")
    Store("students.db").close()
    assert run("retrain", "model")["outcome"] == "too early"

    add(log.drop(columns="concept_id"))
    with caplog.at_level(logging.DEBUG, "goodfast"):
        result = run("retrain", "model")
    assert result["outcome"] == "replaced" and "pupil" not in caplog.text
    assert [day["day"] for day in result["days"]] == ["2026-01-01", "2026-01-02", "2026-01-03"]
    fresh, later = KnowledgeTracer(epochs=2, progress=False).fit(log), term(seed=1)
    np.testing.assert_allclose(
        KnowledgeTracer.load("model").predict_proba(later), fresh.predict_proba(later), atol=1e-4
    )

    with in_process("model", "students.db"):
        assert run("retrain", "model")["outcome"] == "unchanged"


def test_a_model_from_a_catalogue_splits_posted_concepts_as_the_catalogues_were():
    pd.DataFrame({"question_id": ["q1"], "concept_id": ["ratios/surds"]}).to_csv("catalogue.csv", index=False)
    run("train", "--questions", "catalogue.csv", "--concept-separator", "/", "--out", "model")
    with in_process("model", "students.db") as client:
        client.put("/questions", json={"question_id": "q2", "concepts": "ratios/surds"}).raise_for_status()
        listed = client.get("/questions").json()["questions"]
    assert [question["concepts"] for question in listed] == [["ratios", "surds"]] * 2


def test_a_day_of_coin_flips_shows_in_the_figures_and_the_metrics():
    log = term(students=100)
    log.loc[log.day == 2, "correct"] = np.random.default_rng(5).random(600) < 0.5
    start(log[log.day == 0])
    add(log)
    *_, usual, flips = run("retrain", "model")["days"]
    assert (
        usual["auc"] > 0.7
        and abs(flips["auc"] - 0.5) < 0.06
        and flips["log_loss"] > np.log(2) > usual["log_loss"]
    )
    with in_process("model", "students.db") as client:
        assert f'goodfast_auc{{span="latest_day"}} {flips["auc"]}' in client.get("/metrics").text


def test_one_students_figures_would_tell_their_marks():
    log = term()
    start(log[log.day == 0])
    add(log[(log.day == 1) & (log.user_id == "pupil0.1")])
    day = run("retrain", "model")["days"][-1]
    assert {name for name, value in day.items() if value is not None} == {"day", "answers", "students"}


def test_a_clearly_worse_model_is_used_only_by_force_and_the_first_is_never_lost():
    log = term(students=100)
    KnowledgeTracer("irt", progress=False).fit(log).save("model")
    before, pupils = fingerprint(), trained_on(log)
    part, left_out = log[log.user_id.isin(pupils[:60])], len(pupils) - 60
    add(part.assign(correct=~part.correct))  # a part of the log was imported, with its marks reversed
    add(term(days=1, students=20, seed=1))
    result = run("retrain", "model", status=3)
    assert (result["outcome"], fingerprint()) == ("worse", before)
    assert result["models"] == [{"model": "model", "erased_students": left_out}]

    for seed in (2, 3):
        add(term(days=1, students=3, seed=seed))
        models = run("retrain", "model", "--force", "--keep", "1")["models"]
    assert [model["erased_students"] for model in models] == [0, 0, left_out]
    assert fingerprint(models[-1]["model"]) == before

    # A model that lacks only one erased student does not take its place.
    KnowledgeTracer("irt", progress=False).fit(part).save("model", overwrite=True)
    with closing(Store("students.db")) as store:
        erase(store, trained_on(part)[0])
    for seed in (4, 5):
        add(term(days=1, students=3, seed=seed))
        models = run("retrain", "model", "--force", "--keep", "1")["models"]
    assert len(models) == 3 and fingerprint(models[-1]["model"]) == before


@pytest.mark.parametrize("made_from_another_store", [False, True])
def test_a_few_answers_do_not_replace_a_model_whose_log_was_not_imported(made_from_another_store):
    log = term()
    KnowledgeTracer("irt", progress=False).fit(log).save("model")
    if made_from_another_store:
        add(log, "other.db")
        run("retrain", "model", "--store", "other.db")
    before = fingerprint()
    add(term(seed=1).head(2).assign(correct=[True, False]))
    assert (run("retrain", "model", status=3)["outcome"], fingerprint()) == ("incomplete", before)
    add(log)
    assert run("retrain", "model")["outcome"] == "replaced"


def test_late_answers_bring_no_advice_that_retrain_cannot_take(caplog):
    log = term()
    start(log[(log.day == 0) & ~(log.index % 18).isin([1, 3])])  # two of each student's answers come late
    held_out = 40 - len(trained_on(log))
    add(log)
    days = run("retrain", "model")["days"]
    # The record knows a student's longest pause, so only the late answer in that one is surely new.
    assert [day["answers"] for day in days] == [6 * held_out + (40 - held_out), 240, 240]
    assert "--trained-on" not in caplog.text


def test_erased_students_are_counted_after_a_move_to_another_store():
    log = term()
    start(log[log.day == 0])
    add(log)
    run("retrain", "model")
    # A newcomer takes the number that the erased student had in the first store.
    add(pd.concat([log[log.user_id != "pupil0.7"], term(students=1, seed=1)]), "moved.db")
    models = run("retrain", "model", "--store", "moved.db")["models"]
    assert [model["erased_students"] for model in models] == [0, 1, 1]


def test_an_erased_student_leaves_the_weights_and_the_kept_models_are_named():
    log = term()
    start(log[log.day == 0])
    add(log)
    run("retrain", "model")
    with closing(Store("students.db")) as store:
        erase(store, "pupil0.7")
    without = log[log.user_id != "pupil0.7"]
    assert [model["erased_students"] for model in run("retrain", "model")["models"]] == [0, 1, 1]
    fresh = KnowledgeTracer("irt", progress=False).fit(without)
    np.testing.assert_allclose(
        KnowledgeTracer.load("model").predict_proba(log), fresh.predict_proba(log), atol=1e-5
    )

    add(log[log.user_id == "pupil0.7"].tail(1))  # coming back does not make the erased answers theirs again
    assert [model["erased_students"] for model in run("retrain", "model")["models"]] == [0, 0, 1, 1]
    assert run("retrain", "model", "--keep", "0")["models"] == [{"model": "model", "erased_students": 0}]


def test_when_everyone_is_erased_force_returns_to_the_model_as_it_ships():
    log = term(days=1, students=8)
    KnowledgeTracer(epochs=1, progress=False).fit(log).save("model")
    add(log)
    with closing(Store("students.db")) as store:
        for pupil in log.user_id.unique():
            erase(store, pupil)
    result = run("retrain", "model")
    assert (result["outcome"], result["models"][0]["erased_students"]) == ("too early", 8)
    result = run("retrain", "model", "--force", "--keep", "0")
    assert (result["outcome"], result["models"]) == ("replaced", [{"model": "model", "erased_students": 0}])
    shipped = KnowledgeTracer.pretrained(questions=log[["question_id", "concept_id"]].drop_duplicates())
    np.testing.assert_allclose(
        KnowledgeTracer.load("model").predict_proba(log), shipped.predict_proba(log), atol=1e-6
    )
    add(term(days=1, students=8, seed=1))
    assert run("retrain", "model")["outcome"] == "replaced"


def test_forgetting_a_student_does_not_hide_that_the_weights_hold_them():
    start(term())
    with closing(Store("students.db")) as store:
        erase(store, "pupil0.7")
    assert run("forget", "model", "pupil0.7")["removed"] == 1
    assert [model["erased_students"] for model in run("retrain", "model")["models"]] == [0, 1]


def test_a_student_is_forgotten_by_the_kept_models_too():
    log = term()
    start(log)
    [gone, stays] = trained_on(log)[:2]
    with closing(Store("students.db")) as store:
        erase(store, gone)
    run("retrain", "model", "--force")
    assert run("forget", "model", gone, "nobody") == {"model": "model", "removed": 1, "not_in_record": 1}
    run("rollback", "model")
    assert gone not in trained_on(log) and stays in trained_on(log)


def test_rollback_goes_back_a_model_at_a_time_and_stays_until_the_store_changes():
    log = term()
    history = [start(log[log.day == 0])]
    for day in (1, 2):
        add(log[log.day == day])
        run("retrain", "model")
        run("retrain", "model", "--force")  # it gives the same model again
        history.append(fingerprint())
    assert len(set(history)) == 3
    for expected in (1, 0):
        withdrawn = run("rollback", "model")["withdrawn"]
        assert (fingerprint(), fingerprint(withdrawn)) == (history[expected], history[expected + 1])
        assert run("retrain", "model")["outcome"] == "unchanged"
    with pytest.raises(ModelFileError, match="no earlier model"):
        run("rollback", "model")


def test_rollback_rescues_a_damaged_model(tmp_path):
    log = term()
    first = start(log[log.day == 0])
    add(log)
    run("retrain", "model")
    next(tmp_path.glob("model/weights-*")).write_bytes(b"")
    assert run("rollback", "model")["withdrawn"] is None and fingerprint() == first


def test_two_runs_at_once_do_no_harm(tmp_path):
    log = term()
    first = start(log[log.day == 0])
    add(log[log.day == 1])
    with FileLock(tmp_path / "model/earlier/.retraining.lock"):
        assert run("retrain", "model")["outcome"] == "busy"
    run("retrain", "model")
    add(log)
    with closing(Store("students.db")) as store:
        result = retrain.retrain(
            tmp_path / "model", store, keep=5, show_days=lambda _: run("rollback", "model")
        )
    assert (result.outcome, fingerprint()) == ("overtaken", first)


def test_requests_are_read_as_before_and_the_models_inputs_stay():
    log = term().assign(hints=lambda rows: rows.index % 3)
    log["timestamp"] = log.timestamp.astype("datetime64[s]").astype(int)
    numbers = pd.DataFrame(
        {"question_id": range(30), "length": np.arange(30.0), "template": list("abc") * 10}
    )
    settings = {
        "epochs": 1,
        "features": ["hints"],
        "questions": numbers,
        "timestamps": "start",
        "progress": False,
    }
    before = KnowledgeTracer(**settings).fit(log[log.day == 0], time_unit="s")
    before.save("model")
    with closing(Store("students.db")) as store:
        transfer.import_log(store, before.read(log, keep_ids=True))
    run("retrain", "model", "--force")
    after, fresh = KnowledgeTracer.load("model"), KnowledgeTracer(**settings).fit(log, time_unit="s")
    assert after.fitted.schema == before.fitted.schema
    assert after.fitted.vocabulary.extras.number_names == before.fitted.vocabulary.extras.number_names
    np.testing.assert_allclose(after.predict_proba(log), fresh.predict_proba(log), atol=1e-4)


def test_a_kill_at_any_step_leaves_a_model_and_the_way_back(tmp_path):
    log, model = term(), tmp_path / "model"
    for day in range(3):
        KnowledgeTracer("irt", progress=False).fit(log[log.day <= day]).save(f"day{day}")
    first, second, third = (folder.read(f"day{day}") for day in range(3))
    earlier_models.replace(shutil.copytree("day0", tmp_path / "before"), first, second)

    def swap():
        earlier_models.replace(model, second, third)
        earlier_models.prune(model, 2)

    def in_use():
        saved = folder.read(model)
        return [earlier_models.is_same_model(saved, each) for each in (first, second, third)].index(True)

    for work, outcomes in ((swap, {1, 2}), (lambda: earlier_models.roll_back(model), {0, 1})):
        seen = set()
        for step in count():
            shutil.rmtree(model, ignore_errors=True)
            shutil.copytree("before", model)
            killed = is_killed(work, step)
            seen.add(left := in_use())
            for expected in reversed(range(left)):
                earlier_models.roll_back(model)
                assert in_use() == expected
            if not killed:
                break
        assert seen == outcomes
