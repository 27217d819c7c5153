import os
import subprocess
import sys

import pytest
import torch

from goodfast.errors import ArgumentError, BackendError
from goodfast.ops import backend
from goodfast.ops.adaln import adaln
from goodfast.ops.attention import cross_attention
from goodfast.ops.check_all import describe
from goodfast.ops.dense import add_norm
from goodfast.ops.temporal_conv import temporal_conv
from tests.kernels.support import spans_of

CPU_SCRIPT = """
import sys, torch, goodfast
state = torch.randn(2, 5, 16)
for training in (True, False):
    goodfast.GOOD(16, sampling_steps=2).train(training)(state, state)
assert "triton" not in sys.modules
for blocked in (None, "triton"):
    if blocked:
        del sys.modules["goodfast.kernels.toolchain"], goodfast.kernels.toolchain
        sys.modules[blocked] = goodfast.ops.backend.why_not_fused.cache_clear()
    try:
        goodfast.GOOD(16, backend="fused")(state)
    except goodfast.errors.BackendError as error:
        print(error)
"""


def test_a_cpu_needs_no_triton_and_fused_says_what_is_missing():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    no_card, no_triton = subprocess.check_output(
        [sys.executable, "-c", CPU_SCRIPT], env=environment, text=True
    ).splitlines()
    assert "TRITON_INTERPRET=1" in no_card
    assert "cannot be imported" in no_triton


def test_auto_runs_kernels_on_a_gpu_only(device):
    x = torch.randn(3, 8, device=device, requires_grad=True)
    assert ("goodfast" in adaln(x, x, x).grad_fn.name()) == (device.type == "cuda")
    assert "goodfast" in adaln(x, x, x, backend="fused").grad_fn.name()
    assert "goodfast" not in adaln(x, x, x, backend="reference").grad_fn.name()


def test_an_unknown_backend_is_named():
    with pytest.raises(ArgumentError, match="Did you mean 'fused'"):
        adaln(*torch.randn(3, 2, 8), backend="fuse")


def unfit_calls(device):
    x, spans = torch.randn(2, 8, device=device), spans_of([(0, 1, 0), (0, 2, 1)], device)
    q, wide = x.view(2, 2, 4), torch.randn(2, 1, 130, device=device)
    slopes = torch.ones(2, device=device, requires_grad=True)
    return {
        "float64": (adaln, x.double(), x.double(), x.double()),
        "of one shape": (adaln, x, x[:1], x[:1]),
        "1 to 128 wide": (cross_attention, wide, wide, wide, spans),
        "no gradient for slopes": (cross_attention, q, q, q, spans, None, slopes),
        "tokens, width": (add_norm, x[None], x[None], x[0], x[0], 0),
    }


@pytest.mark.usefixtures("auto_fuses")
@pytest.mark.parametrize("reason", unfit_calls("cpu"))
def test_what_no_kernel_serves_runs_in_plain_torch_or_raises(reason, device):
    operation, *arguments = unfit_calls(device)[reason]
    # On a CPU the tuned form stands in, and it rounds differently from the reference.
    torch.testing.assert_close(operation(*arguments), operation(*arguments, backend="reference"))
    with pytest.raises(BackendError, match=reason):
        operation(*arguments, backend="fused")


def test_shapes_that_would_be_read_out_of_bounds_never_reach_a_kernel(device):
    x, q = torch.randn(2, 8, device=device), torch.randn(2, 2, 4, device=device)
    spans = spans_of([(0, 1, 0), (0, 2, 1)], device)
    for operation, *arguments in [
        (cross_attention, q, q, q, spans[:1]),
        (cross_attention, q, q, q[:1], spans),
        (cross_attention, q, q, q, spans, (q[:1], q[:1])),
        (cross_attention, q, q, q, spans, None, x[0, :1]),
        (temporal_conv, x, x, x.new_ones(7, 24), x[0], spans),
        (add_norm, x, x, x[0, :7], x[0], 0),
    ]:
        with pytest.raises(BackendError):
            operation(*arguments, backend="fused")


def test_an_old_card_is_declined(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert "has 7.5" in backend.why_not_fused.__wrapped__(torch.device("cuda", 1))


def test_without_a_c_compiler_a_gpu_runs_pytorch_and_says_so(simulated_cuda, monkeypatch):
    def fail(device):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("goodfast.kernels.toolchain.start", fail)
    x = torch.randn(3, 8, device="cuda")
    with pytest.warns(RuntimeWarning, match="slower path.*Failed to find C compiler"):
        torch.testing.assert_close(adaln(x, x, x), adaln(x, x, x, backend="reference"))


def test_describe_on_a_cpu():
    found = describe(torch.device("cpu"))
    assert found["backend"] == "reference" and "NVIDIA GPU" in found["reason"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_the_tensors_device():
    x = torch.randn(70, 20, device="cuda:1")
    torch.testing.assert_close(adaln(x, x, x, backend="fused"), adaln(x, x, x, backend="reference"))
    assert torch.cuda.current_device() == 0
