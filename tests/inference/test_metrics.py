import math

import pytest
import torch
from sklearn import metrics as sklearn

from goodfast.inference.metrics import score


def test_metrics_agree_with_scikit_learn_with_ties():
    probability = (torch.rand(1000) * 18 + 1).round().double() / 20
    correct = (torch.rand(1000) < probability).long()
    got = score(probability, correct)
    assert got["auc"] == pytest.approx(sklearn.roc_auc_score(correct, probability))
    assert got["acc"] == pytest.approx(sklearn.accuracy_score(correct, probability >= 0.5))
    assert got["kl"] == pytest.approx(sklearn.log_loss(correct, probability))
    assert got["rmse"] == got["l2"] == pytest.approx(sklearn.root_mean_squared_error(correct, probability))


def test_ece_uses_bins_of_equal_count():
    # Each bin is a pair with one right answer, so it is off by its distance from a half.
    probability = torch.linspace(0.01, 0.1, 10).repeat_interleave(2)
    assert score(probability, torch.arange(20) % 2)["ece"] == pytest.approx(0.5 - 0.055)


def test_one_class_has_no_auc_but_has_the_rest():
    got = score(torch.tensor([0.9, 0.4]), torch.ones(2))
    assert math.isnan(got["auc"]) and got["acc"] == 0.5
