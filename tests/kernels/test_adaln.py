import pytest
import torch

from goodfast.ops.adaln import adaln
from tests.kernels.support import BF16, F16, F32, assert_matches_reference, relative_error


@pytest.mark.parametrize(
    ("tokens", "width", "skip"),
    [(1, 16, 0), (131, 3, 1), (67, 20, 4), (33, 60, 3), (35, 100, 8), (5, 512, 16)],
)
def test_matches_the_reference(tokens, width, skip, device):
    assert_matches_reference(adaln, torch.randn(3, tokens, width).unbind(), device, skip)


@pytest.mark.parametrize("dtypes", [(F16, F16, F16), (BF16, BF16, BF16), (F32, BF16, BF16), (F16, F32, F16)])
def test_dtypes_follow_the_reference(dtypes, device):
    inputs = [torch.randn(40, 60).to(dtype) for dtype in dtypes]
    got = assert_matches_reference(adaln, inputs, device, skip=8)
    assert got.dtype == adaln(*inputs, backend="reference").dtype


def test_a_large_mean_does_not_cancel(device):
    x, gamma, beta = torch.randn(3, 8, 100, device=device).unbind()
    x = x + 1000
    assert relative_error(adaln(x, gamma, beta, backend="fused"), adaln(x.double(), gamma, beta)) < 1e-3


def test_transposed_and_expanded_inputs(device):
    x = torch.randn(20, 9, device=device).T.requires_grad_()
    gamma = torch.randn(20, device=device).expand(9, 20)
    results = [adaln(x, gamma, gamma, backend=backend) for backend in ("fused", "reference")]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in results))


def test_no_tokens(device):
    x = torch.zeros(0, 20, device=device, requires_grad=True)
    adaln(x, x, x, backend="fused").sum().backward()
    assert x.grad.shape == (0, 20)
