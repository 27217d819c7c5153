"""The causal convolution over a student's knowledge states."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from goodfast.ops.backend import accepts, wants_kernel, why_not_atomics
from goodfast.ops.check_problem import CheckProblem
from goodfast.ops.cpu import temporal_conv as cpu
from goodfast.ops.cpu import wants_cpu_form
from goodfast.ops.rules import product_dtype, why_not_rows, why_not_spans
from goodfast.reference import temporal_conv as reference
from goodfast.reference.spans import Spans


def temporal_conv(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, spans: Spans, *, backend: str = "auto"
) -> Tensor:
    """x + GELU(W [x; the last row in x's span; the one before; ...] + b)."""
    if wants_kernel(backend, x):
        inputs = x, history, weight, bias
        dtype = product_dtype(*inputs)
        unfit = (
            why_not_rows(x) or _why_not_taps(*inputs) or why_not_spans(spans, x) or why_not_atomics(history)
        )
        if accepts(backend, check_temporal_conv, inputs, dtype, unfit=unfit):
            return temporal_conv_op(*inputs, spans.start, spans.stop, dtype)[0]
    if wants_cpu_form(backend, x):
        return cpu.temporal_conv(x, history, weight, bias, spans)
    return reference.temporal_conv(x, history, weight, bias, spans)


def _why_not_taps(x: Tensor, history: Tensor, weight: Tensor, bias: Tensor) -> str | None:
    width = x.shape[1:]
    fits = history.shape[1:] == width and bias.shape == width and weight.shape[:-1] == width
    if not fits or weight.shape[1] == 0 or weight.shape[1] % x.shape[1]:
        return "the kernel takes a history [rows, d], a weight [d, taps * d] and a bias [d]"
    return None


def check_temporal_conv(problem: CheckProblem, dtype: torch.dtype) -> None:
    """The kernel's self-check. Raises Mismatch if it differs from the reference on `problem`."""
    (width,) = problem.shape(0)
    x, history, weight, bias = problem.draw(problem.queries, problem.history, width, width)
    spans = problem.spans(problem.device)
    problem.compare(
        lambda *inputs: temporal_conv_op(*inputs, spans.start, spans.stop, dtype)[0],
        partial(reference.temporal_conv, spans=problem.spans()),
        (x, history, weight * weight.shape[1] ** -0.5, bias),
        dtype,
    )


@torch.library.custom_op("goodfast::temporal_conv", mutates_args=())
def temporal_conv_op(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor, start: Tensor, stop: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    from goodfast.kernels.temporal_conv import forward

    return forward(x, history, weight, bias, start, stop, dtype)


@torch.library.custom_op("goodfast::temporal_conv_backward", mutates_args=())
def temporal_conv_backward_op(
    grad: Tensor,
    inner: Tensor,
    x: Tensor,
    history: Tensor,
    weight: Tensor,
    start: Tensor,
    stop: Tensor,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    from goodfast.kernels.temporal_conv import backward

    return backward(grad, inner, x, history, weight, start, stop, dtype)


@temporal_conv_op.register_fake
def _fake(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    out = x.new_empty(x.shape, dtype=torch.promote_types(x.dtype, rest[-1]))
    return out, x.new_empty(x.shape, dtype=torch.float32)


@temporal_conv_backward_op.register_fake
def _fake_backward(
    grad: Tensor, inner: Tensor, x: Tensor, history: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), inner.new_empty(history.shape), inner.new_empty(weight.numel() + len(weight))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, history, weight, _, start, stop, ctx.dtype = inputs
    ctx.save_for_backward(output[1], x, history, weight, start, stop)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 7
    saved = ctx.saved_tensors
    grad_x, grad_history, joined = temporal_conv_backward_op(grad, *saved, ctx.dtype)
    width = grad.shape[1]
    return grad_x, grad_history, joined[:-width].view(width, -1), joined[-width:], None, None, None


temporal_conv_op.register_autograd(_differentiate, setup_context=_save)
