"""ReLU with dropout, and the residual norm."""

from typing import Any

import torch
from torch import Tensor

from goodfast.ops.backend import accepts, wants_kernel
from goodfast.ops.check_problem import CheckProblem, Mismatch
from goodfast.ops.cpu import dense as cpu
from goodfast.ops.cpu import wants_cpu_form
from goodfast.ops.rules import norm_dtype, why_not_rows
from goodfast.reference import dense as reference

CHECK_RATE = 0.25


def relu_dropout(x: Tensor, rate: float, *, backend: str = "auto") -> Tensor:
    """The middle of a feed-forward layer. With no dropout there is nothing to fuse."""
    if rate != 0 and wants_kernel(backend, x):
        rows = x.flatten(0, -2) if x.ndim > 2 else x
        if accepts(backend, check_relu_dropout, (rows,), unfit=why_not_rows(rows) or _why_not_rate(rate)):
            return relu_dropout_op(rows, _seed(x), rate).view(x.shape)
    if rate != 0 and wants_cpu_form(backend, x):
        return cpu.dropout(x, rate).relu_()
    return reference.relu_dropout(x, rate)


def add_norm(
    x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor, rate: float, *, backend: str = "auto"
) -> Tensor:
    """LayerNorm(x + dropout(branch)), for [tokens, width] inputs."""
    if wants_kernel(backend, x):
        inputs, dtype, drops = (x, branch, weight, bias), norm_dtype(x, branch), bool(rate != 0)
        unfit = why_not_rows(x, branch) or _why_not_rate(rate)
        if weight.shape != x.shape[-1:] or bias.shape != x.shape[-1:]:
            unfit = "the weight and the bias must have one entry for each column"
        if accepts(backend, check_add_norm, inputs, dtype, drops, unfit=unfit):
            return add_norm_op(*inputs, _seed(x) if drops else None, rate, dtype)
    if rate != 0 and wants_cpu_form(backend, x):
        return reference.add_norm(x, cpu.dropout(branch, rate), weight, bias, 0)
    return reference.add_norm(x, branch, weight, bias, rate)


def _why_not_rate(rate: float) -> str | None:
    return None if 0 <= rate < 1 else "the dropout rate must be at least 0 and below 1"


def _seed(x: Tensor) -> Tensor:
    """Drawn by torch on the device: it follows `manual_seed`, and is new at each replay of a CUDA graph."""
    return torch.randint(2**62, (1,), device=x.device)


def _dropout_for_check(problem: CheckProblem) -> tuple[Tensor, Tensor]:
    """A seed, and the factor that it gives each entry. Both kernels drop the same entries."""
    seed = torch.tensor([2**40 + 1], device=problem.device)
    ones = torch.ones(problem.queries, *problem.shape(0), device=problem.device, dtype=problem.dtype(0))
    kept = (relu_dropout_op(ones, seed, CHECK_RATE) != 0).cpu().double()
    dropped = 1 - float(kept.mean())
    if abs(dropped - CHECK_RATE) > 2.5 * kept.numel() ** -0.5:  # nearly six standard deviations
        raise Mismatch(f"it drops {dropped:.2f} of the entries at a rate of {CHECK_RATE}")
    return seed, kept / (1 - CHECK_RATE)


def check_relu_dropout(problem: CheckProblem) -> None:
    """The kernel's self-check. Raises Mismatch if it differs from the reference on `problem`."""
    seed, factor = _dropout_for_check(problem)
    problem.compare(
        lambda x: relu_dropout_op(x, seed, CHECK_RATE),
        lambda x: reference.relu_dropout(x, 0) * factor,
        problem.draw(problem.queries),
    )


def check_add_norm(problem: CheckProblem, dtype: torch.dtype, drops: bool) -> None:
    """The kernel's self-check. Raises Mismatch if it differs from the reference on `problem`."""
    seed, factor = _dropout_for_check(problem) if drops else (None, 1)
    problem.compare(
        lambda *inputs: add_norm_op(*inputs, seed, CHECK_RATE * drops, dtype),
        lambda x, branch, weight, bias: reference.add_norm(x, branch * factor, weight, bias, 0),
        problem.draw(problem.queries, problem.queries, *problem.shape(0) * 2),
    )


@torch.library.custom_op("goodfast::relu_dropout", mutates_args=())
def relu_dropout_op(x: Tensor, seed: Tensor, rate: float) -> Tensor:
    from goodfast.kernels.dense import relu_dropout_forward

    return relu_dropout_forward(x, seed, rate)


@torch.library.custom_op("goodfast::relu_dropout_backward", mutates_args=())
def relu_dropout_backward_op(grad: Tensor, out: Tensor, rate: float) -> Tensor:
    from goodfast.kernels.dense import relu_dropout_backward

    return relu_dropout_backward(grad, out, rate)


def _save_relu(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rate = inputs[2]
    ctx.save_for_backward(output)


def _differentiate_relu(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return relu_dropout_backward_op(grad, *ctx.saved_tensors, ctx.rate), None, None


relu_dropout_op.register_autograd(_differentiate_relu, setup_context=_save_relu)
relu_dropout_op.register_fake(lambda x, seed, rate: x.new_empty(x.shape))
relu_dropout_backward_op.register_fake(lambda grad, out, rate: out.new_empty(out.shape))


@torch.library.custom_op("goodfast::add_norm", mutates_args=())
def add_norm_op(
    x: Tensor,
    branch: Tensor,
    weight: Tensor,
    bias: Tensor,
    seed: Tensor | None,
    rate: float,
    dtype: torch.dtype,
) -> Tensor:
    from goodfast.kernels.dense import add_norm_forward

    return add_norm_forward(x, branch, weight, bias, seed, rate, dtype)


@torch.library.custom_op("goodfast::add_norm_backward", mutates_args=())
def add_norm_backward_op(
    grad: Tensor, x: Tensor, branch: Tensor, weight: Tensor, seed: Tensor | None, rate: float
) -> tuple[Tensor, Tensor, Tensor]:
    from goodfast.kernels.dense import add_norm_backward

    return add_norm_backward(grad, x, branch, weight, seed, rate)


@add_norm_backward_op.register_fake
def _fake_norm_backward(grad: Tensor, x: Tensor, branch: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), branch.new_empty(x.shape), x.new_empty(2, x.shape[1], dtype=torch.float32)


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, branch, weight, _, seed, ctx.rate, _ = inputs
    ctx.save_for_backward(x, branch, weight, seed)


def _differentiate_norm(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_x, grad_branch, affine = add_norm_backward_op(grad, *ctx.saved_tensors, ctx.rate)
    return grad_x, grad_branch, affine[0], affine[1], None, None, None


add_norm_op.register_autograd(_differentiate_norm, setup_context=_save_norm)
add_norm_op.register_fake(lambda x, *rest: x.new_empty(x.shape, dtype=rest[-1]))
