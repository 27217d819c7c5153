"""x + GELU(W [x; the last row of x's span; the one before; ...] + b), without gathering the taps."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels.launch import TRITON_DTYPES, entry, indices, launch, padded, rows, tiles, vector
from goodfast.kernels.pieces import add_to_rows, dot, gelu_gate, gelu_slope, load_rows, store_rows
from goodfast.kernels.spans import load_spans

ROWS = 32


@triton.jit
def load_tap(
    X, x_stride, HISTORY, history_stride, query, live, start, stop, tap, column, WIDTH: tl.constexpr
):
    """Tap 0 is the query itself. Rows outside its span count as zero."""
    tap += tl.zeros_like(query)  # the interpreter cannot broadcast a comparison of scalars
    own = load_rows(X, x_stride, query, live & (tap == 0), column, WIDTH)
    return own + load_rows(
        HISTORY, history_stride, stop - tap, (stop - tap >= start) & (tap > 0), column, WIDTH
    )


@triton.jit
def load_inner_grad(GRAD, grad_stride, INNER, query, live, column, WIDTH: tl.constexpr):
    """The gradient at the GELU's input."""
    grad = load_rows(GRAD, grad_stride, query, live, column, WIDTH)
    return grad * gelu_slope(load_rows(INNER, WIDTH, query, live, column, WIDTH))


@entry
def temporal_conv_fwd_kernel(
    OUT, INNER, X, x_stride, HISTORY, history_stride, WEIGHT, bias, starts, stops, queries, history,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    query = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = query < queries
    start, stop = load_spans(starts, stops, query, live, history)
    output = tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    inner = tl.full([ROWS, SIDE], 0.0, tl.float32)
    for tap in range(TAPS):
        for first in range(0, WIDTH, SIDE):
            column = first + tl.arange(0, SIDE)
            x = load_tap(X, x_stride, HISTORY, history_stride, query, live, start, stop, tap, column, WIDTH)
            weight = load_rows(WEIGHT + tap * WIDTH, TAPS * WIDTH, output, output < WIDTH, column, WIDTH)
            inner = dot(x, tl.trans(weight), inner, DTYPE)
    inner += tl.load(bias + output, output < WIDTH, 0.0).to(tl.float32)[None, :]
    store_rows(INNER, WIDTH, query, live, output, WIDTH, inner)
    residual = load_rows(X, x_stride, query, live, output, WIDTH)
    store_rows(OUT, WIDTH, query, live, output, WIDTH, residual + inner * gelu_gate(inner))


@entry
def temporal_conv_bwd_inputs_kernel(
    GRAD_X, GRAD_HISTORY, GRAD, grad_stride, INNER, WEIGHT, starts, stops, queries, history,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    query = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = query < queries
    column = tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    tap = tl.program_id(2)
    total = tl.full([ROWS, SIDE], 0.0, tl.float32)
    for first in range(0, WIDTH, SIDE):
        output = first + tl.arange(0, SIDE)
        weight = load_rows(WEIGHT + tap * WIDTH, TAPS * WIDTH, output, output < WIDTH, column, WIDTH)
        total = dot(
            load_inner_grad(GRAD, grad_stride, INNER, query, live, output, WIDTH), weight, total, DTYPE
        )
    if tap == 0:
        total += load_rows(GRAD, grad_stride, query, live, column, WIDTH)
        store_rows(GRAD_X, WIDTH, query, live, column, WIDTH, total)
    else:
        start, stop = load_spans(starts, stops, query, live, history)
        add_to_rows(GRAD_HISTORY, WIDTH, stop - tap, stop - tap >= start, column, WIDTH, total)


@entry
def temporal_conv_bwd_weight_kernel(
    SHARES, GRAD, grad_stride, INNER, X, x_stride, HISTORY, history_stride, starts, stops, queries, history,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, ROWS: tl.constexpr, SIDE: tl.constexpr, DTYPE: tl.constexpr,
    SHARE: tl.constexpr,
):  # fmt: skip
    """One tile of the weight's gradient, from SHARE queries. The bias's follows the weight's in a share."""
    output = tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    tap = tl.program_id(2) % TAPS
    column = tl.program_id(2) // TAPS * SIDE + tl.arange(0, SIDE)
    grad_weight = tl.full([SIDE, SIDE], 0.0, tl.float32)
    grad_bias = tl.full([SIDE], 0.0, tl.float32)
    begin = tl.program_id(0) * SHARE
    for first in range(begin, tl.minimum(begin + SHARE, queries), ROWS):
        query = first + tl.arange(0, ROWS)
        live = query < queries
        start, stop = load_spans(starts, stops, query, live, history)
        grad = load_inner_grad(GRAD, grad_stride, INNER, query, live, output, WIDTH)
        x = load_tap(X, x_stride, HISTORY, history_stride, query, live, start, stop, tap, column, WIDTH)
        grad_weight = dot(tl.trans(grad), x, grad_weight, DTYPE)
        grad_bias += tl.sum(grad, 0)
    share = SHARES + tl.program_id(0).to(tl.int64) * ((TAPS * WIDTH + 1) * WIDTH)
    store_rows(share + tap * WIDTH, TAPS * WIDTH, output, output < WIDTH, column, WIDTH, grad_weight)
    if tl.program_id(2) == 0:
        tl.store(share + TAPS * WIDTH * WIDTH + output, grad_bias, output < WIDTH)


def _tiling(weight: Tensor, dtype: torch.dtype) -> tuple[int, int, dict[str, object]]:
    """The number of tiles across the width, the number of taps, and the kernels' options."""
    width, taps = len(weight), weight.shape[1] // len(weight)
    side = min(padded(width), 32 if dtype == torch.float32 else 64)
    options = {"WIDTH": width, "TAPS": taps, "ROWS": ROWS, "SIDE": side, "DTYPE": TRITON_DTYPES[dtype]}
    return tiles(width, side), taps, options | {"num_warps": 4, "num_stages": 1}


def forward(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, start: Tensor, stop: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The result, and the GELU's input for the backward pass. Products take operands of `dtype`."""
    out = x.new_empty(x.shape, dtype=torch.promote_types(x.dtype, dtype))
    inner = x.new_empty(x.shape, dtype=torch.float32)
    across, _, options = _tiling(weight, dtype)
    inputs = *rows(x), *rows(history), rows(weight.contiguous())[0], vector(bias)
    spans = *indices(start, stop), len(x), len(history)
    launch(temporal_conv_fwd_kernel, (tiles(len(x), ROWS), across), out, inner, *inputs, *spans, **options)
    return out, inner


def backward(
    grad: Tensor,
    inner: Tensor,
    x: Tensor,
    history: Tensor,
    weight: Tensor,
    start: Tensor,
    stop: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x and the history, and those of the weight and the bias laid end to end."""
    across, taps, options = _tiling(weight, dtype)
    upstream = *rows(grad), inner
    spans = *indices(start, stop), len(x), len(history)

    grads = x.new_empty(x.shape), history.new_zeros(history.shape, dtype=torch.float32)
    grid = tiles(len(x), ROWS), across, taps
    matrix = rows(weight.contiguous())[0]
    launch(temporal_conv_bwd_inputs_kernel, grid, *grads, *upstream, matrix, *spans, **options)

    share = max(4 * padded(len(weight)), 256)  # enough programs to fill a card, in about x's memory
    shares = inner.new_empty(tiles(len(x), share), weight.numel() + len(weight))
    grid = len(shares), across, across * taps
    arguments = *upstream, *rows(x), *rows(history), *spans
    launch(temporal_conv_bwd_weight_kernel, grid, shares, *arguments, SHARE=share, **options)
    return *grads, shares.sum(0)
