import math

import numpy as np
import pytest
from sklearn import metrics as sklearn

from goodfast.inference.metrics import score


def test_metrics_agree_with_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    probability = rng.integers(1, 20, 1000) / 20
    correct = (rng.random(1000) < probability).astype(np.int8)
    got = score(probability, correct)
    assert got["auc"] == pytest.approx(sklearn.roc_auc_score(correct, probability))
    assert got["acc"] == pytest.approx(sklearn.accuracy_score(correct, probability >= 0.5))
    assert got["kl"] == pytest.approx(sklearn.log_loss(correct, probability))
    assert got["rmse"] == got["l2"] == pytest.approx(sklearn.root_mean_squared_error(correct, probability))


def test_ece_uses_bins_of_equal_count():
    # Each bin is a pair with one right answer, so it is off by its distance from a half.
    probability = np.linspace(0.01, 0.1, 10).repeat(2)
    assert score(probability, np.arange(20) % 2)["ece"] == pytest.approx(0.5 - 0.055)


def test_one_class_has_no_auc_but_has_the_rest():
    got = score(np.array([0.9, 0.4]), np.ones(2))
    assert math.isnan(got["auc"]) and got["acc"] == 0.5
