import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, simulate
from goodfast import student as student_module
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


def test_a_break_before_a_question_counts_as_it_does_in_a_log(tracer):
    history = rows_of("s1")[:17]
    student, chances = observe(tracer.student(), history), []
    for minutes in (1, 29, 31, 3 * 24 * 60):
        now = int(history.timestamp.max()) + minutes * 60_000
        asked = pd.DataFrame({"user_id": "s1", "question_id": QUESTIONS, "timestamp": now})
        chances.append(student.predict(QUESTIONS, timestamp=now))
        np.testing.assert_allclose(
            chances[-1], tracer.predict_proba(pd.concat([history, asked]))[17:], atol=1e-4
        )
    assert abs(chances[-1] - chances[0]).max() > 1e-3


def test_asking_changes_nothing(tracer):
    asked, left_alone = tracer.student(), observe(tracer.student(), rows_of("s2"))
    for i in range(len(left_alone)):
        observe(asked, rows_of("s2")[i : i + 1]).predict(QUESTIONS, "another concept")
    asked.mastery(), asked.recommend(), asked.mastery_over_time(points=2)
    np.testing.assert_allclose(asked.predict(QUESTIONS), left_alone.predict(QUESTIONS), atol=1e-5)


def test_a_prediction_computes_only_the_new_answer_and_the_candidates(monkeypatch):
    tracer = KnowledgeTracer("dkt", epochs=1, d_model=8, window=10, progress=False).fit(LOG[:300])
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
        "credit must be a share": lambda: student.observe("q1", 1, credit=1.5),
        "timestamp must be a date": lambda: student.observe("q1", 1, timestamp="noon"),
        "question is empty": lambda: student.observe(" ", 1),
        "record_id must be one id": lambda: student.observe("q1", 1, record_id=[1, 2]),
        "feature 'hints'": lambda: student.observe("q1", 1, features={"hints": 2}),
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


def test_a_record_id_of_the_history_is_not_counted_again_for_its_question(tracer):
    rows = rows_of("s1")[:5].assign(record_id=range(5))
    student = tracer.student(rows)
    student.observe(rows["question_id"].iloc[4], 1, record_id=4.0)
    assert len(student) == 5
    student.observe("another part of that submission", 1, record_id=4)
    assert len(student) == 6


def test_a_history_whose_order_overrules_its_record_ids_keeps_both(tracer):
    rows = rows_of("s1")[:4].drop(columns="timestamp").assign(record_id=[11, 13, 12, 14], order=range(4))
    student = tracer.load_student(tracer.student(rows).state())
    student.observe(rows["question_id"].iloc[2], 1, record_id=12)
    want = tracer.student(rows.drop(columns="record_id")).predict(QUESTIONS)
    np.testing.assert_allclose(student.predict(QUESTIONS), want, atol=1e-5)


def test_an_amended_student_equals_one_whose_log_was_right_from_the_start(tracer):
    rows = rows_of("s1")[:12].assign(record_id=range(12), correct=0, credit=0.5).reset_index(drop=True)
    student = tracer.student(rows)
    student.predict("q1"), student.mastery()
    student.amend({"record_id": 11, "correct": True})
    student.amend([{"record_id": 3, "void": True}, {"record_id": 9, "credit": 0.25}])
    student.amend([{"record_id": 8, "credit": 1}])
    student.observe(rows["question_id"][3], 0, record_id=3)  # a void answer that is delivered again
    rows.loc[[8, 9, 11], ["correct", "credit"]] = [[1, 1], [0, 0.25], [1, np.nan]]
    right = tracer.student(rows.drop(index=3))
    for each in (student, tracer.load_student(json.loads(json.dumps(student.state())))):
        assert repr(each._events) == repr(right._events)
        np.testing.assert_allclose(each.predict(QUESTIONS), right.predict(QUESTIONS), atol=1e-5)
        pd.testing.assert_series_equal(each.mastery(), right.mastery())
    student.amend({"record_id": 3, "correct": 0})
    assert len(student) == 12


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"record_id": 99, "correct": 1}, "one of the student's answers"),
        ({"record_id": 2, "correct": 1}, "question must be given"),
        ({"record_id": 1}, "void must be true"),
        ({"record_id": 1, "correct": 1, "void": True}, "void must be true"),
        ({"record_id": 1, "credit": 2}, "share of full marks"),
        ({"record_id": 1, "corect": 1}, "Did you mean 'correct'"),
        ({"correct": 1}, "record_id must be given"),
        (7, "must be a mapping"),
    ],
)
def test_if_one_change_is_refused_none_is_made(tracer, change, cause):
    student = tracer.student()
    for question, record in (("q1", 1), ("q2", 2), ("q3", 2)):
        student.observe(question, 0, record_id=record)
    before, good = student.state(), {"record_id": 2, "question": "q3", "correct": 1}
    with pytest.raises(ArgumentError, match=cause):
        student.amend([good, change])
    assert student.state() == before
    student.amend(good)
    assert [answer.correct for answer in student._events] == [0, 0, 1]


@pytest.mark.parametrize(("milliseconds", "counted"), [(20_123, 1), (0, 2)])
def test_an_answer_delivered_twice_with_no_id_counts_as_it_does_in_a_log(tracer, milliseconds, counted):
    history = rows_of("s1")[:9]
    minute = history.timestamp.max() // 86_400_000 * 86_400_000 + 2 * 86_400_000
    twice = history[-1:].assign(timestamp=minute + milliseconds).iloc[[0, 0]]
    student = observe(tracer.student(history), twice)
    assert len(student) == 9 + counted
    if counted == 1:
        np.testing.assert_allclose(
            student.predict("q1"), tracer.student(pd.concat([history, twice])).predict("q1")
        )


@pytest.fixture
def replayed(monkeypatch):
    """How many answers each call has put through the model."""
    counts, advance = [], student_module.advance

    def counting(fitted, requests, *args, **kwargs):
        counts.append(len(requests[0][1]))
        return advance(fitted, requests, *args, **kwargs)

    monkeypatch.setattr(student_module, "advance", counting)
    return counts


def test_a_saved_student_is_replayed_only_under_another_model_or_after_an_edit(tracer, replayed):
    other = KnowledgeTracer("pfa", timestamps=tracer.timestamps, progress=False).fit(LOG[:900])
    rows = rows_of("s1")
    saved = json.loads(json.dumps(tracer.student(rows).state()))
    edited = saved | {"answers": saved["answers"][:-1]}
    for model, state, kept, replays in (
        (tracer, saved, rows, 0),
        (other, saved, rows, 1),
        (tracer, edited, rows[:-1], 1),
    ):
        got = model.load_student(state).predict(QUESTIONS)
        assert replayed[-1] == replays * len(kept)
        np.testing.assert_allclose(got, model.student(kept).predict(QUESTIONS), atol=1e-5)


SAVED_STUDENTS = Path(__file__).with_name("saved_students")
FORMAT_1 = json.loads((SAVED_STUDENTS / "1.json").read_text("utf-8"))


@pytest.mark.parametrize("saved", sorted(SAVED_STUDENTS.glob("*.json")), ids=lambda path: path.name)
def test_a_student_of_every_format_opens_with_the_predictions_of_the_first_release(saved):
    tracer = KnowledgeTracer.load(SAVED_STUDENTS.parent / "saved_models" / "1" / "tally", device="cpu")
    student = tracer.load_student(saved)
    answers = json.loads(saved.read_text("utf-8"))["answers"]
    assert [answer[: len(answers[0])] for answer in student.state()["answers"]] == answers
    np.testing.assert_allclose(student.predict(["q1", "q2"]), [0.436444, 0.551996], atol=1e-4)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (["q1", [], 5, None, None], "correct must be 0 or 1"),
        (["q1", [], 1, None, float("inf")], "must be finite"),
        (["q1", [], 1, "noon", None], "time must be a number"),
        (["q1", "ratios", 1, None, None], "concepts must be a list"),
        ([["q1"], [], 1, None, None], "question must be text"),
        (["q1", [], 1], "list of 5 values"),
    ],
)
def test_a_saved_answer_that_makes_no_sense_is_refused(tracer, answer, cause):
    with pytest.raises(DataError, match=cause):
        tracer.load_student(FORMAT_1 | {"answers": [answer]})


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_goes_on_by_itself_without_replay(tracer, duplicate, replayed):
    student = tracer.student(rows_of("s1"))
    before, twin = student.predict(QUESTIONS), duplicate(student)
    np.testing.assert_allclose(twin.predict(QUESTIONS), before, atol=1e-6)
    assert replayed[-1] == 0
    twin.observe("q1", 0)
    after = tracer.predict_class([student, twin], QUESTIONS)
    np.testing.assert_allclose(after[0], before, atol=1e-6)
    assert len(twin) == len(student) + 1 and abs(after[1] - before).max() > 1e-3
