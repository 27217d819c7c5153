import numpy as np
import pytest
from scipy.special import expit

from goodfast.tracer import Tracer


@pytest.fixture(scope="module")
def tracer():
    return Tracer.pretrained()


def test_the_interval_holds_the_true_ability_nine_times_in_ten(tracer):
    rng, held, usual = np.random.default_rng(0), [], tracer.fitted.mastery.typical[0]
    for truth in rng.normal(0, 1.2, 200):
        student, skills = tracer.student(), truth + rng.normal(0, 0.5, 5)
        for question in range(20):
            student.observe(question, rng.random() < expit(usual + skills[question % 5]), f"c{question % 5}")
        ability = student.ability()
        held.append(ability.low < truth < ability.high)
    assert 0.85 < np.mean(held) < 0.95


def test_answers_on_many_concepts_tell_more_than_as_many_on_one(tracer):
    assert tracer.student().ability() == pytest.approx((0, -2, 2, 0), abs=0.05)
    widths = []
    for concepts in (1, 10):
        student = tracer.student()
        for question in range(20):
            student.observe(question, question < 10, f"c{question % concepts}")
        widths.append(student.ability().high - student.ability().low)
    assert widths[1] < 0.85 * widths[0]
