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
from goodfast.checkpoint import folder, packing
from goodfast.checkpoint.migrations import migrate
from goodfast.data.events import Event
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import ArgumentError, DataError
from goodfast.models import registry
from goodfast.student import Student
from goodfast.teaching import classroom, fit
from goodfast.teaching.mastery import MasteryModel
from goodfast.teaching.profile import Profile
from goodfast.teaching.tables import group_mastery, mastery_table
from goodfast.tracer import Tracer
from tests.teaching.classes import simulated_class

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
        # Nor is its start, if the answers that set it were given together with this one.
        assert (change[:2, touched & (gap > 0)] >= -1e-12).all() and (change[:, attempted] >= -1e-12).all()
        np.testing.assert_array_equal(after[:, attempted & ~touched], before[:, attempted & ~touched])
        assert (np.diff(after, axis=0) <= 0).all() and ((after > 0) & (after < 1)).all()


ANSWER = st.tuples(
    st.sampled_from(["q1", "q2", "q3", "q4", "never met"]),
    st.lists(st.sampled_from(CONCEPTS[:3]), min_size=1, max_size=2, unique=True),
    st.booleans(),
    st.sampled_from([0, 1, 60_000, DAY, 400 * DAY]),
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(ANSWER, min_size=4, max_size=10), st.integers(0, 1000))
def test_mastery_is_monotone_whatever_was_fitted(tracer, history, seed):
    rng, tables = np.random.default_rng(seed), tracer.fitted.mastery.arrays()
    wild = {name: rng.normal(0, 3, table.shape).astype(np.float32) for name, table in tables.items()}
    mastery = MasteryModel(**wild)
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
    attempted = student.mastery_table().answers == 1
    assert attempted.any() and (student.mastery() < start)[attempted].all()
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


def test_full_marks_after_a_break_restore_what_had_faded(tracer):
    student = tracer.student()
    for step in range(4):
        student.observe(f"new {step}", True, "ratios", timestamp=START + step)
    left, later = student.mastery("ratios").item(), START + 400 * DAY
    assert student.mastery("ratios", later).item() < left
    student.observe("newer", True, "ratios", timestamp=later)
    assert student.mastery("ratios", later).item() > left


def test_other_work_sets_where_a_concept_starts(tracer):
    starts = []
    for correct in (False, True):
        student = tracer.student()
        for step in range(6):
            student.observe(f"new {step}", correct, "juggling")
        student.observe("newer", False, "ratios")
        starts.append(student.mastery("ratios").item())
    assert starts[0] < starts[1] - 0.1


@pytest.mark.parametrize("together", [{"timestamp": START + 9 * DAY}, {"bundle_id": "quiz"}])
def test_answers_given_together_count_the_same_in_any_order(tracer, together):
    quiz, tables = list(zip(LOG.question_id.unique(), [1, 0, 0.5, 1, 0, 0, 1, 1, 0], strict=False)), []
    for seed in range(4):
        student = tracer.student()
        student.observe(quiz[0][0], False, timestamp=START if "timestamp" in together else None)
        for place in np.random.default_rng(seed).permutation(len(quiz)):
            question, credit = quiz[place]
            student.observe(question, credit == 1, credit=credit, **together)
        tables.append(student.mastery_table())
        pd.testing.assert_frame_equal(tables[-1], tables[0], rtol=1e-10)


def test_part_marks_count_between_right_and_wrong(tracer):
    def after(credit):
        student = tracer.student()
        student.observe("new", credit == 1, "ratios", credit=credit)
        return student.mastery("ratios").item()

    assert after(0) < after(0.3) < after(0.8) < after(1)


@pytest.mark.parametrize(("gap", "status"), [(None, "learning"), (60_000, "learning"), (DAY, "mastered")])
def test_giving_one_answer_again_and_again_masters_nothing_until_breaks_pass(tracer, gap, status):
    student = tracer.student()
    for step in range(25):
        student.observe("new", step > 0, "ratios", timestamp=gap and START + step * gap)
    assert student.mastery_table().status["ratios"] == status


def test_mastery_is_closer_to_the_truth_than_a_percentage():
    tables = []
    for seed in range(4):
        log, truth = simulated_class(seed)
        table = Tracer("pfa", progress=False).fit(log).class_mastery(log).merge(truth)
        tables.append(
            table.join(log.groupby(["user_id", "concept_id"]).correct.mean(), ["user_id", "concept_id"])
        )
    table = pd.concat(tables)
    assert table.mastery.corr(table.truth) > table.correct.corr(table.truth) + 0.015
    assert table.truth.between(table.low, table.high).mean() > 0.88
    assert (table.high - table.low).median() < 0.36


@pytest.mark.parametrize("update", [False, True])
def test_no_table_depends_on_the_marks_of_a_student_who_worked_alone(update):
    def tables(marks):
        alone = pd.DataFrame({"user_id": "ann", "question_id": ["a", "b", "c"], "concept_id": "own"})
        log = goodfast.read_log(pd.concat([LOG, alone.assign(correct=marks, timestamp=START)]))
        vocabulary = Vocabulary.of(log).learn(log)
        previous = fit.fit_mastery(goodfast.read_log(LOG), vocabulary) if update else None
        return fit.fit_mastery(log, vocabulary, previous).arrays()

    np.testing.assert_equal(tables([1, 0, 0]), tables([0, 1, 1]))


def test_a_model_of_format_2_keeps_its_easiness_and_fading():
    old = Tracer.load(Path(__file__).parents[1] / "saved_models" / "2" / "tally")
    mastery, student = old.fitted.mastery, old.student()
    assert np.isfinite(mastery.easiness).sum() == 13 and (mastery.typical_weight > 0).sum() >= 3
    student.observe(old.fitted.vocabulary.questions.names[0], True, timestamp=START)
    attempted = student.mastery_table().query("answers > 0").index
    start, later = old.student().mastery(attempted), student.mastery(attempted, START + 99 * DAY)
    assert (student.mastery(attempted) > np.maximum(start, later)).all()


def test_a_model_of_format_2_keeps_how_fast_its_students_learn():
    def pace(gain_if_right):
        checkpoint = folder.read(Path(__file__).parents[1] / "saved_models" / "2" / "tally")
        learning = checkpoint.weights["mastery.learning"].copy()
        learning[:, 1] = np.log(gain_if_right)
        checkpoint.weights["mastery.learning"] = learning
        return packing.unpack(migrate(checkpoint), None).mastery.pace

    slow, fast = pace(1), pace(3)
    assert fast.change > 2 * slow.change and fast.growth > slow.growth and fast.spread == slow.spread


def messy(log):
    """With several concepts to an answer, new ids, missing concepts, ties, credit and unanswered rows."""
    row = np.arange(len(log))
    concepts = log.concept_id.mask(row % 5 == 0, log.concept_id + ";extra").mask(row % 7 == 0)
    questions = log.question_id.mask(row % 11 == 0, "new")
    times = log.timestamp.mask(row % 3 == 1).ffill()
    credit = np.where((row % 4 == 0) & (log.correct == 0) & (row % 13 > 0), 0.4, np.nan)
    changed = {"concept_id": concepts, "question_id": questions, "timestamp": times, "credit": credit}
    return log.assign(correct=log.correct.mask(row % 13 == 0), **changed)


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


def test_a_profile_goes_on_after_being_stored(tracer):
    catalogue, whole, half = tracer.fitted.catalogue, Profile(), Profile()
    rows = LOG[:40].assign(timestamp=LOG.timestamp.mask(LOG.concept_id == "ratios"))
    answers = [Event(row.question_id, (), row.correct, row.timestamp) for row in rows.itertuples()]
    whole.add(catalogue, answers), half.add(catalogue, answers[:25])
    restored = Profile.from_json(json.loads(json.dumps(half.to_json(), allow_nan=False)))
    restored.add(catalogue, answers[25:])
    assert restored.to_json() == whole.to_json()
    pd.testing.assert_frame_equal(mastery_table(catalogue, restored), mastery_table(catalogue, whole))
    assert Profile.from_json(Profile().to_json()).to_json() == Profile().to_json()
    with pytest.raises(DataError, match="another layout"):
        Profile.from_json({"answers": 3})


def test_a_group_of_profiles_equals_the_class_in_bulk(tracer):
    catalogue, log, later = tracer.fitted.catalogue, LOG[:150], START + 9 * DAY
    profiles = {name: tracer.student(rows)._current_profile() for name, rows in log.groupby("user_id")}
    want = tracer.class_mastery(log, timestamp=later)
    pd.testing.assert_frame_equal(group_mastery(catalogue, profiles | {"new": Profile()}, None, later), want)
    assert set(group_mastery(catalogue, profiles, "ratios").concept_id) == {"ratios"}
    assert group_mastery(catalogue, {}).empty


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
    assert none.pace.fade < 0.04 < some.pace.fade < much.pace.fade
    found = none.easiness[1:] - none.easiness[1:].mean()
    assert np.abs(found - (np.arange(10) - 4.5) / 3).mean() < 0.15


def test_a_sample_of_a_large_log_gives_much_the_same(monkeypatch):
    whole = fitted_to(school(0.9))
    monkeypatch.setattr(fit, "MOST_ANSWERS", 5000)
    sampled = fitted_to(school(0.9))
    assert sampled.pace.fade == pytest.approx(whole.pace.fade, rel=0.3)
    assert sampled.easiness_weight.sum() == pytest.approx(
        whole.easiness_weight.sum() * 5000 / 14_400, rel=0.2
    )


def test_a_small_update_does_not_outweigh_what_was_learned():
    before = fitted_to(school(0.9))
    small, large = (fitted_to(school(0, seed=1, students=n), before) for n in (5, 900))
    assert before.pace.fade > small.pace.fade > 0.9 * before.pace.fade > large.pace.fade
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


def test_questions_that_differ_widely_are_not_pulled_together():
    rng = np.random.default_rng(0)
    truth, (student, question) = rng.normal(0, 1.5, 60), np.divmod(np.arange(40 * 60), 60)
    correct = rng.random(len(student)) < expit(rng.normal(0, 1, 40)[student] + truth[question])
    names = [f"q{number:02}" for number in question]
    model = fitted_to(
        goodfast.read_log(pd.DataFrame({"user_id": student, "question_id": names, "correct": correct}))
    )
    assert np.polyfit(truth, model.easiness[1:], 1)[0] > 0.85
