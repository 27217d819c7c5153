import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError, DataError, OutputError
from goodfast.models.model import Model

LOG = simulate(150, 30)
QUESTIONS = ["q1", "q2", "q77", "never seen"]


@pytest.fixture(scope="module", params=["end", "start"])
def tracer(request):
    options = {"epochs": 4, "members": 2, "d_model": 16, "window": 10, "timestamps": request.param}
    return KnowledgeTracer(**options, device="cpu", progress=False).fit(LOG)


def rows_of(student):
    return LOG[LOG["user_id"] == student]


def observe(student, rows):
    for row in rows.itertuples():
        student.observe(row.question_id, row.correct, timestamp=row.timestamp, elapsed_ms=row.elapsed_ms)
    return student


@pytest.mark.parametrize("answers", [0, 1, 10, 17])
def test_predict_is_predict_proba_had_each_question_come_next(tracer, answers):
    history, now = rows_of("s1")[:answers], rows_of("s1")["timestamp"].iloc[answers]
    concepts = [None, "ratios;graphs", None, "a new concept"]
    asked = pd.DataFrame(
        {"user_id": "s1", "question_id": QUESTIONS, "concept_id": concepts, "timestamp": now}
    )
    want = [
        tracer.predict_proba(pd.concat([history, asked[i : i + 1].assign(correct=1)]))[-1] for i in range(4)
    ]
    half = observe(tracer.student(history[: answers // 2]), history[answers // 2 :])
    for student in (tracer.student(history), half):
        np.testing.assert_allclose(student.predict(QUESTIONS, concepts, now), want, atol=1e-4)


def test_asking_changes_nothing(tracer):
    asked, left_alone = tracer.student(), observe(tracer.student(), rows_of("s2"))
    for i in range(len(left_alone)):
        observe(asked, rows_of("s2")[i : i + 1]).predict(QUESTIONS, "another concept")
    asked.mastery(), asked.recommend(), asked.mastery_over_time(points=2)
    np.testing.assert_allclose(asked.predict(QUESTIONS), left_alone.predict(QUESTIONS), atol=1e-5)


def test_a_prediction_computes_only_the_new_answer_and_the_candidates(tracer, monkeypatch):
    student = tracer.student(rows_of("s1")[:16])
    student.predict("q1")
    tokens, probability = [], Model.probability
    monkeypatch.setattr(Model, "probability", lambda m, b: tokens.append(len(b.steps)) or probability(m, b))
    student.observe("q5", True)
    student.predict(QUESTIONS), student.predict("q1")
    assert tokens == [1 + len(QUESTIONS), 1]


def test_a_class_in_one_call_and_in_threads_equals_each_student_alone(tracer):
    histories = [rows_of(f"s{i}") for i in range(1, 9)] + [LOG[:0]]
    want = [tracer.student(history).predict(QUESTIONS) for history in histories]
    np.testing.assert_allclose(
        tracer.predict_class(list(map(tracer.student, histories)), QUESTIONS), want, atol=1e-5
    )

    def follow(history):
        student = tracer.student()
        for i in range(len(history)):
            observe(student, history[i : i + 1]).predict("q1")
        return student.predict(QUESTIONS)

    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose(list(threads.map(follow, histories)), want, atol=1e-4)


def test_a_state_is_saved_and_restored_but_replaces_no_other_file(tracer, tmp_path):
    student = tracer.student(rows_of("s3"))
    student.observe("new", 0, concepts=["x", "y"])
    student.save(tmp_path / "state.json"), student.save(tmp_path / "state.json")
    for saved in (tmp_path / "state.json", json.loads(json.dumps(student.state()))):
        np.testing.assert_allclose(tracer.load_student(saved).predict(QUESTIONS), student.predict(QUESTIONS))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="not a saved student"):
        student.save(tmp_path / "notes.txt")


@pytest.mark.parametrize("dropped", ["question_id", "concept_id"])
def test_a_log_needs_only_questions_or_only_concepts(dropped):
    log = LOG[:900].drop(columns=dropped)
    tracer = KnowledgeTracer(epochs=1, members=1, d_model=8, progress=False).fit(log)
    student, last = tracer.student(log[:9]), log.iloc[9]
    name = last.get("question_id", last.get("concept_id"))
    assert student.predict(name)[0] == pytest.approx(tracer.predict_proba(log)[9], abs=1e-4)
    assert name in student.mastery().index and name in set(student.recommend(999)["question_id"])


def test_mistakes_get_clear_errors_and_change_nothing(tracer):
    student = tracer.student()
    mistakes = {
        "correct must be": lambda: student.observe("q1", 0.5),
        "one id": lambda: student.observe(["q1", "q2"], 1),
        "elapsed_ms": lambda: student.observe("q1", 1, elapsed_ms="long"),
        "one for each": lambda: student.predict(["q1", "q2"], ["ratios"]),
        "Did you mean 'ratios'": lambda: student.recommend(concept="ratio"),
        "from 0 to 1": lambda: student.recommend(target=70),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ArgumentError, match=message):
            mistake()
    with pytest.raises(DataError, match="150 students"):
        tracer.student(LOG)
    assert len(student) == 0 and student.predict([]).shape == (0,)


def test_with_no_questions_a_new_set_of_concepts_is_read_as_a_log_would_be():
    log = LOG[:900].drop(columns="question_id")
    tracer = KnowledgeTracer(epochs=1, d_model=8, progress=False).fit(log)
    want = tracer.predict_proba(log[:1].assign(concept_id="ratios;graphs"))
    np.testing.assert_allclose(tracer.student().predict("ratios;graphs"), want, atol=1e-4)
