"""TBKT (Wei, Hu and Ni): a prior-data fitted network whose tasks are students."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.models.recipe import Recipe
from goodfast.nn.attention import Attention, GeluMLP, PreNorm
from goodfast.nn.embeddings import Embedded, Rasch
from goodfast.ops import draws
from goodfast.reference.attention import Own
from goodfast.reference.spans import Spans


class Layer(nn.Module):
    """A transformer layer that serves both context tokens and query tokens. It starts as the identity."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        attention = Attention(width, heads, separate_queries=True, recency=True).start_queries_as_keys()
        feed_forward = GeluMLP(width, inner, width, dropout=dropout)
        self.attention = PreNorm(attention, width, dropout)
        self.feed_forward = PreNorm(feed_forward, width, dropout)
        for weight in (*attention.mix.parameters(), *feed_forward.layers[-1].parameters()):
            nn.init.zeros_(weight)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The queries, keys and values of the tokens x [tokens, width]."""
        attention, x = self._attention, self.attention.norm(x)
        return *attention.project(x, x), attention.split(attention.value(x))

    def forward(self, x: Tensor, q: Tensor, k: Tensor, v: Tensor, spans: Spans, own: Own) -> Tensor:
        """Update the tokens x, given their queries q and the keys and values that they may read."""
        found = self._attention.join(self._attention.attend(q, k, v, spans, own))
        return self.feed_forward(self.attention.add(x, found))

    @property
    def _attention(self) -> Attention:
        assert isinstance(self.attention.layer, Attention)
        return self.attention.layer


class TBKT(Backbone):
    """TBKT: a transformer that infers a student from labelled context tokens.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
        forecast_share: in training, the share of the windows whose context is cut at a random step.
        hidden_share: in training, the share of the context's answers that are masked.
    """

    recipe = Recipe(batch_size=64, warm_up=0.05)

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 128,
        heads: int = 4,
        blocks: int = 4,
        d_ff: int = 256,
        dropout: float = 0.1,
        forecast_share: float = 0.5,
        hidden_share: float = 0.1,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        self.forecast_share, self.hidden_share = forecast_share, hidden_share
        self.embedding = Rasch(sizes, d_model, varied_response=False, vector_difficulty=True)
        self.masked = nn.Parameter(torch.randn(d_model))
        self.layers = cast(
            list[Layer], nn.ModuleList(Layer(d_model, heads, d_ff, dropout) for _ in range(blocks))
        )
        self.norm = nn.LayerNorm(d_model)
        if own_head:
            self.head = GeluMLP(d_model, 256, 1, dropout=dropout)

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self.embedding(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        """The context's keys and values in each layer."""
        if self.training:
            hidden = draws.uniform(len(embedded.answer), 1, device=embedded.answer.device) < self.hidden_share
            answer = torch.where(hidden, embedded.question + self.masked, embedded.answer)
            embedded = embedded._replace(answer=answer)
        x, context = embedded.remembered, []
        for layer in self.layers:
            q, k, v = layer.project(x)
            context += [k, v]
            if layer is not self.layers[-1]:  # nothing reads the context's last output
                x = layer(x, q, *history.rows(layer, k, v), *history.inclusive(k, v))
        return tuple(context)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        h, spans = embedded.question + self.masked, self._cut(history) if self.training else history.spans
        for layer, keys, values in zip(self.layers, encoded[::2], encoded[1::2], strict=True):
            q, k, v = layer.project(h)
            h = layer(h, q, keys, values, spans, (k, v))
        return torch.cat([self.norm(h), embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return self.head(state[:, : self.d_model])[:, 0]

    def _cut(self, history: History) -> Spans:
        """Cut some windows at a random step. Tokens after the cut see only the answers before it."""
        lengths, spans = history.lengths, history.spans
        chance, place = draws.uniform(2, len(lengths), device=lengths.device)
        cut = torch.where(chance < self.forecast_share, place * lengths, lengths).int()
        return replace(spans, stop=torch.minimum(spans.stop, spans.start + cut[history.window]))


BACKBONE = TBKT
