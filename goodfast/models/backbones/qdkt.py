"""DKT with question embeddings. The paper's "DKT-GOOD" has them too, so this is its fair baseline."""

import torch
from torch import Tensor

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.embeddings import Embedded, Rasch
from goodfast.nn.head import Head
from goodfast.nn.recurrent import Recurrent
from goodfast.ops.basic import dropout


class QDKT(Backbone):
    """DKT's LSTM with AKT's question embeddings and head.

    Args:
        d_model, dropout: the LSTM's width, and the dropout on its output and in the head.
    """

    def __init__(self, sizes: Sizes, own_head: bool, *, d_model: int = 64, dropout: float = 0.3) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        self.embedding = Rasch(sizes, d_model, varied_response=False)
        self.recurrent = Recurrent(d_model, d_model)
        if own_head:
            self.head = Head(self.d_state, dropout)

    def embed(self, steps: Steps, history: History) -> Embedded:
        return self.embedding(steps)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (self.recurrent(embedded.remembered, history),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        h = dropout(history.previous(encoded[0]), self.dropout * self.training)
        return torch.cat([h, embedded.question], 1)

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor:
        """AKT's L2 penalty on the questions' difficulties."""
        return 1e-5 * self.embedding.squared_difficulty(batch).sum()


BACKBONE = QDKT
