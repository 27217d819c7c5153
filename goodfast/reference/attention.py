"""Attention of packed queries over a packed history, as one masked matrix of scores.

The arguments are the same for every form of attention:
    q: [queries, heads, width].
    k, v: [history rows, heads, width]. v's width may differ.
    spans: the history rows that each query may see.
    own: the queries' own keys and values. Each query also sees its own, at distance 0, and no other's.
    slopes: [heads]. If given, a score falls by its head's slope for each step back (FoLiBiKT, TBKT).
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from goodfast.reference.spans import Spans

Own = tuple[Tensor, Tensor] | None
DECAY_FLOOR = 1e-5


def cross_attention(
    q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own = None, slopes: Tensor | None = None
) -> Tensor:
    """GOOD's Equations 20 and 21: softmax(q kᵀ / √width + mask) v."""
    k, v, visible, steps_back = _keys_in_time_order(k, v, spans, own)
    alpha = _masked_softmax(_scores(q, k, steps_back, slopes), visible)
    return torch.einsum("hqk,khw->qhw", alpha, v)


def monotonic_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Spans,
    decay: Tensor,
    own: Own = None,
    slopes: Tensor | None = None,
) -> Tensor:
    """AKT's attention: each score is multiplied by exp(−θ d), with a positive `decay` θ for each head.

    The distance d(t, j) is √((t − j) Σ_{i > j} π_i), where π is the ordinary attention. As in the
    authors' code, d carries no gradient and the factor has a floor.
    """
    k, v, visible, steps_back = _keys_in_time_order(k, v, spans, own)
    scores = _scores(q, k, steps_back, slopes)
    pi = _masked_softmax(scores, visible).detach()
    on_later_keys = F.pad(pi.flip(-1).cumsum(-1).flip(-1), (-1, 1))
    distance = (steps_back * on_later_keys).sqrt()
    factor = torch.exp(-decay[:, None, None] * distance).clamp(min=DECAY_FLOOR)
    return torch.einsum("hqk,khw->qhw", _masked_softmax(scores * factor, visible), v)


def _keys_in_time_order(
    k: Tensor, v: Tensor, spans: Spans, own: Own
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """All keys and values, then for each pair [queries, keys] whether it is visible, and t − j."""
    row = torch.arange(len(k), device=k.device)
    visible = (spans.start[:, None] <= row) & (row < spans.stop[:, None])
    steps_back = (spans.at[:, None] - row).clamp(min=0)
    if own is None:
        return k, v, visible, steps_back
    itself = torch.eye(len(spans), dtype=torch.bool, device=k.device)
    keys, values = torch.cat([k, own[0]]), torch.cat([v, own[1]])
    return keys, values, torch.cat([visible, itself], 1), F.pad(steps_back, (0, len(spans)))


def _scores(q: Tensor, k: Tensor, steps_back: Tensor, slopes: Tensor | None) -> Tensor:
    """[heads, queries, keys]."""
    scores = torch.einsum("qhw,khw->hqk", q, k) / math.sqrt(q.shape[-1])
    return scores if slopes is None else scores - slopes[:, None, None] * steps_back


def _masked_softmax(scores: Tensor, visible: Tensor) -> Tensor:
    """A softmax over the visible keys. A query that sees no key gets weights of zero."""
    return scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1) * visible
