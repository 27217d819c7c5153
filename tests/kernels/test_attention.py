import pytest
import torch

from goodfast.ops.attention import cross_attention, monotonic_attention
from tests.kernels.support import (
    BF16,
    F16,
    F32,
    HISTORY,
    assert_matches_reference,
    awkward_ranges,
    relative_error,
    spans_of,
)


def problem(ranges, extras, heads=2, k_width=8, v_width=8, dtypes=(F32,) * 3, history=HISTORY):
    """The operation and its differentiable inputs: q, k, v, then own_k and own_v, then decay."""
    shapes = [(len(ranges), heads, k_width), (history, heads, k_width), (history, heads, v_width)]
    inputs = [torch.randn(shape).to(dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    if "own" in extras:
        inputs += [torch.randn(len(ranges), *x.shape[1:]).to(x.dtype) for x in inputs[1:]]
    if "decay" in extras:
        inputs.append(torch.linspace(0.3, 2.5, heads))  # 2.5 takes distant keys to the floor

    def operation(q, k, v, *rest, backend):
        spans, own = spans_of(ranges, q.device), rest[:2] if "own" in extras else None
        slopes = 0.25 ** torch.arange(1, heads + 1, device=q.device) if "slopes" in extras else None
        if "decay" in extras:
            return monotonic_attention(q, k, v, spans, rest[-1], own, slopes, backend=backend)
        return cross_attention(q, k, v, spans, own, slopes, backend=backend)

    return operation, inputs


@pytest.mark.parametrize("kind", ["", "decay"])
@pytest.mark.parametrize(
    ("extras", "heads", "k_width", "v_width", "skip"),
    [("", 3, 5, 5, 1), ("own slopes", 2, 8, 20, 4), ("slopes", 2, 16, 16, 16), ("own", 1, 128, 60, 0)],
)
def test_matches_the_reference(kind, extras, heads, k_width, v_width, skip, device):
    ranges = awkward_ranges(inclusive=k_width == 5)
    assert_matches_reference(*problem(ranges, f"{kind} {extras}", heads, k_width, v_width), device, skip)


@pytest.mark.parametrize(
    ("extras", "dtypes"),
    [("", (F16,) * 3), ("decay own", (F16,) * 3), ("decay", (BF16,) * 3), ("own", (F32, F32, BF16))],
)
def test_half_precision(extras, dtypes, device):
    got = assert_matches_reference(*problem(awkward_ranges(0), extras, dtypes=dtypes), device, skip=8)
    assert got.dtype == dtypes[2]


def test_a_long_history(device):
    operation, inputs = problem([(3, t, t) for t in range(595, 600)], "decay", heads=1, history=600)
    assert_matches_reference(operation, inputs, device)


def test_sharp_attention_keeps_the_small_mass_on_recent_keys(device):
    """Where one old key takes nearly all the attention, total minus prefix would lose the distance."""
    operation, (q, k, v, decay) = problem([(0, 60, 60)] * 3, "decay", heads=1)
    q[:], k[7], decay[:] = 1, 7, 600
    got = operation(*(t.to(device) for t in (q, k, v, decay)), backend="fused")
    assert relative_error(got, operation(*(t.double() for t in (q, k, v, decay)), backend="reference")) < 2e-4


@pytest.mark.parametrize("extras", ["", "decay slopes"])
def test_a_nan_stays_with_its_student(extras, device):
    ranges = [(0, t + 1, t) for t in range(6)] + [(6, 6, 6)] + [(7, t + 1, t) for t in range(7, 12)]
    operation, inputs = problem(ranges, extras, heads=1, history=12)

    def run(spoilt):
        tensors = [t.to(device, copy=True) for t in inputs]
        upstream = torch.ones(12, 1, 8, device=device)
        for place, rows, value in spoilt:
            (*tensors[:3], upstream)[place][rows] = value
        out = operation(*(t.requires_grad_() for t in tensors), backend="fused")
        return out, *torch.autograd.grad(out, tensors[:3], upstream)

    clean = run([])
    spoilt = run([(2, 2, torch.inf), (1, 4, torch.nan)] + [(place, 6, torch.nan) for place in range(4)])
    for before, after in zip(clean, spoilt, strict=True):
        assert torch.equal(before[6:], after[6:])
    assert torch.equal(clean[0][:2], spoilt[0][:2])
    assert spoilt[0][2:6].isnan().all()
    assert spoilt[3][:6].isnan().all()  # a gradient scaler must see the overflow


def test_queries_with_no_key_get_zeros(device):
    operation, inputs = problem([(0, 0, 0)] * 3, "decay", history=0)
    inputs = [t.to(device).requires_grad_() for t in inputs]
    out = operation(*inputs, backend="fused")
    out.sum().backward()
    assert not out.any() and not inputs[0].grad.any() and not inputs[3].grad.any()


def test_the_walk_jumps_from_the_last_student_to_the_first(device, monkeypatch):
    from goodfast.kernels import attention, toolchain

    if not toolchain.INTERPRETED:
        pytest.skip("counts calls in the interpreter")
    turns, walk_top = [], attention.walk_top
    monkeypatch.setattr(attention, "walk_top", lambda *args: turns.append(1) or walk_top(*args))
    operation, inputs = problem([(4990, 5000, 5000), (0, 10, 10)], "", heads=1, history=5000)
    assert_matches_reference(operation, inputs, device)
    assert len(turns) == 4  # two key tiles forward, and two backward


def test_spans_that_overrun_the_history_are_cut_to_it(device):
    cut, inputs = problem([(0, 9, 9), (4, 9, 12), (9, 9, 30)], "decay", history=9)
    overrun, _ = problem([(-40, 9, 9), (4, 99, 12), (30, 20, 30)], "decay", history=9)
    inputs = [t.to(device) for t in inputs]
    assert torch.equal(overrun(*inputs, backend="fused"), cut(*inputs, backend="fused"))
