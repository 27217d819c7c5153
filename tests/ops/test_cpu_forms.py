"""The tuned CPU forms against the reference, in float64, with every gradient."""

import pytest
import torch

from goodfast import KnowledgeTracer, simulate
from goodfast.batching.history import History
from goodfast.ops import basic, reference_in_pieces, tiles
from goodfast.ops.attention import cross_attention, monotonic_attention
from goodfast.ops.temporal_conv import temporal_conv
from goodfast.reference import attention as reference
from goodfast.reference.dense import gelu
from tests.kernels.support import spans_of

LENGTHS = [1, 37, 0, 5, 70]
ROWS = sum(LENGTHS) + 3


def history_with(queries):
    history = History.of_windows(torch.tensor(LENGTHS), ROWS, max(LENGTHS))
    if not queries:
        return history
    return history.with_queries(torch.tensor([1, 1, 2, 4, 4]), torch.tensor([0, 20, 0, 70, 70]))


def draw(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(got, want, inputs):
    torch.testing.assert_close(got, want, rtol=1e-9, atol=1e-10)
    upstream = torch.randn_like(want)
    for a, b in zip(*(torch.autograd.grad(out, inputs, upstream) for out in (got, want)), strict=True):
        torch.testing.assert_close(a, b, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("queries", [False, True])
def test_temporal_conv(queries):
    spans = history_with(queries).spans
    inputs = draw(len(spans), 6), draw(ROWS, 6), draw(6, 18), draw(6)
    got, want = (temporal_conv(*inputs, spans, backend=backend) for backend in ("auto", "reference"))
    assert_same_with_gradients(got, want, inputs)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize("recency", [False, True])
@pytest.mark.parametrize("layout", ["strict", "inclusive", "own", "fixed shapes", "recomputed"])
def test_attention_in_tiles_or_pieces_equals_one_matrix(backend, monotonic, recency, layout, monkeypatch):
    monkeypatch.setattr(reference_in_pieces, "QUERIES_A_PIECE", 19)
    if layout == "fixed shapes":
        monkeypatch.setattr(tiles, "eager_cpu", lambda x: False)
        monkeypatch.setattr(tiles, "SCORES_A_FIXED_GROUP", 1)
    if layout == "recomputed":
        monkeypatch.setattr(tiles, "LONGEST_KEPT_SPAN", 0)
    history = history_with(queries=layout == "own")
    q, k, v = draw(history.tokens, 3, 5), draw(history.tokens, 3, 5), draw(history.tokens, 3, 7)
    spans, own = (history.spans, None) if layout == "strict" else history.inclusive(k, v)
    slopes = torch.tensor([0.5, 0.1, 0.01], dtype=torch.float64) if recency else None
    decay = [torch.tensor([0.1, 0.7, 4.0], dtype=torch.float64, requires_grad=True)] * monotonic
    arguments = q, k[:ROWS], v[:ROWS], spans, *decay, own, slopes
    got = (monotonic_attention if monotonic else cross_attention)(*arguments, backend=backend)
    want = (reference.monotonic_attention if monotonic else reference.cross_attention)(*arguments)
    assert_same_with_gradients(got, want, [q, k, v, *decay])


def test_what_a_long_window_keeps_for_the_backward_pass_grows_with_its_length_not_its_square():
    spans, x = History.of_windows(torch.tensor([1024]), 1024, 1024).spans, draw(1024, 1, 4)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        monotonic_attention(x, x, x, spans, torch.ones(1, requires_grad=True))
    assert 0 < sum(kept) < 20 * 1024


def test_another_students_nan_stays_with_them():
    spans, x = history_with(False).spans, torch.randn(ROWS, 2, 4)
    spoiled = x.clone()
    spoiled[1:38] = torch.nan
    got, want = (cross_attention(t, t, t, spans) for t in (spoiled, x))
    torch.testing.assert_close(got[38:], want[38:])


def test_linear_and_gelu_without_gradient():
    x, weight, bias = torch.randn(300, 130), torch.randn(70, 130), torch.randn(70)
    with torch.no_grad():
        torch.testing.assert_close(basic.gelu(5 * x), gelu(5 * x))
        torch.testing.assert_close(basic.linear(x, weight, bias), x @ weight.T + bias, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed(dtype):
    x = torch.ones(301, 333, dtype=dtype)
    torch.manual_seed(1)
    first, second = basic.dropout(x, 0.3), basic.dropout(x, 0.3)
    torch.manual_seed(1)
    assert torch.equal(first, basic.dropout(x, 0.3)) and not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert first.float().mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize("recency", [False, True])
@pytest.mark.parametrize("has_own", [False, True])
def test_a_few_queries_without_a_gradient_need_no_tiles(monotonic, recency, has_own, monkeypatch):
    monkeypatch.delattr(tiles, "_plan")
    spans = spans_of([(0, 0, 0), (0, 1, 1), (3, 40, 40), (41, 50, 53)])
    q, own_k, own_v, k, v = draw(4, 3, 5), draw(4, 3, 5), draw(4, 3, 7), draw(60, 3, 5), draw(60, 3, 7)
    slopes, decay = torch.tensor([[0.5, 0.1, 0.01], [0.1, 0.7, 4.0]])

    def run(operation, dtype):
        own = (own_k.to(dtype), own_v.to(dtype)) if has_own else None
        rest = *[decay.to(dtype)] * monotonic, own, slopes.to(dtype) if recency else None
        return operation(q.to(dtype), k.to(dtype), v.to(dtype), spans, *rest)

    with torch.no_grad():
        got = run(monotonic_attention if monotonic else cross_attention, torch.float32)
        want = run(reference.monotonic_attention if monotonic else reference.cross_attention, torch.float64)
    torch.testing.assert_close(got, want.float())


@pytest.mark.parametrize("backbone", ["akt", "diskt"])
def test_the_reference_calls_no_tuned_form(backbone, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a tuned form was called")

    log = simulate(6, 5)
    tracer = KnowledgeTracer(backbone, "good", d_model=8, epochs=1, sampling_steps=2, progress=False).fit(log)
    for name in ("linear", "gelu", "RepeatedLinear"):
        monkeypatch.setattr(f"goodfast.ops.cpu.dense.{name}", refuse)
    tracer.set_params(backend="reference").predict_proba(log)
    with pytest.raises(AssertionError, match="tuned"):
        tracer.set_params(backend="auto").predict_proba(log)
