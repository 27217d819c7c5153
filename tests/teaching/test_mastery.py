import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import goodfast
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError
from goodfast.models import registry
from goodfast.student import Student
from goodfast.teaching import classroom, fit
from goodfast.teaching.mastery import FADE_RANGE, MasteryModel
from goodfast.teaching.profile import Profile, mastery_table
from goodfast.tracer import Tracer

LOG = goodfast.simulate(60, 30, 24, 4)
CONCEPTS = sorted(LOG.concept_id.unique())
START, DAY = int(LOG.timestamp.max()), 86_400_000


@pytest.fixture(scope="module")
def tracer():
    return Tracer("pfa", progress=False).fit(LOG)


def check_monotone(student, history):
    """Observe (question, concepts, correct, gap) in turn, and check every promise after each answer."""
    now = START
    for question, concepts, correct, gap in history:
        now += gap
        moments = [None, now, now + DAY, now + 900 * DAY]
        before = np.array([student.mastery(CONCEPTS, moment) for moment in moments])
        attempted = student.mastery_table(CONCEPTS).answers.to_numpy() > 0
        student.observe(question, correct, concepts, timestamp=now)
        after = np.array([student.mastery(CONCEPTS, moment) for moment in moments])
        touched = np.isin(CONCEPTS, concepts)
        change = (after - before) * (1 if correct else -1)
        # A concept that was not attempted had nothing to fade, so its later values are not comparable.
        assert (change[:2] >= -1e-12).all() and (change[2:, attempted] >= -1e-12).all()
        np.testing.assert_array_equal(after[:, ~touched], before[:, ~touched])
        assert (np.diff(after, axis=0) <= 0).all() and ((after > 0) & (after < 1)).all()


ANSWER = st.tuples(
    st.sampled_from(["q1", "q2", "q3", "q4", "never met"]),
    st.lists(st.sampled_from(CONCEPTS[:3]), min_size=1, max_size=2, unique=True),
    st.booleans(),
    st.sampled_from([1, 60_000, DAY, 400 * DAY]),
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(ANSWER, min_size=4, max_size=10), st.integers(0, 1000), st.floats(*FADE_RANGE))
def test_mastery_is_monotone_whatever_was_fitted(tracer, history, seed, fade_rate):
    rng, tables = np.random.default_rng(seed), tracer.fitted.mastery.arrays()
    wild = {name: rng.normal(0, 3, table.shape).astype(np.float32) for name, table in tables.items()}
    mastery = MasteryModel(**wild | {"fade": np.array([fade_rate, 0])})
    check_monotone(Student(replace(tracer.fitted, mastery=mastery)), history)


@pytest.mark.parametrize("backbone", registry.backbone_names())
def test_mastery_does_not_depend_on_the_model(backbone, tracer, monkeypatch):
    # Mastery is fitted before the network is, so the network need not be checked or trained here.
    monkeypatch.setattr("goodfast.training.fit.require_causal", lambda *_: None)
    monkeypatch.setattr("goodfast.training.fit.train", lambda start, *_, **__: start)
    other = Tracer(backbone, progress=False).fit(LOG)
    pd.testing.assert_frame_equal(other.class_mastery(LOG), tracer.class_mastery(LOG))


@pytest.mark.parametrize("name", ["tally", "das3h", "akt-good"])
def test_a_model_of_format_1_gets_its_easiness_from_its_predictions(name, tmp_path):
    old = Tracer.load(Path(__file__).parents[1] / "saved_models" / "1" / name)
    questions = old.fitted.vocabulary.questions.names
    chance = old.student().predict(questions)
    assert np.corrcoef(expit(old.fitted.mastery.easiness[1:]), chance)[0, 1] > 0.9
    student, start = old.student(), old.student().mastery()
    student.observe(questions[0], False)
    assert (student.mastery() < start).sum() == (student.mastery_table().answers == 1).sum() > 0
    old.save(tmp_path / "new")
    np.testing.assert_array_equal(Tracer.load(tmp_path / "new").student().mastery(), start)


def test_a_hard_question_counts_for_more_when_right_and_less_when_wrong(tracer):
    rates = LOG[LOG.concept_id == "ratios"].groupby("question_id").correct.mean()

    def after(question, correct):
        student = tracer.student()
        student.observe(question, correct)
        return student.mastery()["ratios"]

    hard, easy, start = rates.idxmin(), rates.idxmax(), tracer.student().mastery()["ratios"]
    assert after(hard, 1) > after(easy, 1) > start > after(hard, 0) > after(easy, 0)


def test_the_table_says_what_is_not_attempted_and_learns_new_concepts(tracer):
    student = tracer.student()
    for step in range(12):
        student.observe(f"new {step}", True, "juggling", timestamp=START + step)
        student.observe(f"newer {step}", False, "ratios", timestamp=START + step)
    table = student.mastery_table()
    assert list(table.index) == sorted([*CONCEPTS, "juggling"])
    shown = table.status[["juggling", "ratios", "decimals"]]
    assert shown.tolist() == ["mastered", "struggling", "not attempted"]
    assert table.answers.to_dict() == dict.fromkeys(CONCEPTS, 0) | {"juggling": 12, "ratios": 12}
    assert table.last_seen["ratios"] == pd.Timestamp(START + 11, unit="ms", tz="UTC")
    assert table.last_seen.isna().sum() == 3 and (table.low < table.mastery).all()
    width = table.high - table.low
    assert (table.mastery < table.high).all() and width["ratios"] < width["decimals"]
    assert student.mastery("juggling", START + 300 * DAY).item() < student.mastery("juggling").item()
    over_time = student.mastery_over_time(points=3)
    assert list(over_time.index) == [0, 12, 24]
    np.testing.assert_allclose(over_time.iloc[-1], table.mastery)
    with pytest.raises(ArgumentError, match="Did you mean 'juggling'"):
        student.mastery("jugling")


def test_no_concept_starts_out_mastered():
    easy = LOG.assign(correct=np.arange(len(LOG)) % 50 > 0)
    assert Tracer("pfa", progress=False).fit(easy).student().mastery().max() == pytest.approx(0.79)


def messy(log):
    """With several concepts to an answer, new ids, missing concepts, and unanswered rows."""
    row = np.arange(len(log))
    concepts = log.concept_id.mask(row % 5 == 0, log.concept_id + ";extra").mask(row % 7 == 0)
    questions = log.question_id.mask(row % 11 == 0, "new")
    return log.assign(concept_id=concepts, question_id=questions, correct=log.correct.mask(row % 13 == 0))


@pytest.mark.parametrize("dropped", [[], ["timestamp"], ["question_id"], ["concept_id"]])
def test_a_class_in_bulk_equals_each_student_live(dropped, monkeypatch):
    monkeypatch.setattr(classroom, "ANSWERS_AT_ONCE", 50)
    tracer = Tracer("pfa", progress=False).fit(LOG.drop(columns=dropped))
    log = messy(LOG[:200]).drop(columns=dropped)
    log = log.dropna(subset="concept_id") if "question_id" in dropped else log
    for moment in (None, START + 30 * DAY):
        live = {n: tracer.student(rows).mastery_table(timestamp=moment) for n, rows in log.groupby("user_id")}
        want = pd.concat(live, names=["user_id"]).query("answers > 0").reset_index()
        pd.testing.assert_frame_equal(tracer.class_mastery(log, timestamp=moment), want)


def test_a_log_with_nothing_answered_has_no_mastery(tracer):
    table = tracer.class_mastery(LOG[:5].assign(correct=np.nan))
    assert table.empty and list(table.columns) == list(tracer.class_mastery(LOG[:5]).columns)


def test_progress_goes_on_after_being_stored(tracer):
    catalogue, whole, half = tracer.fitted.catalogue, Profile(), Profile()
    rows = LOG[:40].assign(question=LOG.question_id, concepts=[()] * 40)
    answers = list(rows.assign(timestamp=rows.timestamp.mask(rows.concept_id == "ratios")).itertuples())
    whole.add(catalogue, answers), half.add(catalogue, answers[:25])
    restored = Profile.from_json(json.loads(json.dumps(half.to_json(), allow_nan=False)))
    restored.add(catalogue, answers[25:])
    assert restored.to_json() == whole.to_json()
    pd.testing.assert_frame_equal(mastery_table(catalogue, restored), mastery_table(catalogue, whole))


def school(lost, seed=0, students=300):
    """Six sessions of eight answers a week apart, by students who lose this share of their skill weekly."""
    rng, rows, skill = np.random.default_rng(seed), [], np.zeros(students)
    for step in range(48):
        skill = skill * (1 - lost * (step % 8 == 0)) + 0.15 * (3 - skill)
        question = rng.integers(10, size=students)
        correct = rng.random(students) < expit(skill - 1 + (question - 4.5) / 3)
        columns = {"user_id": np.arange(students), "question_id": question, "correct": correct}
        rows.append(
            pd.DataFrame(columns).assign(concept_id="c", timestamp=START + step // 8 * 7 * DAY + step)
        )
    return goodfast.read_log(pd.concat(rows))


def fitted_to(log, previous=None):
    return fit.fit_mastery(log, Vocabulary.of(log).learn(log), previous)


def test_the_rate_of_fading_and_the_easiness_are_fitted_to_the_log():
    none, some, much = (fitted_to(school(rate)) for rate in (0, 0.4, 0.9))
    assert none.fade_rate < 0.01 < some.fade_rate < much.fade_rate
    found = none.easiness[1:] - none.easiness[1:].mean()
    assert np.abs(found - (np.arange(10) - 4.5) / 3).mean() < 0.15


def test_a_sample_of_a_large_log_gives_much_the_same(monkeypatch):
    whole = fitted_to(school(0.9))
    monkeypatch.setattr(fit, "MOST_ANSWERS", 5000)
    sampled = fitted_to(school(0.9))
    assert sampled.fade_rate == pytest.approx(whole.fade_rate, rel=0.3)
    assert sampled.easiness_weight.sum() == pytest.approx(
        whole.easiness_weight.sum() * 5000 / 14_400, rel=0.2
    )


def test_a_small_update_does_not_outweigh_what_was_learned():
    before = fitted_to(school(0.9))
    small, large = (fitted_to(school(0, seed=1, students=n), before) for n in (5, 900))
    assert before.fade_rate > small.fade_rate > 0.9 * before.fade_rate > large.fade_rate
    np.testing.assert_allclose(small.easiness[1:], before.easiness[1:], atol=0.1)


def test_an_update_learns_a_new_question_and_all_is_saved(tmp_path):
    hard = pd.DataFrame({"user_id": [f"n{i}" for i in range(40)], "question_id": "hard", "correct": 0})
    tracer = Tracer("pfa", progress=False).fit(LOG).partial_fit(hard.assign(concept_id="ratios"), force=True)
    fitted = tracer.fitted
    assert np.nanargmin(fitted.mastery.easiness) == fitted.vocabulary.questions.code["hard"]
    tracer.save(tmp_path / "model")
    loaded = Tracer.load(tmp_path / "model")
    later = {"timestamp": START + 9 * DAY}
    pd.testing.assert_frame_equal(loaded.class_mastery(LOG, **later), tracer.class_mastery(LOG, **later))
