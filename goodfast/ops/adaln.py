"""Adaptive layer normalisation."""

from typing import Any

import torch
from torch import Tensor

from goodfast.ops.backend import accepts, wants_kernel
from goodfast.ops.check_problem import CheckProblem
from goodfast.ops.rules import product_dtype, why_not_rows
from goodfast.reference import adaln as reference


def adaln(x: Tensor, gamma: Tensor, beta: Tensor, *, backend: str = "auto") -> Tensor:
    """γ ⊙ LayerNorm(x) + β. All are [tokens, width].

    A linear map always reads the result, so under autocast the kernel gives it in that map's dtype.
    """
    if wants_kernel(backend, x):
        dtype = product_dtype(x, gamma, beta)
        if accepts(backend, check_adaln, (x, gamma, beta), dtype, unfit=why_not_rows(x, gamma, beta)):
            return adaln_op(x, gamma, beta, dtype)
    return reference.adaln(x, gamma, beta)


def check_adaln(problem: CheckProblem, dtype: torch.dtype) -> None:
    """The kernel's self-check. Raises Mismatch if it differs from the reference on `problem`."""
    problem.compare(
        lambda *inputs: adaln_op(*inputs, dtype), reference.adaln, problem.draw(*[problem.queries] * 3), dtype
    )


@torch.library.custom_op("goodfast::adaln", mutates_args=())
def adaln_op(x: Tensor, gamma: Tensor, beta: Tensor, dtype: torch.dtype) -> Tensor:
    from goodfast.kernels.adaln import forward

    return forward(x, gamma, beta, dtype)


@torch.library.custom_op("goodfast::adaln_backward", mutates_args=())
def adaln_backward_op(grad: Tensor, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    from goodfast.kernels.adaln import backward

    return backward(grad, x, gamma)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *adaln_backward_op(grad, *ctx.saved_tensors), grad, None


adaln_op.register_autograd(_differentiate, setup_context=_save)
adaln_op.register_fake(lambda x, gamma, beta, dtype: x.new_empty(x.shape, dtype=dtype))
adaln_backward_op.register_fake(lambda grad, x, gamma: (x.new_empty(x.shape), gamma.new_empty(x.shape)))
