"""Device functions for a tile of queries, each with its own range of history rows."""

import triton
import triton.language as tl

from goodfast.kernels.pieces import finite

LOWEST = tl.constexpr(-1e30)  # where a running maximum starts: finite, so that two can be subtracted


@triton.jit
def load_spans(starts, stops, query, live, history):
    """Each query's range, cut to the `history` rows that exist. It is empty where `live` is false."""
    start = tl.maximum(tl.load(starts + query, live, 0), 0)
    return start, tl.maximum(tl.minimum(tl.load(stops + query, live, 0), history), start)


@triton.jit
def plan_walk(start, stop, KEYS: tl.constexpr):
    """A walk over every row that these queries see, KEYS at a time, from the latest row to the earliest.

    A tile can hold the batch's last answers and a query about its first student, so the walk jumps the gap
    between the upper and the lower ranges. Returns its length, its lowest row, and the route for `walk_top`.
    """
    live = stop > start
    high = tl.max(tl.where(live, stop, 0), 0)
    low = tl.min(tl.where(live, start, high), 0)
    upper = live & (stop > low + (high - low) // 2)
    before_gap = (high - tl.min(tl.where(upper, start, high), 0) + KEYS - 1) // KEYS * KEYS
    gap = tl.maximum(high - before_gap - tl.max(tl.where(live & ~upper, stop, low), 0), 0)
    return high - low - gap, low, (high, before_gap, gap)


@triton.jit
def walk_top(route, walked):
    """One past the latest row of the key tile that is reached after `walked` rows."""
    high, before_gap, gap = route
    return high - walked - tl.where(walked >= before_gap, gap, 0)


@triton.jit
def sees(start, stop, key):
    """One comparison serves both ends: without a sign, a key before the start is very far after it."""
    return (key[None, :] - start[:, None]).to(tl.uint32) < (stop - start).to(tl.uint32)[:, None]


@triton.jit
def quarantine(k, v):
    """Moves any NaN or infinity of a row into its key, where a mask can hide it from other students."""
    return k + (k * 0.0 + tl.sum(v * 0.0, 1)[:, None]), finite(v)


@triton.jit
def softmax_step(scores, top, total):
    """Takes base-2 scores, -inf where hidden, into a running softmax along the last axis.

    Returns their unnormalised weights, the factor for what was summed before, and the new maximum and total.
    """
    LAST: tl.constexpr = len(scores.shape) - 1
    new_top = tl.maximum(top, tl.max(scores, LAST))
    weights = tl.exp2(scores - tl.expand_dims(new_top, LAST))
    fade = tl.exp2(top - new_top)
    return weights, tl.expand_dims(fade, LAST), new_top, total * fade + tl.sum(weights, LAST)
