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
    """m_h = 2^(−8h/H): for each head, how much a score falls with each step back, as in ALiBi."""
    return 2 ** (-8 * torch.arange(1, heads + 1) / heads)


class Attention(nn.Module):
    """Softmax attention over a student's history.

    Args:
        width: of the inputs and the result. Each head is ceil(width / heads) wide.
        heads: how many heads there are.
        separate_queries: give the queries a projection of their own. By default they share the keys'.
        recency: lower each score in proportion to the key's distance.
    """

    backend = "auto"
    slopes: Tensor | None

    def __init__(self, width: int, heads: int, separate_queries: bool = False, recency: bool = False) -> None:
        super().__init__()
        self.heads = heads
        inner = heads * -(-width // heads)
        self.query = Linear(width, inner) if separate_queries else None
        self.key, self.value, self.mix = Linear(width, inner), Linear(width, inner), Linear(inner, width)
        for layer in (self.query, self.key, self.value):
            if layer is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.register_buffer("slopes", recency_slopes(heads) if recency else None, persistent=False)

    def forward(
        self, x: Tensor, history: History, values: Tensor | None = None, keys: Tensor | None = None
    ) -> Tensor:
        """Attend from each token of x [tokens, width], and return [tokens, width].

        Args:
            x: the tokens, from which the queries are made.
            history: which rows each token may see.
            values: [history rows, width]. If given, each token reads the rows before its own. If not, this
                is self-attention, in which each token also sees itself.
            keys: [history rows, width], to go with `values`. By default they are made from x.
        """
        if values is None:
            return self.inclusive(x, x, x, history)
        q, k = self.project(x, x if keys is None else keys)
        k = history.rows(self, k)[0] if keys is None else k
        return self.join(self.attend(q, k, self.split(self.value(values)), history.spans, None))

    def inclusive(self, x: Tensor, keys: Tensor, values: Tensor, history: History) -> Tensor:
        """Attention in which each token sees its history and itself. All are [tokens, width]."""
        (q, k), v = self.project(x, keys), self.split(self.value(values))
        history_k, history_v = history.rows(self, k, v)
        return self.join(self.attend(q, history_k, history_v, *history.inclusive(k, v)))

    def start_queries_as_keys(self) -> Self:
        """Copy the keys' projection to the queries', so that equal inputs match before any training."""
        assert self.query is not None
        self.query.load_state_dict(self.key.state_dict())
        return self

    def project(self, x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The queries made from x and the keys made from `keys`, each as [rows, heads, head width]."""
        k = self.split(self.key(keys))
        return k if self.query is None and keys is x else self.split((self.query or self.key)(x)), k

    def split(self, x: Tensor) -> Tensor:
        """[rows, heads * head width] -> [rows, heads, head width]."""
        return x.unflatten(1, (self.heads, -1))

    def join(self, x: Tensor) -> Tensor:
        """Combine the heads' results: [rows, heads, head width] -> [rows, width]."""
        return self.mix(x.flatten(1))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own) -> Tensor:
        """The attention itself, which subclasses replace. `reference.attention` describes the arguments."""
        return cross_attention(q, k, v, spans, own, self.slopes, backend=self.backend)


class MonotonicAttention(Attention):
    """AKT's attention, in which a score decays with the attention paid between its key and the query."""

    def __init__(self, width: int, heads: int, separate_queries: bool = False, recency: bool = False) -> None:
        super().__init__(width, heads, separate_queries, recency)
        self.gamma = nn.Parameter(torch.zeros(heads))

    def decay(self) -> Tensor:
        """θ: each head's positive rate of decay."""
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
        """Add a layer's result `branch` to its input x, and normalise. All are [tokens, width]."""
        return add_norm(x, branch, self.weight, self.bias, self.dropout * self.training, backend=self.backend)


class Block(nn.Module):
    """A transformer block: attention, then a feed-forward layer, each with a residual and a norm after it.

    `inner` is the feed-forward layer's width. If it is 0, that layer is left out.
    """

    def __init__(self, attention: Attention, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.after_attention = attention, AddNorm(width, dropout)
        self.feed_forward = MLP(width, inner, width, dropout=dropout) if inner else None
        self.after_feed_forward = AddNorm(width, dropout) if inner else None

    def forward(
        self, x: Tensor, history: History, values: Tensor | None = None, keys: Tensor | None = None
    ) -> Tensor:
        """[tokens, width] -> [tokens, width]. The arguments are those of `Attention.forward`."""
        x = self.after_attention(x, self.attention(x, history, values, keys))
        if self.feed_forward is None or self.after_feed_forward is None:
            return x
        return self.after_feed_forward(x, self.feed_forward(x))


class GeluMLP(MLP):
    """An `MLP` with GELU in place of ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        *inner, last = self.layers
        for layer in inner:
            x = dropout(
                gelu(layer(x), backend=self.backend), self.dropout * self.training, backend=self.backend
            )
        return last(x)


class PreNorm(nn.Module):
    """x + dropout(layer(LayerNorm(x), ...))."""

    def __init__(self, layer: nn.Module, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.layer, self.dropout = nn.LayerNorm(width), layer, dropout

    def forward(self, x: Tensor, *rest: object) -> Tensor:
        """Run the layer on the normalised x, with any further arguments, and add its result to x."""
        return self.add(x, self.layer(self.norm(x), *rest))

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        """x + dropout(branch), for a caller that runs the layer itself."""
        return x + dropout(branch, self.dropout * self.training)
