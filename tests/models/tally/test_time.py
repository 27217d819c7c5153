"""A long break reaches the default model's next prediction, and response time does not.

The model also stays sensible with spans and counts that its training never met.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from goodfast import KnowledgeTracer, simulate

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
START = 1_700_000_000_000
# One sitting, in which ten flashcards are each got wrong and then right twice.
SITTING = pd.DataFrame(
    {
        "user_id": "s",
        "question_id": [f"card {n % 10}" for n in range(30)],
        "correct": [0] * 10 + [1] * 20,
        "timestamp": START + 20 * SECOND * np.arange(30),
        "elapsed_ms": 5 * SECOND,
    }
)
END = SITTING.timestamp.max()
REAL_LOGS = ["anki_one_user", "sense2016_swahili", "dbe_kt22"]


@pytest.fixture(scope="module")
def tracer():
    return KnowledgeTracer.pretrained()


def next_answer(tracer, gap, elapsed=np.nan):
    row = SITTING[:1].assign(timestamp=END + gap, elapsed_ms=elapsed)
    return tracer.predict_proba(pd.concat([SITTING, row], ignore_index=True))[-1]


def test_the_longer_the_break_the_more_is_forgotten(tracer):
    gaps, student = (MINUTE, 12 * HOUR, 30 * DAY), tracer.student(SITTING)
    live = [student.predict("card 0", timestamp=END + gap)[0] for gap in gaps]
    assert live[0] > live[1] + 0.02 > live[2] + 0.04
    assert_allclose(live, [next_answer(tracer, gap) for gap in gaps], atol=1e-5)
    assert student.predict("card 0")[0] == student.predict("card 0", timestamp=END + MINUTE)[0]


@pytest.mark.parametrize("away", [0, 3 * HOUR])
def test_the_time_that_an_answer_took_moves_nothing(tracer, away):
    unstated = [next_answer(tracer, away + took) for took in (SECOND, 40 * SECOND, 29 * MINUTE)]
    stated = [next_answer(tracer, away + took, took) for took in (SECOND, 40 * SECOND, 5 * HOUR)]
    assert_array_equal(unstated + stated, unstated[0])


@pytest.mark.parametrize("slow", [20 * MINUTE, 3 * HOUR])
def test_marks_that_follow_the_response_time_cannot_be_read_from_it(slow):
    log = simulate(150, 30).drop(columns="elapsed_ms")
    log["correct"] = np.random.default_rng(0).integers(2, size=len(log))
    log["timestamp"] = START + (5 * SECOND + slow * (1 - log.correct)).groupby(log.user_id).cumsum()
    is_test = log.user_id.str[1:].astype(int) > 75
    for model in (KnowledgeTracer(progress=False).fit(log[~is_test]), KnowledgeTracer.pretrained()):
        assert abs(model.evaluate(log[is_test])["auc"] - 0.5) < 0.04


def test_without_durations_only_a_night_counts_as_a_break(tracer):
    student = tracer.student(SITTING.drop(columns="elapsed_ms"))
    at_once, hours, night = (
        student.predict("card 0", timestamp=END + gap)[0] for gap in (0, 7 * HOUR, 9 * HOUR)
    )
    assert at_once == pytest.approx(hours, abs=1e-6) and night < hours - 0.01


def test_the_first_answer_after_half_a_day_is_predicted_rightly_on_a_real_log(real_data):
    log = pd.read_csv(real_data / "logs" / "cloze_statistics.csv.gz", dtype={"concept_id": str})
    fold, chances = pd.factorize(log.user_id)[0] % 3, np.empty(len(log))
    for is_test in (fold == number for number in range(3)):
        chances[is_test] = KnowledgeTracer(progress=False).fit(log[~is_test]).predict_proba(log[is_test])
    after_break = log.groupby("user_id").timestamp.diff() >= 12 * HOUR
    assert abs((chances - log.correct)[after_break].mean()) < 0.05


@cache
def fitted_to(file):
    log = pd.read_csv(file, dtype={"question_id": str, "concept_id": str}, nrows=60_000)
    return KnowledgeTracer(progress=False).fit(log), log


@pytest.fixture(params=["pretrained", "simulated", *REAL_LOGS])
def model_and_log(request):
    if request.param == "pretrained":
        return KnowledgeTracer.pretrained(), simulate(10)
    if request.param == "simulated":
        return KnowledgeTracer(progress=False).fit(log := simulate(100)), log
    return fitted_to(request.getfixturevalue("real_data") / "logs" / f"{request.param}.csv.gz")


def recall(model, days, after):
    """After right answers to one new card on these days."""
    student = model.student()
    for day in days:
        student.observe("card", True, concepts="k", timestamp=START + int(day * DAY))
    return student.predict("card", concepts="k", timestamp=START + int((days[-1] + after) * DAY))[0]


def test_a_longer_absence_never_raises_a_prediction(model_and_log):
    model, log = model_and_log
    for user in log.user_id.unique()[:8]:
        rows = log[log.user_id == user][:200]
        rows = rows.assign(timestamp=pd.to_datetime(rows.timestamp, unit="ms", utc=True))
        student, questions = model.student(rows), list(rows.question_id.unique()[-10:])
        ends = [rows.timestamp.max() + pd.Timedelta(days=days) for days in (0.5, 1, 7, 365, 3650)]
        chances = np.array([student.predict(questions, timestamp=end) for end in ends])
        assert (np.diff(chances, axis=0) < 0).all()


def test_if_training_met_no_break_even_the_shortest_lowers_a_prediction():
    log = simulate(100)
    log["timestamp"] = START + MINUTE * log.groupby("user_id").cumcount()
    model = KnowledgeTracer(progress=False).fit(log)
    for _, rows in log[:400].groupby("user_id"):
        student, questions, end = model.student(rows), list(rows.question_id), rows.timestamp.max()
        assert (student.predict(questions, timestamp=end + HOUR) < student.predict(questions)).all()


# The typical simulated school is left out, since its students gain nothing from spacing.
@pytest.mark.parametrize("model_and_log", ["pretrained", *REAL_LOGS], indirect=True)
def test_spaced_practice_is_remembered_better_than_cramming(model_and_log):
    model, _ = model_and_log
    crammed, daily = (recall(model, np.arange(15) * gap, 30) for gap in (MINUTE / DAY, 1))
    assert 1 - crammed > 1.2 * (1 - daily)


def test_memory_goes_on_fading(tracer):
    chances = [recall(tracer, np.arange(5) * MINUTE / DAY, after) for after in (1, 30, 365, 3650)]
    assert (np.diff(chances) < -0.03).all() and chances[-1] < 0.65


def test_a_thousand_answers_do_not_drive_it_to_an_extreme(model_and_log):
    (model, log), rng = model_and_log, np.random.default_rng(0)
    concept = log.concept_id.mode()[0]
    questions = rng.choice(log.question_id[log.concept_id == concept].unique()[:9], 1060)
    drill = pd.DataFrame({"user_id": "s", "question_id": questions, "concept_id": concept})
    drill["correct"] = (rng.random(1060) < 0.3) | (np.arange(1060) >= 1000)
    chances = model.predict_proba(drill)
    assert 0.1 < chances[900:1000].mean() < 0.75 and chances[1050:].mean() > 0.6
