"""The reference path against each operation written out, one query at a time, in float64."""

import math

import pytest
import torch
import torch.nn.functional as F

from goodfast.batching.history import History
from goodfast.reference import dense, tiles
from goodfast.reference.adaln import adaln
from goodfast.reference.attention import cross_attention, monotonic_attention
from goodfast.reference.temporal_conv import temporal_conv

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


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def test_adaln():
    x, gamma, beta = inputs = [draw(7, 20) for _ in range(3)]
    centred = x - x.mean(1, keepdim=True)
    want = gamma * centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() + beta
    assert_same_with_gradients(adaln(*inputs), want, inputs)


@pytest.mark.parametrize("queries", [False, True])
def test_temporal_conv(queries):
    spans = history_with(queries).spans
    x, rows, weight, bias = inputs = draw(len(spans), 6), draw(ROWS, 6), draw(6, 18), draw(6)
    want = []
    for i, (start, stop) in enumerate(zip(spans.start.tolist(), spans.stop.tolist(), strict=True)):
        taps = [x[i], *rows[start:stop].flip(0)[:2]]
        want.append(
            x[i] + gelu(bias + sum(w @ tap for w, tap in zip(weight.chunk(3, 1), taps, strict=False)))
        )
    assert_same_with_gradients(temporal_conv(*inputs, spans), torch.stack(want), inputs)


def dense_attention(q, k, v, spans, own, slopes, decay):
    rows = []
    for i, (start, stop, at) in enumerate(
        zip(*(t.tolist() for t in (spans.start, spans.stop, spans.at)), strict=True)
    ):
        keys, values, behind = k[start:stop], v[start:stop], at - torch.arange(start, stop).double()
        if own:
            keys, values = torch.cat([keys, own[0][i, None]]), torch.cat([values, own[1][i, None]])
            behind = F.pad(behind, (0, 1))
        s = torch.einsum("he,jhe->hj", q[i], keys) / math.sqrt(q.shape[-1])
        if slopes is not None:
            s = s - slopes[:, None] * behind
        if decay is not None:
            later = torch.ones(len(keys), len(keys), dtype=torch.float64).tril(-1)
            distance = (behind * (s.softmax(1) @ later)).sqrt().detach()
            s = s * torch.exp(-decay[:, None] * distance).clamp(min=1e-5)
        rows.append(torch.einsum("hj,jhe->he", s.softmax(1), values))
    return torch.stack(rows)


@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize("recency", [False, True])
@pytest.mark.parametrize("layout", ["strict", "inclusive", "own", "fixed shapes"])
def test_attention(monotonic, recency, layout, monkeypatch):
    if layout == "fixed shapes":
        monkeypatch.setattr(tiles, "eager_cpu", lambda x: False)
    history = history_with(queries=layout == "own")
    q, k, v = draw(history.tokens, 3, 5), draw(history.tokens, 3, 5), draw(history.tokens, 3, 7)
    spans, own = (history.spans, None) if layout == "strict" else history.inclusive(k, v)
    slopes = torch.tensor([0.5, 0.1, 0.01], dtype=torch.float64) if recency else None
    decay = torch.tensor([0.1, 0.7, 4.0], dtype=torch.float64, requires_grad=True) if monotonic else None
    arguments = (q, k[:ROWS], v[:ROWS], spans)
    got = (
        monotonic_attention(*arguments, decay, own, slopes)
        if monotonic
        else cross_attention(*arguments, own, slopes)
    )
    want = dense_attention(q, k, v, spans, own, slopes, decay)
    assert_same_with_gradients(got, want, [q, k, v] + [decay] * monotonic)


def test_another_students_nan_stays_with_them():
    spans, x = history_with(False).spans, torch.randn(ROWS, 2, 4)
    spoiled = x.clone()
    spoiled[1:38] = torch.nan
    got, want = (cross_attention(t, t, t, spans) for t in (spoiled, x))
    torch.testing.assert_close(got[38:], want[38:])


def test_the_cpu_shortcuts_equal_torchs_functions():
    x, weight, bias = torch.randn(300, 130), torch.randn(70, 130), torch.randn(70)
    with torch.no_grad():
        torch.testing.assert_close(dense.gelu(5 * x), gelu(5 * x))
        torch.testing.assert_close(dense.linear(x, weight, bias), x @ weight.T + bias, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed(dtype):
    x = torch.ones(301, 333, dtype=dtype)
    torch.manual_seed(1)
    first, second = dense.dropout(x, 0.3), dense.dropout(x, 0.3)
    torch.manual_seed(1)
    assert torch.equal(first, dense.dropout(x, 0.3)) and not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert first.float().mean() == pytest.approx(1, abs=0.01)
