"""`GOOD` on its kernels, against the same module on the reference."""

import copy

import pytest
import torch
from torch import nn

from goodfast import GOOD
from goodfast.errors import BackendError
from tests.kernels.support import (  # noqa: F401
    BF16,
    nan_buffers,
    no_self_check,
    no_verdicts,
    quick_interpreter,
    relative_error,
)

pytestmark = pytest.mark.usefixtures("nan_buffers", "quick_interpreter", "no_verdicts")
unchecked = pytest.mark.usefixtures("no_self_check")


def twins(device, **options):
    options = {
        "d_model": 20,
        "d_state": 12,
        "heads": 2,
        "blocks": 1,
        "sampling_steps": 3,
        "dropout": 0,
    } | options
    reference = GOOD(backend="reference", **options).to(device)
    fused = copy.deepcopy(reference)
    fused.backend = "fused"
    return fused, reference


@pytest.fixture
def batch(device):
    """State, target, mask and responses, padded on both sides."""
    mask = torch.tensor([[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0]], dtype=torch.bool)
    return [
        t.to(device) for t in (torch.randn(3, 6, 12), torch.randn(3, 6, 20), mask, torch.rand(3, 6).round())
    ]


def train_step(model, batch, seed, forward=None):
    state, target, mask, responses = batch
    torch.manual_seed(seed)
    loss = model.loss((model if forward is None else forward)(state, target, mask), responses, mask)
    loss.backward()
    return loss


def gradient(model):
    return torch.cat([p.grad.flatten() for p in model.parameters()])


def test_predictions_agree_and_every_kernel_passes_its_check(batch, device, no_verdicts):  # noqa: F811
    state, _, mask, _ = batch
    with torch.no_grad():
        got, want = (model.eval()(state, mask=mask) for model in twins(device, blocks=2))
    assert (got.logits.sigmoid() - want.logits.sigmoid()).abs().max() < 1e-3
    assert 0 < relative_error(got.generated, want.generated) < 2e-3
    assert {key.name: fault for key, fault in no_verdicts._verdicts.items()} == {
        "packing": "",
        "temporal_conv": "",
        "sampler": "",
    }


@unchecked
def test_sampling_from_noise_agrees(batch, device):
    state, noise, mask, _ = batch
    got, want = (model.sample(state, mask, 4, noise) for model in twins(device, heads=4, sampler="kernel"))
    assert relative_error(got, want) < 2e-3


@unchecked
def test_training_agrees(batch, device):
    models = twins(device)
    # A ReLU's gradient jumps where the sampler's rounding takes a unit across zero, so this head is smooth.
    head = nn.Sequential(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(0)).to(device)
    for model in models:
        model.head = copy.deepcopy(head)
    optimisers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    for seed in range(3):
        got, want = (train_step(model, batch, seed) for model in models)
        assert relative_error(got, want) < 1e-4
        assert relative_error(*map(gradient, models)) < 1e-3
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()


@unchecked
def test_training_under_autocast_agrees(batch, device):
    fused, reference = twins(device)
    with torch.autocast(device.type, BF16):
        got = train_step(fused, batch, 0)
    assert relative_error(got, train_step(reference, batch, 0)) < 1e-2
    assert relative_error(gradient(fused), gradient(reference)) < 0.1


@unchecked
@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_compiles_as_one_graph(backend, batch, device):
    model, eager = twins(device)
    model.backend = backend
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert relative_error(train_step(model, batch, 0, compiled), train_step(eager, batch, 0)) < 1e-4
    assert relative_error(gradient(model), gradient(eager)) < 5e-3


def test_a_wrong_sampler_is_never_used(batch, device, monkeypatch):
    monkeypatch.setattr("goodfast.kernels.sampler.launch_sampler", lambda *arguments: arguments[-2] * 1.0)
    fused, _ = twins(device, temporal_conv=False)
    with pytest.raises(
        BackendError, match="'fused' cannot be used: the sampler kernel failed its self-check"
    ):
        fused.sample(batch[0])
    fused.backend, fused.sampler = "auto", "kernel"
    with (
        pytest.raises(BackendError, match="sampler='kernel'"),
        pytest.warns(RuntimeWarning),
    ):
        fused.sample(batch[0])


def test_a_sampler_too_large_for_the_card_leaves_the_work_to_the_other_kernels(batch, device, monkeypatch):
    def too_large(*arguments):
        raise pytest.importorskip("triton").OutOfResources(120_000, 101_376, "shared memory")

    monkeypatch.setattr("goodfast.kernels.sampler.launch_sampler", too_large)
    fused, reference = twins(device, temporal_conv=False)
    assert relative_error(fused.sample(batch[0]), reference.sample(batch[0])) < 2e-3
    fused.sampler = "kernel"
    with pytest.raises(BackendError, match="needs 120000 of shared memory"):
        fused.sample(batch[0])


def test_auto_launches_no_kernel_on_a_cpu_even_with_the_interpreter_on(batch):
    auto, reference = twins("cpu")
    auto.backend = "auto"
    # The sampler's kernel would show in the error, since its operands have half precision.
    assert relative_error(auto.sample(batch[0].cpu()), reference.sample(batch[0].cpu())) < 1e-6
