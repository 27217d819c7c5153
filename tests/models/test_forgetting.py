"""A long break reaches the default model's next prediction. Response time does not."""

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
    assert student.predict("card 0")[0] == live[0]


@pytest.mark.parametrize("away", [0, 3 * HOUR])
def test_the_time_that_an_answer_took_moves_nothing(tracer, away):
    unstated = [next_answer(tracer, away + took) for took in (SECOND, 40 * SECOND, 29 * MINUTE)]
    stated = [next_answer(tracer, away + took, took) for took in (SECOND, 40 * SECOND, 5 * HOUR)]
    assert_array_equal(unstated + stated, unstated[0])


def test_marks_that_follow_the_response_time_cannot_be_read_from_it():
    log = simulate(150, 30).drop(columns="elapsed_ms")
    log["correct"] = np.random.default_rng(0).integers(2, size=len(log))
    log["timestamp"] = START + (5 * SECOND + 20 * MINUTE * (1 - log.correct)).groupby(log.user_id).cumsum()
    is_test = log.user_id.str[1:].astype(int) > 75
    assert abs(KnowledgeTracer(progress=False).fit(log[~is_test]).evaluate(log[is_test])["auc"] - 0.5) < 0.04


def test_the_first_answer_after_half_a_day_is_predicted_rightly_on_a_real_log(real_data):
    log = pd.read_csv(real_data / "logs" / "cloze_statistics.csv.gz", dtype={"concept_id": str})
    fold, chances = pd.factorize(log.user_id)[0] % 3, np.empty(len(log))
    for is_test in (fold == number for number in range(3)):
        chances[is_test] = KnowledgeTracer(progress=False).fit(log[~is_test]).predict_proba(log[is_test])
    after_break = log.groupby("user_id").timestamp.diff() >= 12 * HOUR
    assert abs((chances - log.correct)[after_break].mean()) < 0.05
