import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import log_loss, roc_auc_score

from goodfast.inference import intervals
from goodfast.inference.intervals import (
    auc_gain,
    auc_interval,
    clearly_worse,
    interval,
    log_loss_gain,
    resampled_auc,
)


def school(rng, students):
    """Students of very unequal lengths, and a model whose error is partly shared by a student's answers."""
    student = np.repeat(np.arange(students), np.ceil(rng.lognormal(2.7, 1, students)).astype(int))

    def noise():
        return 0.7 * rng.normal(size=students)[student] + rng.normal(size=len(student))

    logit = 0.7 + noise()
    correct = (rng.random(len(student)) < expit(logit)).astype(np.int8)
    return lambda error: expit(logit + error * noise()), correct, student


@pytest.mark.parametrize(
    ("ours", "theirs"), [(resampled_auc, roc_auc_score), (intervals.resampled_log_loss, log_loss)]
)
def test_a_resample_is_the_metric_without_one_student(ours, theirs):
    model, correct, student = school(np.random.default_rng(0), 9)
    probability = model(0.5).round(1).clip(0.1, 0.9)
    got = ours(probability, correct, 2 * student, 20)
    without = [theirs(correct[2 * student != s], probability[2 * student != s]) for s in range(20)]
    assert got.value == pytest.approx(theirs(correct, probability))
    assert got.value + got.shift == pytest.approx(without)


@pytest.mark.parametrize(("students", "at_most"), [(8, 0.995), (100, 0.975)])
def test_intervals_cover_the_truth(students, at_most):
    rng = np.random.default_rng(0)

    def measure(students):
        model, correct, student = school(rng, students)
        new, old = model(0.5), model(0.7)
        auc = auc_interval([resampled_auc(new, correct, student)], correct)
        return auc, auc_gain(new, old, correct, student), log_loss_gain(new, old, correct, student)

    truth = [each.value for each in measure(20_000)]
    trials = [
        [each.low <= true <= each.high for each, true in zip(measure(students), truth, strict=True)]
        for _ in range(500)
    ]
    assert all(0.925 <= coverage <= at_most for coverage in np.mean(trials, 0)), np.mean(trials, 0)


def test_equal_models_whose_seeds_differ_are_rarely_told_apart():
    rng, with_seeds, without = np.random.default_rng(0), [], []
    for _ in range(300):
        model, correct, student = school(rng, 60)
        aucs = [resampled_auc(model(rng.uniform(0.2, 1)), correct, student) for _ in range(6)]
        gains = [new - old for new, old in zip(aucs[:3], aucs[3:], strict=True)]
        with_seeds.append(interval(gains).p_value < 0.05)
        without.append(interval([intervals.Resampled.mean(gains)]).p_value < 0.05)
    assert np.mean(with_seeds) < 0.08 and np.mean(without) > 0.25


def test_a_few_answers_in_perfect_order_prove_little():
    correct, student = np.tile([0, 1, 1, 1, 1, 1, 1], 2), np.repeat([0, 1], 7)
    auc = auc_interval([resampled_auc(correct * 0.5, correct, student)], correct)
    assert auc.value == auc.high == 1 and auc.low < 0.6


def test_one_student_gives_no_bounds_and_one_class_no_auc():
    model, correct, student = school(np.random.default_rng(0), 5)
    new, old = model(0), model(1)
    alone = auc_interval([resampled_auc(new, correct, 0 * student)], correct)
    assert (alone.low, alone.high) == (0, 1) and auc_gain(new, old, correct, 0 * student).p_value == 1
    assert np.isnan(auc_interval([resampled_auc(new, 0 * correct, student)], 0 * correct).low)
    assert auc_gain(new, new, correct, student) == intervals.Interval(0, 0, 0, 1, 0)


def test_the_p_value_agrees_with_the_interval():
    model, correct, student = school(np.random.default_rng(0), 2000)
    pair = model(0.5), model(0.52), correct, student
    gain = auc_gain(*pair)
    assert gain.p_value == pytest.approx(2 * norm.sf(abs(gain.value) / gain.standard_error), abs=1e-3)
    edge = auc_gain(*pair, level=1 - gain.p_value)
    assert min(abs(edge.low), abs(edge.high)) < 1e-9


def test_holms_correction():
    corrected = intervals.holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    assert corrected == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.9], nan_ok=True)


def test_two_students_who_gain_alike_prove_nothing():
    correct, student = np.tile([0, 1], 4), np.repeat([0, 1], 4)
    for gain in (auc_gain, log_loss_gain):
        alike = gain(0.3 + 0.4 * correct, 0.7 - 0.4 * correct, correct, student)
        assert alike.p_value == 0.5 and alike.low < 0 < alike.value


@pytest.mark.parametrize("students", [1, 3, 50])
def test_only_a_real_loss_is_clearly_worse(students):
    rng, student = np.random.default_rng(0), np.arange(1000) * students // 1000
    truth, false_alarms = rng.normal(0, 1.5, 1000), 0
    for _ in range(40):
        correct = (truth > rng.logistic(size=1000)).astype(int)
        one, other = 1 / (1 + np.exp(-truth - rng.normal(0, 0.5, (2, 1000))))
        false_alarms += clearly_worse(one, other, correct, student)
    assert false_alarms <= 3
    for bad in (rng.permutation(one), one**6, one * np.nan):
        assert clearly_worse(bad, one, correct, student)
    assert not clearly_worse(one, rng.permutation(one), correct, student)
