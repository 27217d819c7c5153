"""γ ⊙ LayerNorm(x) + β, with a γ and a β for every token."""

import torch
import triton.language as tl
from torch import Tensor

from goodfast.kernels.launch import entry, launch, rows
from goodfast.kernels.pieces import load_rows, normalise, normalise_backward, store_rows
from goodfast.kernels.rowwise import my_rows, tiling


@entry
def adaln_fwd_kernel(
    OUT, X, x_stride, GAMMA, gamma_stride, BETA, beta_stride, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    normal, _ = normalise(load_rows(X, x_stride, row, live, column, WIDTH), WIDTH)
    gamma = load_rows(GAMMA, gamma_stride, row, live, column, WIDTH)
    beta = load_rows(BETA, beta_stride, row, live, column, WIDTH)
    store_rows(OUT, WIDTH, row, live, column, WIDTH, gamma * normal + beta)


@entry
def adaln_bwd_kernel(
    GRAD_X, GRAD_GAMMA, GRAD, grad_stride, X, x_stride, GAMMA, gamma_stride, count,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, live, column = my_rows(count, ROWS, COLUMNS)
    normal, scale = normalise(load_rows(X, x_stride, row, live, column, WIDTH), WIDTH)
    grad = load_rows(GRAD, grad_stride, row, live, column, WIDTH)
    gamma = load_rows(GAMMA, gamma_stride, row, live, column, WIDTH)
    store_rows(GRAD_GAMMA, WIDTH, row, live, column, WIDTH, grad * normal)
    store_rows(
        GRAD_X, WIDTH, row, live, column, WIDTH, normalise_backward(grad * gamma, normal, scale, WIDTH)
    )


def forward(x: Tensor, gamma: Tensor, beta: Tensor, dtype: torch.dtype) -> Tensor:
    """γ ⊙ LayerNorm(x) + β, in `dtype`."""
    out = x.new_empty(x.shape, dtype=dtype)
    grid, options = tiling(*x.shape)
    launch(adaln_fwd_kernel, grid, out, *rows(x), *rows(gamma), *rows(beta), len(x), **options)
    return out


def backward(grad: Tensor, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and γ. That of β is `grad` itself."""
    grads = x.new_empty(x.shape), gamma.new_empty(x.shape)
    grid, options = tiling(*x.shape)
    launch(adaln_bwd_kernel, grid, *grads, *rows(grad), *rows(x), *rows(gamma), len(x), **options)
    return grads
