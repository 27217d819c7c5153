"""The one-launch sampler's attention, for a tile of queries and a group of heads.

Scores are in base 2, since the packed keys carry the scale. Values are always bfloat16.
"""

import triton
import triton.language as tl

from goodfast.kernels.pieces import INF, dot, round_to_bfloat16
from goodfast.kernels.sampler_tiles import STRIP, load_fragments, offsets, split_columns
from goodfast.kernels.spans import LOWEST, sees, softmax_step, walk_top

# With a total in this range no weight has overflowed, and any that underflowed is under 2⁻²⁶ of the total.
SMALLEST_TOTAL, LARGEST_TOTAL = tl.constexpr(2.0**-100), tl.constexpr(2.0**120)
TOTAL_COLUMNS = tl.constexpr(8)  # the narrowest result of a matrix instruction


@triton.jit
def as_values(POINTER):
    """Values share a buffer with the keys, whatever the keys' dtype."""
    return POINTER.to(tl.pointer_type(tl.bfloat16))


@triton.jit
def load_own(
    OWN, column, QUERIES: tl.constexpr, COLUMNS: tl.constexpr, ROW: tl.constexpr, VALUES: tl.constexpr
):
    """The queries' own keys and values, in float32."""
    k = load_fragments(OWN, column, QUERIES, COLUMNS, ROW)
    return k.to(tl.float32), load_fragments(as_values(OWN), column + VALUES, QUERIES, COLUMNS, ROW).to(
        tl.float32
    )


@triton.jit
def by_head(x, HEAD: tl.constexpr):
    """Arrange [queries, heads · HEAD] so that all four warps have work. The result is a tuple.

    A large tile gives each warp its own queries, and the tuple has a matrix for each head. A tile of one
    strip gives each warp its own head, and the tuple has one tensor [heads, queries, HEAD].
    """
    HEADS: tl.constexpr = x.shape[1] // HEAD
    if x.shape[0] == STRIP and HEADS == 4:
        return (tl.permute(tl.reshape(x, STRIP, HEADS, HEAD), 1, 0, 2),)
    else:
        return split_columns(x, HEADS)


@triton.jit
def as_matrix(part):
    """One entry of `by_head`'s tuple, as [queries, columns] again."""
    if len(part.shape) == 3:
        return tl.reshape(tl.permute(part, 1, 0, 2), part.shape[1], part.shape[0] * part.shape[2])
    else:
        return part


@triton.jit
def attend_unshifted(
    q, KV, OWN, column, walk,
    HEAD: tl.constexpr, KEYS: tl.constexpr, ROW: tl.constexpr, VALUES: tl.constexpr,
):  # fmt: skip
    """Attention for q [queries, heads · HEAD], as a tuple of matrices that cover those columns in order.

    The softmax subtracts no maximum, so its weights need the range of bfloat16. Whether that was safe shows
    in each query's total of weights. Where it was not, the result is not finite, and the query is redone.

    A key starts at `column` of a row of KV or OWN, which has ROW entries. Its value lies VALUES further on.
    """
    start, stop, length, route = walk
    heads = by_head(q.to(KV.dtype.element_ty), HEAD)
    tile, ones = offsets(KEYS, HEAD, ROW), tl.full([KEYS, TOTAL_COLUMNS], 1.0, tl.float32)
    no_total = tl.zeros([q.shape[0], TOTAL_COLUMNS], tl.float32)
    BATCHED: tl.constexpr = len(heads[0].shape) == 3
    if BATCHED:
        tile = tl.arange(0, 4)[:, None, None] * HEAD + tile[None, :, :]
        ones, no_total = (
            tl.full([4, KEYS, TOTAL_COLUMNS], 1.0, tl.float32),
            tl.zeros([4, STRIP, TOTAL_COLUMNS], tl.float32),
        )

    if OWN is None:
        sums, totals = [tl.zeros(head.shape, tl.float32) for head in heads], [no_total for _ in heads]
    else:
        own_k, own_v = load_own(OWN, column, q.shape[0], q.shape[1], ROW, VALUES)
        products, values = by_head(q * own_k, HEAD), by_head(own_v, HEAD)
        sums, totals = (), ()
        for n in tl.static_range(len(heads)):
            weight = tl.exp2(tl.sum(products[n], -1, keep_dims=True))
            sums += (weight * values[n],)
            totals += (weight + no_total,)

    for walked in range(0, length, KEYS):
        first = walk_top(route, walked) - KEYS
        visible = sees(start, stop, first + tl.arange(0, KEYS))
        keys = KV + (column + first.to(tl.int64) * ROW)
        new_sums, new_totals = (), ()
        for n in tl.static_range(len(heads)):
            k, v = tl.load(keys + n * HEAD + tile), tl.load(as_values(keys) + n * HEAD + VALUES + tile)
            scores = dot(heads[n], tl.trans(k, 0, 2, 1) if BATCHED else tl.trans(k), None, k.dtype)
            weights = round_to_bfloat16(tl.exp2(tl.where(visible, scores, -INF)))
            new_sums += (dot(weights, v, sums[n], tl.bfloat16),)
            # A product with ones adds up the weights without any exchange between threads.
            new_totals += (dot(weights, ones, totals[n], tl.bfloat16),)
        sums, totals = new_sums, new_totals

    seen = ()
    for n in tl.static_range(len(heads)):
        total = tl.max(totals[n], -1, keep_dims=True)
        is_safe = (total >= SMALLEST_TOTAL) & (total <= LARGEST_TOTAL)
        seen += (as_matrix((sums[n] * tl.where(is_safe, 1 / total, INF)).to(KV.dtype.element_ty)),)
    return seen


@triton.jit
def attend_shifted(q, KV, OWN, column, walk, KEYS: tl.constexpr, ROW: tl.constexpr, VALUES: tl.constexpr):
    """The same for one head, with a running maximum, so that any finite scores will do."""
    QUERIES: tl.constexpr = q.shape[0]
    HEAD: tl.constexpr = q.shape[1]
    start, stop, length, route = walk
    if OWN is None:
        best, total = tl.full([QUERIES], LOWEST, tl.float32), tl.zeros([QUERIES], tl.float32)
        weighted = tl.zeros([QUERIES, HEAD], tl.float32)
    else:
        own_k, weighted = load_own(OWN, column, QUERIES, HEAD, ROW, VALUES)
        best = tl.sum(q * own_k, 1)
        total = 1 + best * 0.0  # NaN if the score is
    for walked in range(0, length, KEYS):
        first = walk_top(route, walked) - KEYS
        keys = KV + (column + first.to(tl.int64) * ROW) + offsets(KEYS, HEAD, ROW)
        scores = dot(q, tl.trans(tl.load(keys)), None, tl.bfloat16)
        scores = tl.where(sees(start, stop, first + tl.arange(0, KEYS)), scores, -INF)
        weights, fade, best, total = softmax_step(scores, best, total)
        weighted = dot(weights, tl.load(keys + VALUES), weighted * fade, tl.bfloat16)
    return (weighted * (1 / total)[:, None],)
