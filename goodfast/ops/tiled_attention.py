"""Attention, computed tile by tile. `reference.attention` describes the arguments.

It is tuned for a CPU, but runs anywhere: a GPU uses it for the forms of attention that have no kernel.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.ops.cpu import eager_cpu
from goodfast.ops.tiles import Tiles, plan
from goodfast.reference.attention import DECAY_FLOOR, Own
from goodfast.reference.spans import Spans


def attend(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own, weigh: Callable[[Tensor, Tiles], Tensor]
) -> Tensor:
    """Σ_j α_j v_j, where `weigh` turns scaled scores [tiles, heads, q, k] into weights α.

    `weigh` must give weight 0 to hidden keys. A query with no key gets zeros, whatever its weights.
    """

    def weighted_sum(tiles: Tiles, q: Tensor, *rest: Tensor) -> Tensor:
        *own, k, v = rest
        q = q / math.sqrt(q.shape[-1])
        scores = q @ k.contiguous().mT
        if not own:
            return weigh(scores, tiles) @ v
        alpha = weigh(torch.cat([(q * own[0]).sum(-1, keepdim=True), scores], -1), tiles)
        return torch.addcmul(alpha[..., 1:] @ v, alpha[..., :1], own[1])

    return _tile_by_tile(weighted_sum, q, k, v, spans, own)


def _tile_by_tile(
    on_tiles: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own
) -> Tensor:
    if len(spans) == 0:
        return v.new_zeros(0, *v.shape[1:])
    # Scores are always at least float32: half precision is too coarse for a softmax over them.
    exact = torch.promote_types(q.dtype, torch.float32)
    by_query, by_key = ([t.to(exact) for t in tensors] for tensors in ((q, *(own or ())), (k, v)))
    with torch.autocast(q.device.type, enabled=False):
        return plan(spans, own is not None).map(on_tiles, by_query, by_key).to(v.dtype)


def recency(scores: Tensor, tiles: Tiles, slopes: Tensor | None) -> Tensor:
    """s − m_h (t − j): each score falls by its head's fixed slope m_h for each step back."""
    return scores if slopes is None else scores - slopes[:, None, None] * tiles.distance


def cross_attention(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own = None, slopes: Tensor | None = None
) -> Tensor:
    """Equations 20 and 21: softmax over the visible keys."""
    if own is not None or not eager_cpu(q):
        return attend(q, k, v, spans, own, lambda s, t: (recency(s, t, slopes) + t.mask).softmax(-1))

    def in_one_call(tiles: Tiles, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """On a CPU this is a third faster than separate products and a softmax."""
        return F.scaled_dot_product_attention(q, k, v, recency(tiles.mask, tiles, slopes).to(q.dtype))

    return _tile_by_tile(in_one_call, q, k, v, spans, None)


def monotonic_weights(scores: Tensor, tiles: Tiles, decay: Tensor) -> Tensor:
    """AKT's weights: each score shrinks with the attention that lies between its key and the query."""
    pi = (scores.detach() + tiles.mask).softmax(-1)
    # The sum starts at the recent end. A total minus a prefix would cancel, and the root would magnify
    # the rounding error.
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
