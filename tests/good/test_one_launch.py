from types import SimpleNamespace

import pytest
import torch

from goodfast.good import one_launch
from goodfast.good.denoiser import Conditioning, Denoiser, Weights
from goodfast.good.sampler import loop
from goodfast.good.schedule import ddim_table
from goodfast.kernels import toolchain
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
    return one_launch.sample_in_one_launch(w, given, x, ddim_table(steps, x.shape[1], x.device))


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
    [(64, 4, 2, False, F32), (20, 5, 1, True, F32), (50, 2, 1, True, BF16)],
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
        attend = sampler_loop.add_attention
        monkeypatch.setattr(
            sampler_loop, "add_attention", lambda *args: attentions.append(1) or attend(*args)
        )
    assert relative_error(fused(*inputs, steps=1), exact(*inputs, steps=1)) < 2e-3
    assert len(attentions) == 2 * toolchain.INTERPRETED  # of four tiles, and none in the second pass


def test_handing_a_tile_on_between_steps_changes_no_bit(device, monkeypatch):
    monkeypatch.setattr(sampler_layout, "SMALL_TILES_A_PROCESSOR", 0)
    w, given, x = problem(device, [(0, t % 9 + 1, t % 9) for t in range(70)], heads=1)
    x[0] *= 1e6  # this query overflows in the first slice
    results = []
    for slice_steps in (3, 2):
        monkeypatch.setattr("goodfast.kernels.sampler.choose_slice", lambda *_, steps=slice_steps: steps)
        results.append(fused(w, given, x, 3))
    assert torch.equal(*results)
    assert relative_error(results[1][1:], exact(w, given, x, 3)[1:]) < 2e-3


def test_only_a_call_that_overfills_the_card_is_cut_into_slices():
    tiling = sampler_layout.Tiling(64, 16, 64)
    assert [sampler_layout.choose_slice(tiling, n * 64 * 7, 50, 7) for n in (1, 2, 20)] == [50, 5, 50]


@pytest.mark.parametrize(
    ("card_kib", "program_kib", "tensor_columns", "programs"),
    [(228, 40, 0, 3), (100, 40, 0, 2), (164, 82, 0, 1), (228, 40, 256, 2)],
)
def test_registers_and_both_memories_bound_the_programs_on_a_processor(
    card_kib, program_kib, tensor_columns, programs, monkeypatch
):
    monkeypatch.setattr(toolchain, "card", lambda device: toolchain.Card("any", 80, 10, card_kib * 1024))
    binary = SimpleNamespace(metadata=SimpleNamespace(shared=program_kib * 1024, tmem_size=tensor_columns))
    tiling = sampler_layout.Tiling(64, 16, 64, registers=168)
    assert sampler_layout.programs_at_once(tiling, None, binary) == 10 * programs


@pytest.mark.parametrize("score", [-200, 200])
def test_scores_that_the_unshifted_softmax_cannot_hold_are_redone(score, device):
    w, given, x = problem(device, TWO_STUDENTS, heads=1)
    w.query_weight.zero_()
    w.query_bias.fill_(1)
    before = fused(w, given, x)
    given.keys[:5] = score / 4  # a score is the sum of 16 of these, divided by 4
    after = fused(w, given, x)
    assert relative_error(after[:5], exact(w, given, x)[:5]) < 3e-2
    assert torch.equal(after[5:], before[5:])


def test_the_self_check_refuses_copies_that_differ_in_one_bit(device, monkeypatch, no_verdicts):
    def racy(*arguments):
        result = torch.ones_like(arguments[-2])
        result[-1, 0] += 2**-23
        return result

    monkeypatch.setattr(sampler_layout, "SMALL_TILES_A_PROCESSOR", 0)
    monkeypatch.setattr("goodfast.kernels.sampler.launch_sampler", racy)
    with pytest.warns(RuntimeWarning):
        assert "copies of one problem" in one_launch.why_not(*problem(device, TWO_STUDENTS)[:2])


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


@pytest.mark.usefixtures("each_tiling", "no_verdicts")
def test_why_not(device):
    w, given, _ = problem(device, TWO_STUDENTS, heads=1)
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
