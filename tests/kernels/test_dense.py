import pytest
import torch

from goodfast.ops.dense import add_norm, relu_dropout
from tests.kernels.support import BF16, F16, F32, assert_matches_reference

RATE = 0.3


def factors(shape, device):
    """What the fused dropout multiplies by after `torch.manual_seed(1)`."""
    torch.manual_seed(1)
    return relu_dropout(torch.ones(shape, device=device), RATE, backend="fused").cpu().double()


@pytest.mark.parametrize(
    ("shape", "dtype", "skip"), [((67, 20), F32, 3), ((9, 512), BF16, 8), ((3, 5, 60), F16, 0)]
)
def test_relu_dropout_matches_the_reference(shape, dtype, skip, device):
    factor = factors(shape, device)

    def operation(x, backend):
        torch.manual_seed(1)
        return relu_dropout(x, RATE, backend=backend) if backend == "fused" else x.relu() * factor

    assert assert_matches_reference(operation, [torch.randn(shape).to(dtype)], device, skip).dtype == dtype


@pytest.mark.parametrize("rate", [0, RATE])
@pytest.mark.parametrize(
    ("tokens", "width", "dtypes", "skip"),
    [(67, 20, (F32, F32), 3), (35, 100, (F32, BF16), 8), (9, 512, (F16, F16), 0)],
)
def test_add_norm_matches_the_reference(rate, tokens, width, dtypes, skip, device):
    factor = factors((tokens, width), device) if rate else 1

    def operation(x, branch, weight, bias, backend):
        torch.manual_seed(1)
        if backend == "fused":
            return add_norm(x, branch, weight, bias, rate, backend=backend)
        return add_norm(x, branch * factor, weight, bias, 0, backend=backend)

    inputs = [*(torch.randn(tokens, width).to(dtype) for dtype in dtypes), *torch.randn(2, width)]
    assert assert_matches_reference(operation, inputs, device, skip).dtype == dtypes[0]


def test_dropout_is_fair_independent_and_fresh(device):
    first = factors((400, 100), device)
    second = relu_dropout(torch.ones(400, 100, device=device), RATE, backend="fused").cpu()
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - RATE)])
    kept = (first > 0).double()
    assert (kept.mean(0) - (1 - RATE)).abs().max() < 0.11
    assert kept.mean() == pytest.approx(1 - RATE, abs=0.01)
    others = [second, *(kept.roll(shift, 1) for shift in (1, 2, 3, 4)), *(kept.roll(n, 0) for n in (1, 16))]
    correlations = torch.stack([t.flatten().double() for t in (kept, *others)]).corrcoef()[0, 1:]
    assert correlations.abs().max() < 0.025


def test_relu_dropout_lets_a_nan_through(device):
    assert relu_dropout(torch.full((2, 8), torch.nan, device=device), RATE, backend="fused").isnan().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_each_replay_of_a_graph_drops_other_entries(device):
    x, graph = torch.ones(64, 64, device=device), torch.cuda.CUDAGraph()
    relu_dropout(x, RATE, backend="fused")
    with torch.cuda.graph(graph):
        out = relu_dropout(x, RATE, backend="fused")
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(first, out)
