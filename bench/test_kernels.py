"""Each fused operation, forward and with its backward pass, beside eager PyTorch and the baseline."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from bench import padded
from bench.baseline import BASELINE, BASELINE_DTYPE, EAGER, TOLERANCE, checked_error, compiled, graphed
from bench.hardware import ON_GPU
from bench.shapes import SHAPES
from goodfast.batching.history import History
from goodfast.ops.adaln import adaln
from goodfast.ops.attention import cross_attention, monotonic_attention
from goodfast.ops.temporal_conv import temporal_conv

# Triton's interpreter says nothing about speed, so a CPU times the path that it really uses.
BACKEND = "fused" if ON_GPU else "auto"
GOODFAST = "goodfast: packed, " + ("bf16, Triton, one CUDA graph" if ON_GPU else "fp32, CPU path")
EXACT_STUDENTS = 32  # at a time, which bounds the memory of float64 attention


class Operation(NamedTuple):
    title: str
    padded: Callable
    packed: Callable  # takes the history, then the same arguments
    per_token: Callable  # shape -> the sizes of one token's arguments
    shared: Callable = lambda shape: []  # shape -> the parameters


def inclusive(history):
    return history.inclusive(None, None)[0]


def three_of_heads(shape):
    return [(shape.heads, shape.width // shape.heads)] * 3


OPERATIONS = {
    "adaln": Operation(
        "AdaLN",
        padded.adaln,
        lambda history, *arguments: adaln(*arguments, backend=BACKEND),
        lambda shape: [(shape.width,)] * 3,
    ),
    "conv": Operation(
        "TemporalConv",
        padded.temporal_conv,
        lambda history, x, weight, bias: temporal_conv(x, x, weight, bias, history.spans, backend=BACKEND),
        lambda shape: [(shape.width,)],
        lambda shape: [
            torch.randn(shape.width, 3 * shape.width) / shape.width**0.5,
            torch.randn(shape.width),
        ],
    ),
    "cross": Operation(
        "Cross-attention",
        padded.cross_attention,
        lambda history, q, k, v: cross_attention(q, k, v, inclusive(history), backend=BACKEND),
        three_of_heads,
    ),
    "monotonic": Operation(
        "Monotonic attention",
        padded.monotonic_attention,
        lambda history, q, k, v, decay: monotonic_attention(
            q, k, v, inclusive(history), decay, backend=BACKEND
        ),
        three_of_heads,
        lambda shape: [torch.rand(shape.heads) + 0.1],
    ),
}


def passes(function, arguments, upstream):
    """The output and, given an upstream gradient, every argument's gradient."""
    if upstream is None:
        return [function(*arguments)]
    leaves = [argument.detach().requires_grad_() for argument in arguments]
    out = function(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]


def in_float64(function, tokens, shared, upstream):
    def by_students(*arguments):
        pieces = zip(*(t.split(EXACT_STUDENTS) for t in arguments[: len(tokens)]), strict=True)
        rest = arguments[len(tokens) :]
        return torch.cat([checkpoint(function, *piece, *rest, use_reentrant=False) for piece in pieces])

    return passes(
        by_students, [t.double() for t in tokens + shared], None if upstream is None else upstream.double()
    )


@pytest.mark.parametrize("contender", [EAGER, BASELINE, GOODFAST], ids=["eager", "baseline", "goodfast"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("shape", SHAPES if ON_GPU else SHAPES[:1], ids=lambda shape: shape.id)
@pytest.mark.parametrize("name", OPERATIONS)
def test_kernel(measure, device, name, shape, backward, contender):
    operation, mask = OPERATIONS[name], shape.mask()
    answers = int(mask.sum())
    dtype = BASELINE_DTYPE if contender == BASELINE or (contender == GOODFAST and ON_GPU) else torch.float32
    tokens = [torch.randn(*mask.shape, *size).to(device, dtype) for size in operation.per_token(shape)]
    shared = [parameter.to(device, dtype) for parameter in operation.shared(shape)]
    upstream = torch.randn_like(tokens[0]).index_put_((~mask,), tokens[0].new_zeros(())) if backward else None

    def real_only(results):
        """The output and the per-token gradients come first."""
        return [t[mask] if n <= len(tokens) else t for n, t in enumerate(results)]

    exact = real_only(in_float64(operation.padded, tokens, shared, upstream))
    function, arguments, gradient, packed = operation.padded, tokens + shared, upstream, real_only
    if contender == BASELINE:
        (function,) = compiled(function)
    if contender == GOODFAST:
        function = partial(operation.packed, History.of_windows(mask.sum(1), answers, shape.length))
        arguments, gradient, packed = (
            [t[mask] for t in tokens] + shared,
            upstream[mask] if backward else None,
            list,
        )

    run = partial(passes, function, arguments, gradient)
    measure(
        run if contender == EAGER else graphed(run),
        group=f"{operation.title}, {'forward and backward' if backward else 'forward'}: {shape}",
        contender=contender,
        answers=answers,
        base=contender == BASELINE,
        check=lambda results: checked_error(packed(results), exact, TOLERANCE[dtype]),
    )
