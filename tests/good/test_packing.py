"""Packing a padded batch on a GPU, and all else that precedes the sampler's kernel."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from goodfast import GOOD
from goodfast.good.padded import pack_states
from tests.kernels.support import bounds_checked, nan_buffers  # noqa: F401

pytest.importorskip("triton")


@pytest.mark.usefixtures("bounds_checked", "nan_buffers", "quick_interpreter", "no_verdicts")
@pytest.mark.parametrize("share_real", [None, 0.0, 0.6])
def test_the_kernel_packs_as_torch_does(share_real, device, monkeypatch):
    monkeypatch.setattr("goodfast.kernels.packing.MOST_PROGRAMS", 2)
    state = torch.randn(35, 5, 130, device=device).transpose(0, 1)
    mask = None if share_real is None else (torch.rand(35, 5, device=device) < share_real).T
    if mask is not None:
        mask[1] = False
        state[~mask] = torch.nan
    (got, got_rows), (want, want_rows) = (
        pack_states(state, mask, torch.float32, backend) for backend in ("fused", "reference")
    )
    kept = len(want_rows)  # a CPU drops the padding
    assert torch.equal(got_rows[:kept], want_rows) and not got_rows[kept:].any()
    assert torch.equal(got.history.spans.start[:kept], want.history.spans.start)
    assert torch.equal(got.history.first, want.history.first)
    assert torch.equal(got.unpack(got_rows), state.nan_to_num(0))


@pytest.mark.parametrize("masked", [False, True])
def test_at_most_ten_device_operations_precede_the_sampler(simulated_cuda, masked):
    queued = simulated_cuda.launches

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            # The simulated device allocates with new_zeros. Our own operations count by their launches.
            name = operation.__name__.partition(".")[0]
            if (
                operation.namespace == "aten"
                and not operation.is_view
                and name not in ("new_zeros", "promote_types")
            ):
                queued.append(name)
            return operation(*args, **kwargs or {})

    good, state = GOOD(64).cuda(), torch.randn(2, 10, 64, device="cuda")
    mask = state[:, :, 0] > 0 if masked else None
    good.sample(state, mask)
    queued.clear()
    simulated_cuda.waits.clear()
    with Count():
        good.sample(state, mask)
    assert queued.index("sample_kernel") <= 10, queued
    assert not simulated_cuda.waits
