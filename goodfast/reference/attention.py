"""Attention of packed queries over a packed history.

q is [queries, heads, width]; k and v are [rows, heads, width], and v's width may differ. `own` is the
pair (k, v) of the queries themselves: each also sees its own, at distance 0, and no other query does.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.reference.spans import Spans
from goodfast.reference.tiles import Tiles, plan

Own = tuple[Tensor, Tensor] | None
DECAY_FLOOR = 1e-5


def attend(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own, weigh: Callable[[Tensor, Tiles], Tensor]
) -> Tensor:
    """Σ_j α_j v_j, where `weigh` turns scaled scores [tiles, heads, q, k] into weights α.

    `weigh` must give weight 0 to hidden keys. A query with no key gets zeros, whatever its weights.
    """
    tiling = plan(spans, own is not None)
    # Scores are always at least float32: half precision is too coarse for a softmax over them.
    out, exact = v.dtype, torch.promote_types(q.dtype, torch.float32)
    q, k, v = q.to(exact) / math.sqrt(q.shape[-1]), k.to(exact), v.to(exact)
    parts = []
    with torch.autocast(q.device.type, enabled=False):
        for tiles in tiling.groups:
            queries = tiles.of_queries(q)
            scores = queries @ tiles.of_keys(k).mT
            if own is None:
                mixed = weigh(scores, tiles) @ tiles.of_keys(v)
            else:
                own_score = (queries * tiles.of_queries(own[0])).sum(-1, keepdim=True)
                alpha = weigh(torch.cat([own_score, scores], -1), tiles)
                mixed = alpha[..., 1:] @ tiles.of_keys(v) + alpha[..., :1] * tiles.of_queries(own[1])
            parts.append(mixed.transpose(1, 2).flatten(0, 1))
    if not parts:
        return v.new_zeros(0, *v.shape[1:], dtype=out)
    return (torch.cat(parts).index_select(0, tiling.slot) * tiling.attends).to(out)


def recency(scores: Tensor, tiles: Tiles, slopes: Tensor | None) -> Tensor:
    """s − m_h (t − j), with one fixed slope m_h a head."""
    return scores if slopes is None else scores - slopes[:, None, None] * tiles.distance


def cross_attention(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own = None, slopes: Tensor | None = None
) -> Tensor:
    """Equations 20 and 21: softmax over the visible keys."""
    return attend(q, k, v, spans, own, lambda s, tiles: (recency(s, tiles, slopes) + tiles.mask).softmax(-1))


def monotonic_weights(scores: Tensor, tiles: Tiles, decay: Tensor) -> Tensor:
    """AKT's weights: each score shrinks with the attention that lies between its key and the query."""
    pi = (scores.detach() + tiles.mask).softmax(-1)
    # Summed from the recent end: total minus prefix would cancel, and the root magnifies the error.
    more_recent = F.pad(pi.cumsum(-1), (1, -1))
    distance = more_recent.mul_(tiles.distance).sqrt_()
    w = torch.exp2(distance * (decay[:, None, None] / -math.log(2))).clamp(min=DECAY_FLOOR)
    return torch.addcmul(tiles.mask, scores, w).softmax(-1)


def monotonic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    decay: Tensor,
    own: Own = None,
    slopes: Tensor | None = None,
) -> Tensor:
    """AKT's attention, with a positive `decay` θ for each head. `slopes` makes it FoLiBiKT's."""
    return attend(q, k, v, spans, own, lambda s, t: monotonic_weights(recency(s, t, slopes), t, decay))
