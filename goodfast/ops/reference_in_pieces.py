"""Runs the reference attention on a batch of any size."""

from collections.abc import Callable

import torch
from torch import Tensor

from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans

QUERIES_A_PIECE = 256


def in_pieces(
    attention: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own
) -> Tensor:
    """`attention(q, k, v, spans, own=own)`, for a few queries at a time and only the rows that they reach.

    The reference scores every query against every row, which would not fit in memory for a whole batch.
    It runs in float32 at least, because half precision is too coarse for a softmax.
    """
    exact = torch.promote_types(q.dtype, torch.float32)
    results = [v.new_zeros(0, *v.shape[1:])]
    for first in range(0, len(spans), QUERIES_A_PIECE):
        queries = slice(first, first + QUERIES_A_PIECE)
        part = spans[queries]
        if spans.aligned:  # known without reading the device, as a CUDA graph needs
            rows = slice(max(first - spans.longest, 0), queries.stop)
        else:
            rows = slice(int(part.start.min()), max(int(part.stop.max()), int(part.start.min()) + 1))
        moved = Spans(part.start - rows.start, part.stop - rows.start, part.at - rows.start, spans.longest)
        inputs = q[queries].to(exact), k[rows].to(exact), v[rows].to(exact)
        own_part = None if own is None else (own[0][queries].to(exact), own[1][queries].to(exact))
        with torch.autocast(q.device.type, enabled=False):
            results.append(attention(*inputs, moved, own=own_part).to(v.dtype))
    return torch.cat(results)
