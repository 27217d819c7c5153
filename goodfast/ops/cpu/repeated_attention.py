"""Attention without gradient, for a caller that puts many sets of queries to the same keys and values.

The queries are laid out once as rectangles of [steps, students], in which a batched matrix product can
read every head in place. The keys, values and masks are prepared once too, so that each later call is
little more than two products and an exponential.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from goodfast.ops.tiles import runs_of_one_student
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans

MOST_STEPS = 256  # a student with more queries than this takes several columns
MOST_PADDING = 24  # places in a rectangle; any more would cost more time than starting another rectangle
QUERIES_A_BAND, FEWEST_STEPS_A_BAND = 50, 25  # smaller bands would save less than their calls cost


class Rectangle(NamedTuple):
    """Students with similar numbers of queries, one to a column. A short column repeats its last query."""

    queries: np.ndarray  # [steps, students]
    start: np.ndarray  # [students]: the first history row
    seen: np.ndarray  # [steps, students]: how many history rows each query sees


def in_rectangles(spans: Spans, places: int) -> list[list[Rectangle]]:
    """Every query in some rectangle, and the rectangles in even groups of at most about `places`."""
    start, stop = spans.start.numpy().astype(np.int64), spans.stop.numpy()
    first, count = runs_of_one_student(start, stop, MOST_STEPS)
    longest_first = np.argsort(-count, kind="stable")
    group = (count[longest_first].cumsum() - 1) * -(-len(start) // places) // len(start)
    groups = []
    for remaining in np.split(longest_first, np.flatnonzero(np.diff(group)) + 1):
        rectangles = []
        while len(remaining):
            steps = count[remaining[0]]
            fitting = np.searchsorted(np.cumsum(steps - count[remaining]), MOST_PADDING, side="right")
            columns, remaining = remaining[:fitting], remaining[fitting:]
            queries = first[columns] + np.minimum(np.arange(steps)[:, None], count[columns] - 1)
            rectangles.append(
                Rectangle(queries, start[queries[0]], (stop[queries] - start[queries]).clip(min=0))
            )
        groups.append(rectangles)
    return groups


class _Band(NamedTuple):
    """Consecutive steps of a rectangle. Early steps see few keys, so their band scores few."""

    q: Tensor  # [students * heads, steps, width]: a view of the queries
    result: Tensor  # the same view of the results
    mask: Tensor  # [students * heads, steps, keys]: 0 on the keys that a query sees, and −∞ on the rest
    keys: tuple[Tensor, ...]  # for each layer, [students * heads, width, keys]
    values: tuple[Tensor, ...]  # for each layer, [students * heads, keys, width]
    own: Own  # [layers, students * heads, steps, width]
    has_idle_queries: bool  # which see no key at all


class RepeatedAttention:
    """`reference.cross_attention` for the queries of some rectangles, in several layers.

    A softmax usually subtracts each query's largest score, which takes two passes over the scores. Here
    the student's first key is subtracted from all of their keys beforehand. That changes no weight, and
    makes the first key's score 0, so a sum of weights cannot vanish. If another score exceeds it by about
    88, the result is not finite, and the caller must use the ordinary attention.

    Attributes:
        queries: the query at each place. Calls take and give their rows in this order.
        filled: how many of the places are in use. The results at the rest are zeros.
    """

    def __init__(self, group: list[Rectangle], keys: Tensor, values: Tensor, own: Own, dtype: torch.dtype):
        """`keys` and `values` are [history rows, layers, heads, width]. The products run in `dtype`."""
        queries = np.concatenate([rectangle.queries.ravel() for rectangle in group])
        # oneDNN compiles a kernel for each new number of rows, so there are only 16 sizes to each doubling.
        spare = -len(queries) % (1 << max(len(queries).bit_length() - 5, 0))
        self.queries, self.filled = torch.from_numpy(np.pad(queries, (0, spare), "edge")), len(queries)
        self._q, self._result = torch.zeros(2, len(self.queries), keys.shape[2:].numel(), dtype=dtype)
        if len(keys) == 0:
            keys = values = keys.new_zeros(1, *keys.shape[1:])
        sizes = [rectangle.queries.size for rectangle in group]
        self._bands = [
            band
            for rectangle, q, result in zip(
                group, *(t[: self.filled].split(sizes) for t in (self._q, self._result)), strict=True
            )
            for band in _bands(rectangle, q, result, keys, values, own)
        ]

    def __call__(self, layer: int, q: Tensor) -> Tensor:
        """The result for q [places, heads * width], in the same shape. The next call overwrites it."""
        self._q.copy_(q)
        for band in self._bands:
            weights = torch.baddbmm(band.mask, band.q, band.keys[layer]).exp2_()
            weighted, total = torch.bmm(weights, band.values[layer]), weights.sum(2, keepdim=True)
            if band.own is not None:
                own_weight = (band.own[0][layer] * band.q).sum(2, keepdim=True).exp2_()
                weighted.addcmul_(own_weight, band.own[1][layer])
                total.add_(own_weight)
            if band.has_idle_queries:
                total.clamp_(min=1)
            # Dividing by a sum that overflowed would give zeros, which look like a result.
            torch.div(weighted, total.nan_to_num_(posinf=0), out=band.result)
        return self._result


def _bands(
    rectangle: Rectangle, q: Tensor, result: Tensor, keys: Tensor, values: Tensor, own: Own
) -> list[_Band]:
    (steps, students), (heads, width) = rectangle.seen.shape, keys.shape[2:]

    def by_head(x: Tensor) -> Tensor:
        """[students, rows, layers, heads, width] -> [layers, students * heads, rows, width]."""
        return x.permute(2, 0, 3, 1, 4).flatten(1, 2).to(q.dtype)

    # A short history repeats its last row, so that no other student's NaN can meet a weight of 0.
    reach = rectangle.seen.max(0)
    rows = rectangle.start[:, None] + np.minimum(np.arange(max(reach.max(), 1)), reach[:, None] - 1)
    k, v = (_gather(t, rows.clip(0, len(keys) - 1)) for t in (keys, values))
    if not reach.all():
        k[reach == 0] = v[reach == 0] = 0
    first_key, scale = k[:, :1], 1 / (math.sqrt(width) * math.log(2))  # the exponential is exp2
    k, v = by_head((k - first_key).mul_(scale)).mT.contiguous(), by_head(v).contiguous()
    if own is not None:
        own_k, own_v = (_gather(t, rectangle.queries.T) for t in own)
        # With no history, a query's own key is its first, and scores 0.
        has_history = torch.from_numpy(rectangle.seen.T > 0)[:, :, None, None, None]
        own = by_head((own_k - first_key).mul_(has_history * scale)), by_head(own_v)

    q_by_head, result_by_head = (t.view(steps, students * heads, width).transpose(0, 1) for t in (q, result))
    count = max(min(steps // FEWEST_STEPS_A_BAND, steps * students // QUERIES_A_BAND), 1)
    bands = []
    for n in range(count):
        part = slice(n * steps // count, (n + 1) * steps // count)
        seen = rectangle.seen[part].T
        reached = max(seen.max(), 1)
        mask = np.where(np.arange(reached) < seen[:, :, None], np.float32(0), np.float32(-np.inf))
        band = _Band(
            q_by_head[:, part],
            result_by_head[:, part],
            torch.from_numpy(mask.repeat(heads, 0)).to(q.dtype),
            k[..., :reached].unbind(),
            v[:, :, :reached].unbind(),
            None if own is None else (own[0][:, :, part], own[1][:, :, part]),
            own is None and not seen.all(),
        )
        bands.append(band)
    return bands


def _gather(x: Tensor, rows: np.ndarray) -> Tensor:
    return x.index_select(0, torch.from_numpy(rows.flatten())).unflatten(0, rows.shape)
