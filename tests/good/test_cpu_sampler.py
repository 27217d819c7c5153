"""The CPU's sampler against the reference in float64."""

import pytest
import torch

from goodfast.batching.history import History
from goodfast.good import cpu_sampler, sampler
from goodfast.good.denoiser import Denoiser
from goodfast.good.schedule import ddim_table
from goodfast.ops.cpu import dense, repeated_attention
from tests.kernels.support import relative_error

LENGTHS = torch.tensor([70, 1, 0, 66, 5, 30, 70])
ROWS = int(LENGTHS.sum()) + 3


def history_of(layout):
    history = History.of_windows(LENGTHS, ROWS, 70)
    if layout == "queries":
        return history.with_queries(torch.tensor([0, 0, 2, 3, 3]), torch.tensor([0, 20, 0, 66, 66]))
    return history


@torch.no_grad()
def problem(layout="answers", width=10, heads=3, sharpness=1.0):
    """The arguments of the CPU's sampler, and the exact result."""
    history, net = history_of(layout), Denoiser(width, 7, heads, 2, True)
    net.query_weight.mul_(sharpness)
    state, x = 3 * torch.randn(history.tokens, 7), torch.randn(history.tokens, width)
    pick = torch.arange(history.tokens)[40::3] if layout == "some" else slice(None)
    given = net.condition(state, history, "auto").select(pick)
    weights = type(net.weights)(*(w.clone() for w in net.weights))
    exact = net.double().condition(state.double(), history, "reference").select(pick)
    table = ddim_table(3, width, x.device, torch.float64)
    want = sampler.loop(net.weights, exact, x[pick].double(), table, "reference")
    return (weights, given, x[pick], table.float()), want


@pytest.mark.parametrize("layout", ["answers", "some", "queries"])
@pytest.mark.parametrize("small_pieces", [False, True])
@pytest.mark.parametrize(("width", "heads"), [(10, 3), (64, 2)])
def test_it_equals_the_reference(monkeypatch, layout, small_pieces, width, heads):
    if small_pieces:
        monkeypatch.setattr(cpu_sampler, "QUERIES_A_THREAD", 20)
        for name, value in {"MOST_STEPS": 16, "QUERIES_A_BAND": 4, "FEWEST_STEPS_A_BAND": 3}.items():
            monkeypatch.setattr(repeated_attention, name, value)
    arguments, want = problem(layout, width, heads, sharpness=5)
    torch.testing.assert_close(cpu_sampler.sample_on_cpu(*arguments), want.float(), atol=1e-5, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("by_onednn", [False, True])
def test_both_matrix_libraries_give_the_reference(monkeypatch, by_onednn):
    monkeypatch.setattr(dense, "ONEDNN_IS_FASTER", by_onednn)
    arguments, want = problem("queries", 64, 4)
    assert relative_error(cpu_sampler.sample_on_cpu(*arguments), want) < 2e-6


@pytest.mark.parametrize("heads", [2, 4])
def test_only_autocast_lowers_its_precision(heads):
    arguments, want = problem("queries", 64, heads)
    with torch.autocast("cpu", torch.bfloat16):
        assert 1e-4 < relative_error(cpu_sampler.sample_on_cpu(*arguments), want) < 1e-2
    assert relative_error(cpu_sampler.sample_on_cpu(*arguments), want) < 2e-6


@pytest.mark.parametrize("layout", ["answers", "queries"])
def test_scores_that_overflow_are_noticed_and_sampled_again(layout):
    (*arguments, table), want = problem(layout, sharpness=500)
    assert not cpu_sampler.sample_on_cpu(*arguments, table).isfinite().all()
    assert relative_error(sampler.run_sampler(*arguments, 3, "auto", "auto"), want) < 1e-3


def test_a_sum_of_weights_that_overflows_is_not_taken_for_a_result():
    spans = History.of_windows(torch.tensor([5]), 5, 5).spans[4:]
    keys = torch.tensor([0.0, 88, 88, 88]).view(4, 1, 1, 1)  # each e^88 fits a float32, but three do not
    (group,) = repeated_attention.in_rectangles(spans, 100)
    attend = repeated_attention.RepeatedAttention(group, keys, keys / 1000, None, torch.float32)
    assert not attend(0, torch.ones(1, 1)).isfinite().any()


def test_another_students_nan_stays_with_them():
    (w, given, x, table), want = problem("queries")
    given.keys[172:242] = given.values[172:242] = torch.nan  # the last student, whom the padding follows
    others = given.spans.start != 172
    assert relative_error(cpu_sampler.sample_on_cpu(w, given, x, table)[others], want[others]) < 2e-6
