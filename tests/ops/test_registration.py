import pytest
import torch

from goodfast.ops.adaln import adaln, adaln_backward_op, adaln_op
from goodfast.ops.attention import attention_backward_op, attention_op, monotonic_attention
from goodfast.ops.dense import (
    add_norm,
    add_norm_backward_op,
    add_norm_op,
    relu_dropout,
    relu_dropout_backward_op,
    relu_dropout_op,
)
from goodfast.ops.temporal_conv import temporal_conv, temporal_conv_backward_op, temporal_conv_op
from tests.kernels.support import F16, F32, relative_error, spans_of

RANGES = [(0, 0, 0), (0, 1, 1), (0, 2, 2), (3, 4, 4), (3, 3, 3)]


def calls(device):
    def leaf(*shape, dtype=F32):
        return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)

    def fixed(*tensors):
        return [t.detach() if isinstance(t, torch.Tensor) else t for t in tensors]

    spans, seed = spans_of(RANGES, device), torch.tensor([7], device=device)
    ranges = spans.start, spans.stop, spans.at
    x, half, history, weight, bias = leaf(5, 6), leaf(5, 6, dtype=F16), leaf(4, 6), leaf(6, 12), leaf(6)
    cross = leaf(5, 2, 3), leaf(4, 2, 3), leaf(4, 2, 4, dtype=F16), None, None, None, None, *ranges
    monotonic = *cross[:3], leaf(5, 2, 3), leaf(5, 2, 4), leaf(2), torch.rand(2, device=device), *ranges
    out, norms = attention_op(*monotonic)
    return {
        "adaln": (adaln_op, x, half, leaf(5, 6), F32),
        "adaln_backward": (adaln_backward_op, *fixed(x, x, half)),
        "conv": (temporal_conv_op, x, history, weight, bias, *ranges[:2], F16),
        "conv_backward": (temporal_conv_backward_op, *fixed(x, x, x, history, weight), *ranges[:2], F16),
        "cross": (attention_op, *cross),
        "monotonic": (attention_op, *monotonic),
        "attention_backward": (attention_backward_op, *fixed(out, out, norms, *monotonic)),
        "relu_dropout": (relu_dropout_op, half, seed, 0.3),
        "relu_dropout_backward": (relu_dropout_backward_op, *fixed(x, x), 0.3),
        "add_norm": (add_norm_op, x, half, bias, leaf(6), seed, 0.3, F32),
        "add_norm_backward": (add_norm_backward_op, *fixed(x, x, half, bias), None, 0.0),
    }


def test_every_operation_passes_opcheck(device):
    for name, (operation, *arguments) in calls(device).items():
        assert set(torch.library.opcheck(operation, arguments).values()) == {"SUCCESS"}, name


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_compiler_traces_every_operation_whole(dynamic, device, no_verdicts):
    def model(x, weight, decay, spans, backend):
        x = temporal_conv(adaln(x, x, x, backend=backend), x, weight, weight[0, :6], spans, backend=backend)
        heads = x.unflatten(1, (2, 3))
        seen = monotonic_attention(heads, heads, heads, spans, decay, backend=backend).flatten(1)
        x = add_norm(x, seen, weight[1, :6], weight[2, :6], 0.0, backend=backend)
        return relu_dropout(x, 1e-9, backend=backend)

    inputs = [torch.rand(shape, device=device, requires_grad=True) for shape in ((5, 6), (6, 6), (2,))]
    compiled, spans = (
        torch.compile(model, fullgraph=True, dynamic=dynamic, backend="aot_eager"),
        spans_of(RANGES, device),
    )
    got, want = compiled(*inputs, spans, "fused"), model(*inputs, spans, "reference")
    assert list(no_verdicts._verdicts.values()) == [""] * 5  # the checks ran while it traced
    pairs = zip(*(torch.autograd.grad(out.square().sum(), inputs) for out in (got, want)), strict=True)
    for a, b in [(got, want), *pairs]:
        assert relative_error(a, b) < 1e-3
