import pytest
import torch

from goodfast.good import one_launch
from goodfast.good.denoiser import Conditioning, Denoiser, Weights
from goodfast.good.sampler import loop
from goodfast.good.schedule import ddim_table
from tests.kernels.support import (  # noqa: F401
    BF16,
    F32,
    HISTORY,
    awkward_ranges,
    bounds_checked,
    nan_buffers,
    quick_interpreter,
    relative_error,
    spans_of,
    strided,
)

sampler_layout = pytest.importorskip("goodfast.kernels.sampler_layout")
pytestmark = pytest.mark.usefixtures("bounds_checked", "nan_buffers", "quick_interpreter")

TWO_STUDENTS = [(0, t + 1, t) for t in range(5)] + [(5, t + 1, t) for t in range(5, 12)]


def problem(device, ranges, d=16, heads=2, blocks=1, own=False, dtype=F32):
    def normal(*shape):
        return strided(torch.randn(shape).to(device, dtype), 8)

    w = Weights(*(t.detach().to(device) for t in Denoiser(d, d, heads, blocks, False).weights))
    queries, key = len(ranges), (blocks, heads, -(-d // heads))
    own = (normal(queries, *key), normal(queries, *key)) if own else None
    keys, values = normal(HISTORY, *key), normal(HISTORY, *key)
    given = Conditioning(normal(queries, blocks, 4, d), keys, values, spans_of(ranges, device), own)
    return w, given, torch.randn(queries, d, device=device)


def fused(w, given, x, steps=2):
    return one_launch.sample(w, given, x, ddim_table(steps, x.shape[1], x.device))


def exact(w, given, x, steps=2):
    own = given.own and tuple(t.double() for t in given.own)
    given = Conditioning(*(t.double() for t in given[:3]), given.spans, own)
    table = ddim_table(steps, x.shape[1], x.device, torch.float64)
    out = loop(Weights(*(t.double() for t in w)), given, x.double(), table, "reference")
    return out if own else out * (given.spans.stop > given.spans.start)[:, None]


@pytest.fixture(params=["few", "many"])
def each_tiling(request, monkeypatch):
    monkeypatch.setattr(sampler_layout, "SMALL_TILES_A_PROCESSOR", {"few": 100, "many": 0}[request.param])


@pytest.mark.usefixtures("each_tiling")
@pytest.mark.parametrize(
    ("d", "heads", "blocks", "own", "dtype"),
    [(64, 4, 2, False, F32), (20, 5, 1, True, F32), (100, 2, 1, True, BF16)],
)
def test_matches_the_reference(d, heads, blocks, own, dtype, device):
    inputs = problem(device, awkward_ranges(not own), d, heads, blocks, own, dtype)
    assert relative_error(fused(*inputs), exact(*inputs)) < 2e-3


def test_the_widest_stream(device):
    inputs = problem(device, TWO_STUDENTS, d=200, heads=2)
    assert relative_error(fused(*inputs, steps=1), exact(*inputs, steps=1)) < 2e-3


def test_the_error_does_not_grow_over_fifty_steps(device):
    w, given, x = problem(device, TWO_STUDENTS, heads=1)
    x = x[0].expand_as(x)
    assert relative_error(fused(w, given, x, 50), exact(w, given, x, 50)) < 2e-3


def test_tiles_run_out_of_order_and_padding_costs_nothing(device, monkeypatch):
    from goodfast.kernels import sampler_loop, toolchain

    monkeypatch.setattr(sampler_layout, "SMALL_TILES_A_PROCESSOR", 0)
    ranges = [(0, 0, 0)] * 64 + [(0, t + 1, t) for t in range(70)] + [(0, 0, 0)] * 70
    inputs, attentions = problem(device, ranges, heads=1), []
    if toolchain.INTERPRETED:
        attend = sampler_loop.attend
        monkeypatch.setattr(sampler_loop, "attend", lambda *args: attentions.append(1) or attend(*args))
    assert relative_error(fused(*inputs, steps=1), exact(*inputs, steps=1)) < 2e-3
    assert len(attentions) == 2 * toolchain.INTERPRETED  # of four tiles, and none in the second pass


def test_follows_a_change_of_weights(device):
    w, given, x = problem(device, TWO_STUDENTS)
    before = fused(w, given, x, 1)
    w.up_weight.data.neg_()
    after = fused(w, given, x, 1)
    assert relative_error(after, exact(w, given, x, 1)) < 2e-3 < relative_error(before, after.double())


@pytest.mark.parametrize("large", ["x", "modulation", "values"])
def test_what_overflows_float16_is_redone_and_moves_no_other_student(large, device):
    w, given, x = problem(device, TWO_STUDENTS)
    before = fused(w, given, x)
    {"x": x, "modulation": given.modulation[:, :, 2:], "values": given.values}[large][:5] *= 1e6
    after = fused(w, given, x)
    assert relative_error(after[:5], exact(w, given, x)[:5]) < 3e-2
    assert torch.equal(after[5:], before[5:])


def test_a_nan_stays_with_its_student(device):
    w, given, x = problem(device, [*TWO_STUDENTS, (12, 12, 12)], d=64, heads=4)
    before = fused(w, given, x, 1)
    given.values[2] = given.keys[4] = given.modulation[12] = x[12] = torch.nan
    after = fused(w, given, x, 1)
    assert after[2:5].isnan().all()
    assert torch.equal(after[:2], before[:2]) and torch.equal(after[5:], before[5:])


def test_why_not(device):
    w, given, _ = problem(device, TWO_STUDENTS)
    assert one_launch.why_not(w, given) is None
    assert "float64" in one_launch.why_not(Weights(*(t.double() for t in w)), given)
    assert "widths up to 256" in one_launch.why_not(*problem(device, TWO_STUDENTS, d=260, heads=4)[:2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_captured_call_follows_a_change_of_weights(device):
    w, given, x = problem(device, TWO_STUDENTS)
    assert one_launch.why_not(w, given) is None
    fused(w, given, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fused(w, given, x)
    w.up_weight.neg_()
    graph.replay()
    assert relative_error(out, exact(w, given, x)) < 2e-3
