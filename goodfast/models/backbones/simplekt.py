"""simpleKT (Liu et al. 2023)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.attention import Attention, Block
from goodfast.nn.embeddings import Embedded, Rasch, Sinusoids
from goodfast.nn.head import Head


class SimpleKT(Backbone):
    """simpleKT: dot-product attention over Rasch embeddings with a difficulty vector.

    Args:
        d_model, heads, blocks, d_ff, dropout: the transformer's width, heads, depth, inner width and dropout.
    """

    varied_response: ClassVar[bool] = False
    state_parts: ClassVar[int] = 2  # the state's width, in multiples of d_model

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
        self.d_model, self.d_state, self.dropout = d_model, self.state_parts * d_model, dropout
        self.embedding = Rasch(
            sizes, d_model, self.varied_response, vector_difficulty=True, answer_from_concept=True
        )
        self.position = Sinusoids(sizes.window, d_model)
        self.blocks = nn.ModuleList(
            Block(self.make_attention(heads), d_model, d_ff, dropout) for _ in range(blocks)
        )
        if own_head:
            self.head = Head(self.d_state, dropout)

    def make_attention(self, heads: int) -> Attention:
        """One block's attention layer, which subclasses replace."""
        return Attention(self.d_model, heads)

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self.embedding(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (embedded.remembered + self.position(history),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        return torch.cat([self.retrieve(embedded, encoded[0], history), embedded.question], 1)

    def retrieve(self, embedded: Embedded, values: Tensor, history: History) -> Tensor:
        """h_t [tokens, d_model]: each question reads the `values` of the earlier answers."""
        h = embedded.question + self.position(history)
        for block in self.blocks:
            h = block(h, history, values)
        return h


BACKBONE = SimpleKT
