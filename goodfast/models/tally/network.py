"""goodfast's own model, and its default."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.models.base import Backbone
from goodfast.models.tally import definition
from goodfast.models.tally.columns import EASINESS, SET_CERTAINTY, marks_alone
from goodfast.models.tally.definition import (
    CONCEPT_SCALE,
    DROPOUT,
    HEAD_WIDTH,
    WIDTH,
    category_tables,
    head_outputs,
    input_names,
    reads_lag,
)
from goodfast.models.tally.fading import ENDS, FLOOR, LEAST_ROOM, OFFSET, SCALE, STARTS, STRETCH, ages_of
from goodfast.nn.embeddings import Embedded, Embedding
from goodfast.nn.head import MLP, Linear
from goodfast.nn.recurrent import Recurrent
from goodfast.ops import draws
from goodfast.ops.basic import dropout

# This share of the training windows lose their times and extra numbers, so that the model copes without.
HIDDEN_TIMES = 0.1


class Tally(Backbone):
    """Ours: tallies of the whole history and each question's easiness, read by a pretrained LSTM.

    The network knows no question by its id, only by what the features say of it. So it can be trained on
    simulated schools once, and needs little fitting to a real one.
    """

    recipe, pretrained, features = definition.RECIPE, definition.PRETRAINED, definition.FEATURES
    reads_extras = True
    stretches: Tensor  # of fading: their starts, and their ends

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = WIDTH,
        d_head: int = HEAD_WIDTH,
        dropout: float = DROPOUT,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout, self.sizes = d_model, 2 * d_model, dropout, sizes
        self.concept = Embedding(sizes.concepts, d_model, std=0, ids="concepts")
        self.before, self.after = (
            Linear(len(names), d_model) for names in input_names(sizes, own_head).values()
        )
        self._always, self._reads_lag, self._ages = marks_alone(sizes), reads_lag(sizes), ages_of(sizes)
        self.categories = nn.ModuleDict(
            {str(column): Embedding(codes, d_model, std=0) for column, codes, _ in category_tables(sizes)}
        )
        self.recurrent = Recurrent(d_model, d_model)
        if own_head:
            self.head = MLP(self.d_state, d_head, -(-d_head // 2), head_outputs(sizes), dropout=dropout)
            self.register_buffer(
                "stretches", torch.tensor([STARTS.tolist(), ENDS.tolist()]), persistent=False
            )

    def embed(self, steps: Steps, history: History) -> Embedded:
        features, sign = steps.features[:, : self.before.in_features], 2.0 * steps.correct - 1
        outcome = [2 * sign, 4 * (steps.correct - features[:, EASINESS].sigmoid())]
        if features.shape[1] > self._always:
            times = (steps.times + 2).log() / 4  # an unknown time, which is -1, gives 0
            if self.training:
                shown = draws.uniform(len(history.first), 1, device=sign.device) >= HIDDEN_TIMES
                always = torch.arange(features.shape[1], device=sign.device) < self._always
                times, features = times * shown[history.window], features * (shown | always)[history.window]
            lag, interval, elapsed = times.unbind(1)
            if self._reads_lag:
                features = torch.cat([features, lag[:, None]], 1)
            if self.sizes.has_timestamps:
                outcome += [interval, interval * interval / 2]
            if self.sizes.has_elapsed:
                outcome += [elapsed, elapsed * elapsed, elapsed * sign]
        question, answer = self.before(features) + self._concepts(steps), self.after(torch.stack(outcome, 1))
        for column, _, known_before in category_tables(self.sizes):
            code = steps.extra[:, column].long()
            vector = self.categories[str(column)](code) * (CONCEPT_SCALE * (code > 0))[:, None]
            question, answer = (question + vector, answer) if known_before else (question, answer + vector)
        return Embedded(question, question + answer)

    def _concepts(self, steps: Steps) -> Tensor:
        """The sum of the vectors of each token's concepts, over the root of their number."""
        present = steps.concepts > 0
        weight = present * (CONCEPT_SCALE * present.sum(1, keepdim=True).clamp(min=1).rsqrt())
        if self.training:
            # A concept that no other student has met would only learn this student's answers by heart.
            weight = weight * (steps.features[:, SET_CERTAINTY, None] > 0)
        return self.concept.weighted_sum(steps.concepts, weight)

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        return (self.recurrent(embedded.remembered, history),)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        h = dropout(history.previous(encoded[0]), self.dropout * self.training)
        return torch.cat([h, embedded.question], 1)

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        outputs = self.head(state)
        logits = outputs[:, 0] + steps.features[:, EASINESS]
        if not self._ages:
            return logits
        starts, ends = self.stretches
        passed = steps.features[:, -self._ages :, None].clamp(starts, ends) - starts
        fall = (F.softplus(outputs[:, 1:] * SCALE - OFFSET) * passed.flatten(1)).sum(1) / STRETCH
        room = F.softplus(outputs[:, 0] + FLOOR) + LEAST_ROOM
        return logits - room * fall / (room + fall)


BACKBONE = Tally
