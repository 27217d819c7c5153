"""ReLU with dropout, and the residual norm.

Dropout is a function of a seed, a row and a column, so the backward pass needs no stored mask. The seed
is read from device memory, so a CUDA graph that draws it anew drops other entries at each replay.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels.launch import entry, launch, rows, vector
from goodfast.kernels.pieces import load_rows, normalise, normalise_backward, store_rows
from goodfast.kernels.rowwise import my_rows, tiling


@triton.jit
def dropout(x, row, seed, rate):
    if seed is not None:
        # One Philox counter yields four numbers, for four adjacent columns.
        quad, line = tl.broadcast(tl.arange(0, x.shape[1] // 4)[None, :], row[:, None])
        a, b, c, d = tl.philox(tl.load(seed), quad, line, quad * 0, quad * 0)
        bits = tl.reshape(tl.join(tl.join(a, b), tl.join(c, d)), x.shape)
        x *= tl.where((bits >> 8).to(tl.int32) < tl.cast(rate * 2.0**24, tl.int32), 0.0, 1 / (1 - rate))
    return x


@entry
def relu_dropout_fwd_kernel(
    OUT, X, x_stride, seed, rate, count, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row, live, column = my_rows(count, ROWS, COLUMNS)
    x = load_rows(X, x_stride, row, live, column, WIDTH)
    store_rows(OUT, WIDTH, row, live, column, WIDTH, dropout(tl.where(x < 0, 0.0, x), row, seed, rate))


@entry
def relu_dropout_bwd_kernel(
    GRAD_X, GRAD, grad_stride, OUT, out_stride, rate, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    grad = load_rows(GRAD, grad_stride, row, live, column, WIDTH)
    out = load_rows(OUT, out_stride, row, live, column, WIDTH)
    store_rows(GRAD_X, WIDTH, row, live, column, WIDTH, tl.where(out == 0, 0.0, grad * (1 / (1 - rate))))


@entry
def add_norm_fwd_kernel(
    OUT, X, x_stride, BRANCH, branch_stride, weight, bias, seed, rate, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    branch = dropout(load_rows(BRANCH, branch_stride, row, live, column, WIDTH), row, seed, rate)
    normal, _ = normalise(load_rows(X, x_stride, row, live, column, WIDTH) + branch, WIDTH)
    gain = tl.load(weight + column, column < WIDTH, 0.0).to(tl.float32)
    shift = tl.load(bias + column, column < WIDTH, 0.0).to(tl.float32)
    store_rows(OUT, WIDTH, row, live, column, WIDTH, normal * gain[None, :] + shift[None, :])


@entry
def add_norm_bwd_kernel(
    GRAD_X, GRAD_BRANCH, SHARES, GRAD, grad_stride, X, x_stride, BRANCH, branch_stride,
    weight, seed, rate, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    kept = dropout(tl.full([ROWS, COLUMNS], 1.0, tl.float32), row, seed, rate)
    branch = kept * load_rows(BRANCH, branch_stride, row, live, column, WIDTH)
    normal, scale = normalise(load_rows(X, x_stride, row, live, column, WIDTH) + branch, WIDTH)
    grad = load_rows(GRAD, grad_stride, row, live, column, WIDTH)
    gain = tl.load(weight + column, column < WIDTH, 0.0).to(tl.float32)
    grad_sum = normalise_backward(grad * gain[None, :], normal, scale, WIDTH)
    store_rows(GRAD_X, WIDTH, row, live, column, WIDTH, grad_sum)
    store_rows(GRAD_BRANCH, WIDTH, row, live, column, WIDTH, grad_sum * kept)
    share = SHARES + tl.program_id(0).to(tl.int64) * (2 * WIDTH) + column
    tl.store(share, tl.sum(grad * normal, 0), column < WIDTH)
    tl.store(share + WIDTH, tl.sum(grad, 0), column < WIDTH)


def relu_dropout_forward(x: Tensor, seed: Tensor, rate: float) -> Tensor:
    """dropout(ReLU(x)), with the random numbers of `seed`."""
    out = x.new_empty(x.shape)
    grid, options = tiling(*x.shape)
    launch(relu_dropout_fwd_kernel, grid, out, *rows(x), seed, rate, len(x), **options)
    return out


def relu_dropout_backward(grad: Tensor, out: Tensor, rate: float) -> Tensor:
    """The gradient at the input, from the gradient at the output and the output itself."""
    grad_x = out.new_empty(out.shape)
    grid, options = tiling(*out.shape)
    launch(relu_dropout_bwd_kernel, grid, grad_x, *rows(grad), *rows(out), rate, len(out), **options)
    return grad_x


def add_norm_forward(
    x: Tensor,
    branch: Tensor,
    weight: Tensor,
    bias: Tensor,
    seed: Tensor | None,
    rate: float,
    dtype: torch.dtype,
) -> Tensor:
    """LayerNorm(x + dropout(branch)), with the random numbers of `seed`."""
    out = x.new_empty(x.shape, dtype=dtype)
    grid, options = tiling(*x.shape)
    inputs = *rows(x), *rows(branch), vector(weight), vector(bias)
    launch(add_norm_fwd_kernel, grid, out, *inputs, seed, rate, len(x), **options)
    return out


def add_norm_backward(
    grad: Tensor, x: Tensor, branch: Tensor, weight: Tensor, seed: Tensor | None, rate: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x and the branch, and [2, width] for those of the weight and the bias."""
    grid, options = tiling(*x.shape)
    grads = x.new_empty(x.shape), branch.new_empty(x.shape)
    shares = x.new_empty(*grid, 2, x.shape[1], dtype=torch.float32)
    inputs = *rows(grad), *rows(x), *rows(branch), vector(weight)
    launch(add_norm_bwd_kernel, grid, *grads, shares, *inputs, seed, rate, len(x), **options)
    return *grads, shares.sum(0)
