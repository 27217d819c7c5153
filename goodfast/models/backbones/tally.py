"""goodfast's own model, and its default."""

import torch
from torch import Tensor

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.features.tallies import EASINESS, GAPS, UNTIMED, Tallies
from goodfast.models.base import Backbone, Recipe
from goodfast.nn.embeddings import Embedded, Embedding
from goodfast.nn.head import Head, Linear
from goodfast.nn.recurrent import Recurrent
from goodfast.ops.basic import dropout

# Hidden at these rates in training, so that the model has practice for a log that lacks them.
HIDDEN_CONCEPTS, HIDDEN_TIMES = 0.1, 0.1


class Tally(Backbone):
    """Ours: tallies of the whole history and each question's easiness, read by an LSTM.

    A question enters through its easiness alone. A learned vector for each question added nothing.
    """

    recipe = Recipe(batch_size=64, learning_rate=3e-3, patience=4, fewest_for_auc=2000, averaging=0.97)
    features = Tallies

    def __init__(
        self, sizes: Sizes, own_head: bool, *, d_model: int = 64, d_head: int = 192, dropout: float = 0.3
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout = d_model, 2 * d_model, dropout
        self.has_timestamps, self.has_elapsed = sizes.has_timestamps, sizes.has_elapsed
        self.concept = Embedding(sizes.concepts, d_model, std=0.3)
        self.before = Linear(UNTIMED + (GAPS + 1) * self.has_timestamps, d_model)
        self.after = Linear(2 + 2 * self.has_timestamps + 3 * self.has_elapsed, d_model)
        self.recurrent = Recurrent(d_model, d_model)
        if own_head:
            self.head = Head(self.d_state, dropout, (d_head, -(-d_head // 2)))

    def embed(self, steps: Steps, history: History) -> Embedded:
        present = steps.concepts > 0
        weight = present * present.sum(1, keepdim=True).clamp(min=1).rsqrt()
        features, times = steps.features, torch.log1p(steps.times + 1) / 4  # an unknown time is 0
        timed: Tensor | float = 1.0
        if self.training:
            weight = weight * (torch.rand_like(weight[:, :1]) >= HIDDEN_CONCEPTS)
            timed = (torch.rand(len(history.first), 1, device=weight.device) >= HIDDEN_TIMES)[history.window]
        lag, interval, elapsed = (times * timed).unbind(1)
        if self.has_timestamps:
            features = torch.cat([features[:, :UNTIMED], features[:, UNTIMED:] * timed, lag[:, None]], 1)
        e = (self.concept(steps.concepts) * weight[:, :, None]).sum(1) + self.before(features)

        sign, surprise = 2 * steps.correct - 1, steps.correct - features[:, EASINESS].sigmoid()
        outcome = [2.0 * sign, 4 * surprise]
        if self.has_timestamps:
            outcome += [interval, interval.square() / 2]
        if self.has_elapsed:
            outcome += [elapsed, elapsed.square(), elapsed * sign]
        return Embedded(e, e + self.after(torch.stack(outcome, 1)))

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (self.recurrent(embedded.remembered, history),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        h = dropout(history.previous(encoded[0]), self.dropout * self.training)
        return torch.cat([h, embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        return self.head(state) + steps.features[:, EASINESS]


BACKBONE = Tally
