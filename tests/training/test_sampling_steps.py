from types import SimpleNamespace

import numpy as np
import pytest
import torch

from goodfast.training import sampling_steps
from goodfast.training.loop import Validation


def chosen(monkeypatch, students, error_at, seed=0):
    """The choice for a model whose logits are the true ones plus noise of size `error_at(steps)`."""
    rng = np.random.default_rng(seed)
    student = np.arange(students).repeat(40)
    truth = rng.normal(size=students)[student] + rng.normal(size=len(student))
    correct = torch.tensor(rng.logistic(size=len(truth)) < truth).long()

    def probabilities(validation, steps):
        return 1 / (1 + np.exp(-truth - error_at(steps) * rng.normal(size=len(truth))))

    monkeypatch.setattr(Validation, "probabilities", probabilities)
    model = SimpleNamespace(with_run=lambda sampling_steps: sampling_steps)
    validation = Validation(SimpleNamespace(device="cpu"), torch.arange(len(student)), correct, student)
    return sampling_steps.choose_sampling_steps(model, validation)


@pytest.mark.parametrize("enough", sampling_steps.STEP_CHOICES)
def test_more_steps_are_taken_as_long_as_they_help(monkeypatch, enough):
    errors = {1: 2.0, 5: 1.2, 20: 0.6, 50: 0.0}
    assert chosen(monkeypatch, 300, lambda steps: errors[min(steps, enough)]) == enough


@pytest.mark.parametrize("students", [1, 4, 40])
def test_noise_between_equally_good_step_counts_is_not_followed(monkeypatch, students):
    # With 40 students such AUCs differ by about 0.004, eight times the smallest useful gain.
    choices = [chosen(monkeypatch, students, lambda steps: 0.3, seed) for seed in range(100)]
    assert choices.count(1) >= 95
