"""Deep knowledge tracing (Piech et al. 2015)."""

import torch
from torch import Tensor

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.nn.embeddings import Embedded, Embedding, response_table
from goodfast.nn.recurrent import Recurrent
from goodfast.ops.basic import dropout


class DKT(Backbone):
    """DKT: an LSTM over concepts and answers.

    Args:
        d_model, dropout: the LSTM's width, and the dropout on its output.
    """

    def __init__(self, sizes: Sizes, own_head: bool, *, d_model: int = 64, dropout: float = 0.1) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout, self.own_head = d_model, 2 * d_model, dropout, own_head
        self.recurrent = Recurrent(d_model, d_model)
        if own_head:
            self.pair = Embedding(2 * sizes.concept_sets, d_model, blank_rows=2, ids="concept_sets")
            # These are the output layer's weights.
            self.concept = Embedding(
                sizes.concept_sets, d_model, std=(3 * d_model) ** -0.5, ids="concept_sets"
            )
            self.bias = Embedding(sizes.concept_sets, 1, std=0, ids="concept_sets")
        else:
            # GOOD's target is a question's embedding plus an answer's, so one table of pairs will not do.
            self.concept = Embedding(sizes.concept_sets, d_model, ids="concept_sets")
            self.response = response_table(d_model)

    def embed(self, steps: Steps, history: History) -> Embedded:
        e = self.concept(steps.concept)
        x = (
            self.pair(2 * steps.concept + steps.correct)
            if self.own_head
            else e + self.response(steps.correct)
        )
        return Embedded(e, x)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (self.recurrent(embedded.remembered, history),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        """The LSTM's output before each token, beside its concept's embedding."""
        h = dropout(history.previous(encoded[0]), self.dropout * self.training)
        return torch.cat([h, embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        """⟨w_c, h⟩ + b_c: only the output for the concept that is asked."""
        h, weight = state.chunk(2, 1)
        return (h * weight).sum(1) + self.bias(steps.concept)[:, 0]


BACKBONE = DKT
