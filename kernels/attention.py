"""Masked attention on packed batches: plain, or with `decay` AKT's monotonic kind.

A program takes one head of one tile of queries, and walks their keys from the latest to the earliest.
Scores are kept in base 2.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels.launch import TRITON_DTYPES, entry, indices, launch, padded, rows, tiles, vector
from goodfast.kernels.pieces import INF, add_to_rows, dot, finite, load_rows, store_rows
from goodfast.kernels.spans import LOWEST, load_spans, plan_walk, quarantine, sees, softmax_step, walk_top

LOG2_E = tl.constexpr(math.log2(math.e))
DECAY_FLOOR = tl.constexpr(1e-5)


@triton.jit
def my_queries(starts, stops, ats, queries, history, heads, QUERIES: tl.constexpr):
    """Heads vary fastest, so that programs which run together read the same cache lines."""
    query = tl.program_id(0) // heads * QUERIES + tl.arange(0, QUERIES)
    live = query < queries
    start, stop = load_spans(starts, stops, query, live, history)
    return tl.program_id(0) % heads, query, live, (start, stop, tl.load(ats + query, live, 0))


@triton.jit
def score(q, k, top, span, slopes, head, SCALE: tl.constexpr, DTYPE: tl.constexpr):
    """Scores for the keys top - 1, top - 2, ...; which are visible; and how far behind the query each is."""
    start, stop, at = span
    back = 1 + tl.arange(0, k.shape[0])
    behind = tl.maximum((at - top).to(tl.float32)[:, None] + back.to(tl.float32)[None, :], 0.0)
    scores = dot(q, tl.trans(k), None, DTYPE) * (SCALE * LOG2_E)
    if slopes is not None:
        scores -= tl.load(slopes + head).to(tl.float32) * LOG2_E * behind
    return scores, sees(start, stop, top - back), behind


@triton.jit
def shrink(scores, visible, behind, plain_norm, mass, decay, head):
    """AKT's factor w and distance D for each score, and the attention `mass` on all keys walked so far."""
    pi = tl.where(visible, tl.exp2(scores - plain_norm[:, None]), 0.0)
    # The mass on more recent keys, as a product with a triangle of ones. Total minus prefix would cancel,
    # and the root would magnify the error. Two bfloat16 terms carry 16 bits of each π.
    place = tl.arange(0, scores.shape[1])
    triangle = tl.where(place[:, None] < place[None, :], 1.0, 0.0)
    coarse = (pi.to(tl.int32, bitcast=True) & -(2**16)).to(tl.float32, bitcast=True)
    recent = dot(coarse, triangle, dot(pi - coarse, triangle, None, tl.bfloat16), tl.bfloat16)
    distance = tl.sqrt((recent + mass[:, None]) * behind)
    w = tl.exp2(distance * (tl.load(decay + head).to(tl.float32) * -LOG2_E))
    return tl.where(w < DECAY_FLOOR, DECAY_FLOOR, w), distance, mass + tl.sum(pi, 1)


@entry
def attention_fwd_kernel(
    OUT, NORMS, Q, q_stride, K, k_stride, V, v_stride, OWN_K, own_k_stride, OWN_V, own_v_stride,
    decay, slopes, starts, stops, ats, queries, history, heads,
    K_WIDTH: tl.constexpr, V_WIDTH: tl.constexpr, K_COLUMNS: tl.constexpr, V_COLUMNS: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, SCALE: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    head, query, live, span = my_queries(starts, stops, ats, queries, history, heads, QUERIES)
    length, low, route = plan_walk(span[0], span[1], KEYS)
    k_column, v_column = tl.arange(0, K_COLUMNS), tl.arange(0, V_COLUMNS)
    k_head, v_head = head * K_WIDTH, head * V_WIDTH
    q = load_rows(Q + k_head, q_stride, query, live, k_column, K_WIDTH)

    # The running softmax starts from the query's own key, which is at distance 0 and never shrinks.
    if OWN_K is None:
        best = tl.full([QUERIES], LOWEST, tl.float32)
        total = tl.full([QUERIES], 0.0, tl.float32)
        mixed = tl.full([QUERIES, V_COLUMNS], 0.0, tl.float32)
    else:
        own_k = load_rows(OWN_K + k_head, own_k_stride, query, live, k_column, K_WIDTH)
        best = tl.sum(q * own_k, 1) * (SCALE * LOG2_E)
        total = 1 + best * 0.0  # NaN if the score is
        mixed = load_rows(OWN_V + v_head, own_v_stride, query, live, v_column, V_WIDTH)
    q = q.to(DTYPE)

    norms = NORMS + (query.to(tl.int64) * heads + head) * 2
    if decay is not None:
        plain_best, plain_total = best, total
        for walked in range(0, length, KEYS):
            top = walk_top(route, walked)
            key = top - 1 - tl.arange(0, KEYS)
            k = load_rows(K + k_head, k_stride, key, key >= low, k_column, K_WIDTH)
            scores, visible, behind = score(q, k, top, span, slopes, head, SCALE, DTYPE)
            weights, fade, plain_best, plain_total = softmax_step(
                tl.where(visible, scores, -INF), plain_best, plain_total
            )
        plain_norm = plain_best + tl.log2(tl.where(plain_total == 0, 1.0, plain_total))
        mass = total * tl.exp2(best - plain_norm)
        tl.store(norms + 1, plain_norm, live)
    else:
        tl.store(norms + 1, 0.0, live)

    for walked in range(0, length, KEYS):
        top = walk_top(route, walked)
        key = top - 1 - tl.arange(0, KEYS)
        k, v = quarantine(
            load_rows(K + k_head, k_stride, key, key >= low, k_column, K_WIDTH),
            load_rows(V + v_head, v_stride, key, key >= low, v_column, V_WIDTH),
        )
        scores, visible, behind = score(q, k, top, span, slopes, head, SCALE, DTYPE)
        if decay is not None:
            w, _, mass = shrink(scores, visible, behind, plain_norm, mass, decay, head)
            scores *= w
        weights, fade, best, total = softmax_step(tl.where(visible, scores, -INF), best, total)
        mixed = dot(weights, v, mixed * fade, DTYPE)

    total = tl.where(total == 0, 1.0, total)  # a query with no key gets zeros
    tl.store(norms, best + tl.log2(total), live)
    store_rows(OUT + v_head, heads * V_WIDTH, query, live, v_column, V_WIDTH, mixed * (1 / total)[:, None])


@entry
def attention_bwd_kernel(
    GRAD_Q, GRAD_KV, GRAD_OWN_K, GRAD_OWN_V, DECAY_SHARES, GRAD, grad_stride, OUT, out_stride, NORMS,
    Q, q_stride, K, k_stride, V, v_stride, OWN_K, own_k_stride, OWN_V, own_v_stride,
    decay, slopes, starts, stops, ats, queries, history, heads,
    K_WIDTH: tl.constexpr, V_WIDTH: tl.constexpr, K_COLUMNS: tl.constexpr, V_COLUMNS: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, SCALE: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    """Repeats the forward walk, as only a query's own walk knows the mass on its more recent keys."""
    head, query, live, span = my_queries(starts, stops, ats, queries, history, heads, QUERIES)
    length, low, route = plan_walk(span[0], span[1], KEYS)
    k_column, v_column = tl.arange(0, K_COLUMNS), tl.arange(0, V_COLUMNS)
    k_head, v_head = head * K_WIDTH, head * V_WIDTH
    q = load_rows(Q + k_head, q_stride, query, live, k_column, K_WIDTH)
    grad = load_rows(GRAD + v_head, grad_stride, query, live, v_column, V_WIDTH)
    expected = tl.sum(grad * load_rows(OUT + v_head, out_stride, query, live, v_column, V_WIDTH), 1)
    norms = NORMS + (query.to(tl.int64) * heads + head) * 2
    # Operands are made finite below. A query that met a NaN carries it in its norm, to its own keys only.
    norm = tl.load(norms, live, 0.0) + expected * 0.0
    plain_norm = tl.load(norms + 1, live, 0.0)

    if OWN_K is None:
        grad_q = tl.full([QUERIES, K_COLUMNS], 0.0, tl.float32)
        mass = tl.full([QUERIES], 0.0, tl.float32)
    else:
        own_k = load_rows(OWN_K + k_head, own_k_stride, query, live, k_column, K_WIDTH)
        own_v = load_rows(OWN_V + v_head, own_v_stride, query, live, v_column, V_WIDTH)
        own_score = tl.sum(q * own_k, 1) * (SCALE * LOG2_E)
        own_alpha = tl.exp2(own_score - norm)
        grad_own = (own_alpha * (tl.sum(grad * own_v, 1) - expected) * SCALE)[:, None]
        store_rows(GRAD_OWN_K + k_head, heads * K_WIDTH, query, live, k_column, K_WIDTH, grad_own * q)
        store_rows(
            GRAD_OWN_V + v_head, heads * V_WIDTH, query, live, v_column, V_WIDTH, own_alpha[:, None] * grad
        )
        grad_q = grad_own * own_k
        mass = tl.exp2(own_score - plain_norm)
    q, grad = finite(q).to(DTYPE), finite(grad).to(DTYPE)

    all_v = GRAD_KV + history.to(tl.int64) * heads * K_WIDTH  # the values' gradient follows the keys'
    grad_decay = tl.full([QUERIES], 0.0, tl.float32)
    for walked in range(0, length, KEYS):
        top = walk_top(route, walked)
        key = top - 1 - tl.arange(0, KEYS)
        k = finite(load_rows(K + k_head, k_stride, key, key >= low, k_column, K_WIDTH))
        v = load_rows(V + v_head, v_stride, key, key >= low, v_column, V_WIDTH)
        scores, visible, behind = score(q, k, top, span, slopes, head, SCALE, DTYPE)
        if decay is not None:
            w, distance, mass = shrink(scores, visible, behind, plain_norm, mass, decay, head)
            scores *= w
        alpha = tl.where(visible, tl.exp2(scores - norm[:, None]), 0.0)
        grad_scores = alpha * (dot(grad, tl.trans(v), None, DTYPE) - expected[:, None])
        if decay is not None:
            grad_decay += tl.sum(
                tl.where(visible & (w != DECAY_FLOOR), grad_scores * scores * distance, 0.0), 1
            )
            grad_scores *= w
        grad_scores = tl.where(visible, grad_scores * SCALE, 0.0).to(DTYPE)
        grad_q = dot(grad_scores, k, grad_q, DTYPE)
        grad_k = dot(tl.trans(grad_scores), q, None, DTYPE)
        add_to_rows(GRAD_KV + k_head, heads * K_WIDTH, key, key >= low, k_column, K_WIDTH, grad_k)
        grad_v = dot(tl.trans(alpha.to(DTYPE)), grad, None, DTYPE)
        add_to_rows(all_v + v_head, heads * V_WIDTH, key, key >= low, v_column, V_WIDTH, grad_v)

    store_rows(GRAD_Q + k_head, heads * K_WIDTH, query, live, k_column, K_WIDTH, grad_q)
    if decay is not None:
        tl.store(DECAY_SHARES + tl.program_id(0), tl.sum(grad_decay, 0) / -LOG2_E)


def _prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    own_k: Tensor | None,
    own_v: Tensor | None,
    decay: Tensor | None,
    slopes: Tensor | None,
    *spans: Tensor,
) -> tuple[tuple[int], list[object], dict[str, object]]:
    """The grid, and the arguments and options that both kernels take."""
    (queries, heads, k_width), v_width = q.shape, v.shape[2]
    dtype = q.dtype if q.dtype == k.dtype == v.dtype else torch.float32
    # Histories are short, so small tiles waste the fewest masked scores. Wide heads need the registers.
    row_bytes = padded(max(k_width, v_width)) * dtype.itemsize
    height, keys, warps = (32, 32, 2) if row_bytes <= 32 else (32, 16, 2) if row_bytes <= 128 else (16, 16, 4)
    options = {
        "K_WIDTH": k_width, "V_WIDTH": v_width, "K_COLUMNS": padded(k_width), "V_COLUMNS": padded(v_width),
        "QUERIES": height, "KEYS": keys, "SCALE": k_width**-0.5, "DTYPE": TRITON_DTYPES[dtype],
        "num_warps": warps, "num_stages": 2,
    }  # fmt: skip
    arguments: list[object] = [part for x in (q, k, v, own_k, own_v) for part in rows(x)]
    arguments += [vector(decay), vector(slopes), *indices(*spans), queries, len(k), heads]
    return (tiles(queries, height) * heads,), arguments, options


def forward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The result, and the log-normalisers [queries, heads, 2] of the final and the plain softmax.

    `rest` is own_k, own_v, decay and slopes, any of which may be None, then start, stop and at.
    """
    out = v.new_empty(*q.shape[:2], v.shape[2])
    norms = q.new_empty(*q.shape[:2], 2, dtype=torch.float32)
    grid, arguments, options = _prepare(q, k, v, *rest)
    launch(attention_fwd_kernel, grid, out, norms, *arguments, **options)
    return out, norms


def backward(
    grad: Tensor, out: Tensor, norms: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> list[Tensor]:
    """The gradients of q; of k and v, laid end to end; and of those of own_k, own_v and decay that exist."""
    grid, arguments, options = _prepare(q, k, v, *rest)
    grad_q = q.new_empty(q.shape)
    grad_kv = norms.new_zeros(k.numel() + v.numel())
    grad_own = [None if x is None else x.new_empty(x.shape) for x in rest[:2]]
    shares = None if rest[2] is None else norms.new_empty(grid[0] // q.shape[1], q.shape[1])
    saved = *rows(grad), *rows(out), norms
    launch(attention_bwd_kernel, grid, grad_q, grad_kv, *grad_own, shares, *saved, *arguments, **options)
    optional = *grad_own, None if shares is None else shares.sum(0)
    return [
        grad_q,
        grad_kv.to(torch.promote_types(k.dtype, v.dtype)),
        *(x for x in optional if x is not None),
    ]
