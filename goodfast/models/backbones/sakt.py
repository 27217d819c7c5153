"""SAKT (Pandey and Karypis 2019)."""

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.attention import Attention, Block
from goodfast.nn.embeddings import Embedded, Embedding, response_table
from goodfast.nn.head import Head
from goodfast.ops.basic import dropout


class SAKT(Backbone):
    """SAKT: the coming concept attends to earlier pairs of concept and answer.

    Args:
        d_model, heads, blocks, dropout: the transformer's width, heads, depth and dropout.
    """

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        heads: int = 8,
        blocks: int = 1,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout, self.own_head = d_model, 2 * d_model, dropout, own_head
        self.concept = Embedding(sizes.concept_sets, d_model, ids="concept_sets")
        self.position = Embedding(sizes.window, d_model, blank_rows=0)
        self.blocks = nn.ModuleList(
            Block(Attention(d_model, heads, separate_queries=True), d_model, d_model, dropout)
            for _ in range(blocks)
        )
        if own_head:
            self.pair = Embedding(2 * sizes.concept_sets, d_model, blank_rows=2, ids="concept_sets")
            self.head = Head(d_model, dropout, hidden=())
        else:
            # GOOD's target is a question's embedding plus an answer's, so one table of pairs will not do.
            self.response = response_table(d_model)

    def embed(self, steps: Steps, history: History) -> Embedded:
        e = self.concept(steps.concept)
        if self.own_head:
            return Embedded(e, self.pair(2 * steps.concept + steps.correct))
        return Embedded(e, e + self.response(steps.correct))

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (embedded.remembered + self.position(history.position),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        h = embedded.question
        for block in self.blocks:
            h = block(h, history, values=encoded[0], keys=encoded[0])
        return torch.cat([h, embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return self.head(dropout(state[:, : self.d_model], self.dropout * self.training))


BACKBONE = SAKT
