"""AKT (Ghosh, Heffernan and Lan 2020)."""

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.attention import Attention, Block, MonotonicAttention
from goodfast.nn.embeddings import Embedded, Rasch
from goodfast.nn.head import Head


class AKT(Backbone):
    """AKT: monotonic attention over Rasch embeddings.

    One stack of blocks encodes the answers. A second encodes the questions, and alternates with retriever
    blocks, which read the encoded earlier answers.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
    """

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = 64,
        heads: int = 8,
        blocks: int = 2,
        d_ff: int = 1024,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        self.embedding = Rasch(sizes, d_model, varied_response=True)

        def stack(inner: int, strict: bool) -> nn.ModuleList:
            layers = (self.make_attention(heads, strict) for _ in range(blocks))
            return nn.ModuleList(Block(layer, d_model, inner, dropout) for layer in layers)

        self.answers, self.questions, self.retrievers = stack(d_ff, False), stack(0, False), stack(d_ff, True)
        if own_head:
            self.head = Head(self.d_state, dropout)

    def make_attention(self, heads: int, strict: bool) -> Attention:
        """One attention layer. `strict` marks a retriever's, which sees earlier rows only."""
        return MonotonicAttention(self.d_model, heads)

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self.embedding(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        """The answers after the knowledge encoder."""
        y = embedded.remembered
        for block in self.answers:
            y = block(y, history)
        return (y,)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        """[h_t; e_t], where h_t is the last retriever's result."""
        h = embedded.question
        for questions, retriever in zip(self.questions, self.retrievers, strict=True):
            h = retriever(questions(h, history), history, encoded[0])
        return torch.cat([h, embedded.question], 1)

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor:
        """The paper's L2 penalty on the questions' difficulties."""
        return 1e-5 * self.embedding.squared_difficulty(batch).sum()


BACKBONE = AKT
