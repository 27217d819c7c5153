"""Attention of packed queries over a packed history. `reference.attention` describes the arguments."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from goodfast.ops import tiled_attention as tiled
from goodfast.ops.backend import accepts, wants_kernel, why_not_atomics
from goodfast.ops.check_problem import CheckProblem
from goodfast.ops.cpu import few_queries
from goodfast.ops.reference_in_pieces import in_pieces
from goodfast.ops.rules import why_not_spans
from goodfast.reference import attention as reference
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans

WIDEST_HEAD = 128


def cross_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    own: Own = None,
    slopes: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """Softmax attention over each query's visible keys."""
    if wants_kernel(backend, q) and (out := _fused(backend, q, k, v, spans, None, own, slopes)) is not None:
        return out
    if backend == "reference":
        return in_pieces(partial(reference.cross_attention, slopes=slopes), q, k, v, spans, own)
    if few_queries.suits(q, k, v):
        return few_queries.attention(q, k, v, spans, None, own, slopes)
    return tiled.cross_attention(q, k, v, spans, own, slopes)


def monotonic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    decay: Tensor,
    own: Own = None,
    slopes: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """AKT's attention, with a positive `decay` for each head."""
    if wants_kernel(backend, q) and (out := _fused(backend, q, k, v, spans, decay, own, slopes)) is not None:
        return out
    if backend == "reference":
        attention = partial(reference.monotonic_attention, decay=decay, slopes=slopes)
        return in_pieces(attention, q, k, v, spans, own)
    if few_queries.suits(q, k, v):
        return few_queries.attention(q, k, v, spans, decay, own, slopes)
    return tiled.monotonic_attention(q, k, v, spans, decay, own, slopes)


def _fused(
    backend: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    decay: Tensor | None,
    own: Own,
    slopes: Tensor | None,
) -> Tensor | None:
    inputs = q, k, v, *(own or (None, None)), decay, slopes
    unfit = _why_not_heads(q, k, v, own, decay, slopes) or why_not_spans(spans, q) or why_not_atomics(k, v)
    if not accepts(backend, check_attention, inputs, unfit=unfit):
        return None
    return attention_op(*inputs, spans.start, spans.stop, spans.at)[0]


def _why_not_heads(
    q: Tensor, k: Tensor, v: Tensor, own: Own, decay: Tensor | None, slopes: Tensor | None
) -> str | None:
    if q.ndim != 3 or v.ndim != 3 or k.shape[1:] != q.shape[1:] or v.shape[:2] != k.shape[:2]:
        return "the kernel takes q, k and v as [rows, heads, width], with the same heads"
    if own is not None and (own[0].shape != q.shape or own[1].shape != (*q.shape[:2], v.shape[2])):
        return "own keys and values must have one row for each query"
    if any(t is not None and t.shape != q.shape[1:2] for t in (decay, slopes)):
        return "decay and slopes must have one entry for each head"
    if q.shape[1] == 0 or not (0 < q.shape[2] <= WIDEST_HEAD and 0 < v.shape[2] <= WIDEST_HEAD):
        return f"the attention kernel takes heads from 1 to {WIDEST_HEAD} wide"
    if slopes is not None and slopes.requires_grad and torch.is_grad_enabled():
        return "the attention kernel gives no gradient for slopes"
    return None


def check_attention(problem: CheckProblem) -> None:
    """The kernel's self-check. Raises Mismatch if it differs from the reference on `problem`."""
    queries, history, heads = problem.queries, problem.history, problem.shape(0)[0]
    *inputs, decay, slopes = problem.draw(queries, history, history, queries, queries, heads, heads)
    decay, slopes = None if decay is None else decay.sigmoid(), None if slopes is None else slopes.abs() / 16
    spans = problem.spans(problem.device)
    ranges = None if slopes is None else slopes.to(problem.device), spans.start, spans.stop, spans.at

    def exact(q: Tensor, k: Tensor, v: Tensor, own_k: Any, own_v: Any, decay: Tensor | None) -> Tensor:
        rest = None if own_k is None else (own_k, own_v), None if slopes is None else slopes.double()
        if decay is None:
            return reference.cross_attention(q, k, v, problem.spans(), *rest)
        return reference.monotonic_attention(q, k, v, problem.spans(), decay, *rest)

    problem.compare(lambda *tensors: attention_op(*tensors, *ranges)[0], exact, (*inputs, decay))


_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? own_k, Tensor? own_v, Tensor? decay, Tensor? slopes, "
    "Tensor start, Tensor stop, Tensor at"
)


@torch.library.custom_op("goodfast::attention", mutates_args=(), schema=f"({_INPUTS}) -> (Tensor, Tensor)")
def attention_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    from goodfast.kernels.attention import forward

    return forward(*inputs)


@torch.library.custom_op(
    "goodfast::attention_backward",
    mutates_args=(),
    schema=f"(Tensor grad, Tensor out, Tensor norms, {_INPUTS}) -> Tensor[]",
)
def attention_backward_op(*inputs: Any) -> list[Tensor]:
    from goodfast.kernels.attention import backward

    return backward(*inputs)


@attention_op.register_fake
def _fake(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return v.new_empty(*q.shape[:2], v.shape[2]), q.new_empty(*q.shape[:2], 2, dtype=torch.float32)


@attention_backward_op.register_fake
def _fake_backward(
    grad: Tensor, out: Tensor, norms: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> list[Tensor]:
    joined = k.new_empty(k.numel() + v.numel(), dtype=torch.promote_types(k.dtype, v.dtype))
    own = [x.new_empty(x.shape) for x in rest[:2] if x is not None]
    return [q.new_empty(q.shape), joined, *own, *([] if rest[2] is None else [norms.new_empty(q.shape[1])])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 10
    saved = ctx.saved_tensors
    k, v, *optional = saved[3:8]
    grad_q, joined, *rest = attention_backward_op(grad, *saved)
    grad_k, grad_v = joined[: k.numel()].view(k.shape), joined[k.numel() :].view(v.shape)
    return grad_q, grad_k, grad_v, *(None if x is None else rest.pop(0) for x in optional), *[None] * 4


attention_op.register_autograd(_differentiate, setup_context=_save)
