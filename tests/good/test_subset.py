"""Training on a share of the students."""

from contextlib import nullcontext

import pytest
import torch

from goodfast import GOOD
from goodfast.batching.history import History
from goodfast.good import subset
from tests.models.harness import ConstantDraws, as_on_a_gpu

LENGTHS = torch.randint(12, (60,), generator=torch.Generator().manual_seed(0))
TOKENS = int(LENGTHS.sum())


def training_pass(fixed_shapes, wanted=None):
    """What training gives the head for each token, and what one step and five steps would."""
    torch.manual_seed(0)
    good, history = (
        GOOD(8, heads=2, blocks=1, dropout=0, training_share=0.125),
        History.of_windows(LENGTHS, TOKENS + 5, 11),
    )
    state, pick = (
        torch.randn(TOKENS + 5, 8).requires_grad_(),
        slice(TOKENS) if wanted is None else slice(None),
    )
    with as_on_a_gpu() if fixed_shapes else nullcontext():
        got = good.forward_packed(state, history, wanted=wanted).generated[pick]
    good.eval()
    runs = []
    for good.sampling_steps in (1, 5):
        runs.append(good.forward_packed(state, history, wanted=wanted).generated[pick])
    (gradient,) = torch.autograd.grad(got.sum(), state)
    return [(got - run).abs().amax(1) < 1e-5 for run in runs], gradient.any(1)[:TOKENS]


@pytest.mark.parametrize("wanted", [None, torch.arange(0, TOKENS, 2)])
def test_each_student_gets_one_step_or_a_run_and_a_few_a_gradient(wanted, monkeypatch):
    (one_step, five_steps), has_gradient = on_cpu = training_pass(False, wanted)
    assert (one_step ^ five_steps).all()
    assert 0 < five_steps.float().mean() < 0.3 and 0 < has_gradient.float().mean() < 0.3
    monkeypatch.setattr(subset, "FEWEST_SLOTS", TOKENS // 3)
    torch.testing.assert_close(training_pass(True, wanted), on_cpu)


def test_tokens_that_overflow_a_fixed_subset_take_one_step(monkeypatch):
    (_, with_room), _ = training_pass(True)
    monkeypatch.setattr(subset, "FEWEST_SLOTS", 0)
    monkeypatch.setattr(subset, "SPARE_ROOM", 0)
    (one_step, five_steps), _ = training_pass(True)
    assert (one_step ^ five_steps).all() and 0 < five_steps.sum() < with_room.sum()


def test_the_sampled_generation_loss_estimates_the_whole_one():
    good, mask = (
        GOOD(8, heads=2, blocks=1, dropout=0, training_share=0.125),
        torch.arange(11) < LENGTHS[:, None],
    )
    state, target = torch.randn(60, 11, 8), torch.randn(60, 11, 8) * torch.linspace(0.5, 2, 60)[:, None, None]
    with torch.no_grad():
        estimates = torch.stack([good(state, target, mask).generation_loss for _ in range(60)])
        with ConstantDraws(0.4):  # every student then has the lowest draw, and is taken
            whole = good(state, target, mask).generation_loss
    assert estimates.std() > 0.05 * whole
    assert abs(estimates.mean() - whole) < 3 * estimates.std() / 60**0.5
