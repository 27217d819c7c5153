"""Attention layers that several backbones share."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.history import History
from goodfast.nn.head import MLP, Linear
from goodfast.ops.attention import cross_attention, monotonic_attention
from goodfast.ops.basic import dropout, gelu
from goodfast.ops.dense import add_norm
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans


def recency_slopes(heads: int) -> Tensor:
    """m_h = 2^(−8h/H)."""
    return 2 ** (-8 * torch.arange(1, heads + 1) / heads)


class Attention(nn.Module):
    """Softmax attention over a student's history. Queries and keys share a projection unless `distinct`."""

    backend = "auto"
    slopes: Tensor | None

    def __init__(self, width: int, heads: int, distinct: bool = False, recency: bool = False) -> None:
        super().__init__()
        self.heads = heads
        inner = heads * -(-width // heads)
        self.query = Linear(width, inner) if distinct else None
        self.key, self.value, self.mix = Linear(width, inner), Linear(width, inner), Linear(inner, width)
        for layer in (self.query, self.key, self.value):
            if layer is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.register_buffer("slopes", recency_slopes(heads) if recency else None, persistent=False)

    def forward(
        self, x: Tensor, history: History, values: Tensor | None = None, keys: Tensor | None = None
    ) -> Tensor:
        """Self-attention over x [tokens, width], which sees each token too.

        Given `values` [history rows, width], it reads those instead, and sees earlier rows only.
        Their `keys` are x's own unless given.
        """
        if values is None:
            return self.inclusive(x, x, x, history)
        q, k = self.project(x, x if keys is None else keys)
        k = history.rows(self, k)[0] if keys is None else k
        return self.join(self.attend(q, k, self.split(self.value(values)), history.spans, None))

    def inclusive(self, x: Tensor, keys: Tensor, values: Tensor, history: History) -> Tensor:
        """Each token sees its history and itself. All three inputs are [tokens, width]."""
        (q, k), v = self.project(x, keys), self.split(self.value(values))
        history_k, history_v = history.rows(self, k, v)
        return self.join(self.attend(q, history_k, history_v, *history.inclusive(k, v)))

    def match_at_first(self) -> Self:
        """Start distinct queries as a copy of the keys, so that like inputs meet from the first step."""
        assert self.query is not None
        self.query.load_state_dict(self.key.state_dict())
        return self

    def project(self, x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        k = self.split(self.key(keys))
        return k if self.query is None and keys is x else self.split((self.query or self.key)(x)), k

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, -1))

    def join(self, x: Tensor) -> Tensor:
        return self.mix(x.flatten(1))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own) -> Tensor:
        return cross_attention(q, k, v, spans, own, self.slopes, backend=self.backend)


class MonotonicAttention(Attention):
    """AKT's attention, whose scores decay with a distance that depends on what lies between."""

    def __init__(self, width: int, heads: int, distinct: bool = False, recency: bool = False) -> None:
        super().__init__(width, heads, distinct, recency)
        self.gamma = nn.Parameter(torch.zeros(heads))

    def decay(self) -> Tensor:
        return F.softplus(self.gamma)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own) -> Tensor:
        return monotonic_attention(q, k, v, spans, self.decay(), own, self.slopes, backend=self.backend)


class AddNorm(nn.LayerNorm):
    """LayerNorm(x + dropout(branch))."""

    backend = "auto"

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = dropout

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:  # type: ignore[override]
        return add_norm(x, branch, self.weight, self.bias, self.dropout * self.training, backend=self.backend)


class Block(nn.Module):
    """Attention, then a feed-forward layer unless `inner` is 0, each with a residual and a norm after it."""

    def __init__(self, attention: Attention, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.after_attention = attention, AddNorm(width, dropout)
        self.feed_forward = MLP(width, inner, width, dropout=dropout) if inner else None
        self.after_feed_forward = AddNorm(width, dropout) if inner else None

    def forward(
        self, x: Tensor, history: History, values: Tensor | None = None, keys: Tensor | None = None
    ) -> Tensor:
        x = self.after_attention(x, self.attention(x, history, values, keys))
        if self.feed_forward is None or self.after_feed_forward is None:
            return x
        return self.after_feed_forward(x, self.feed_forward(x))


class GeluMLP(MLP):
    """An `MLP` with GELU in place of ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        *inner, last = self.layers
        for layer in inner:
            x = dropout(gelu(layer(x)), self.dropout * self.training)
        return last(x)


class PreNorm(nn.Module):
    """x + dropout(layer(LayerNorm(x), ...))."""

    def __init__(self, layer: nn.Module, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.layer, self.dropout = nn.LayerNorm(width), layer, dropout

    def forward(self, x: Tensor, *rest: object) -> Tensor:
        return self.add(x, self.layer(self.norm(x), *rest))

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + dropout(branch, self.dropout * self.training)
