"""goodfast's own model, and its default."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from goodfast.batching.batch import Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.features.tallies import EASINESS, SET_CERTAINTY, UNTIMED, Tallies, feature_names
from goodfast.models.base import Backbone
from goodfast.models.recipe import Pretrained, Recipe
from goodfast.models.tally.numpy_form import LiveTally
from goodfast.nn.embeddings import Embedded, Embedding
from goodfast.nn.head import Head, Linear
from goodfast.nn.recurrent import Recurrent
from goodfast.ops.basic import dropout

# This share of the training windows lose their times and extra numbers, so that the model copes without.
HIDDEN_TIMES = 0.1
# Concept vectors start at zero and each is seen rarely. Scaling them up makes them learn that much faster.
CONCEPT_SCALE = 4.0
WIDTH, HEAD_WIDTH = 48, 96
EVERY_INPUT = Sizes(1, 1, 1, 100, has_timestamps=True, has_elapsed=True)


def input_names(sizes: Sizes) -> dict[str, list[str]]:
    """What each column of the two input layers reads: before the answer is given, and after it."""
    after = ["sign", "surprise"]
    after += ["interval", "interval squared"] * sizes.has_timestamps
    after += ["duration", "duration squared", "signed duration"] * sizes.has_elapsed
    return {"before.weight": feature_names(sizes) + ["lag"] * sizes.has_timestamps, "after.weight": after}


def with_columns(weight: Tensor, names: list[str], wanted: list[str]) -> Tensor:
    """A layer's columns, which are called `names`, in the order `wanted`. One that it lacks is zero."""
    return F.pad(weight, (0, 1))[:, [names.index(name) if name in names else -1 for name in wanted]]


class Tally(Backbone):
    """Ours: tallies of the whole history and each question's easiness, read by a pretrained LSTM.

    The network knows no question by its id, only by what the features say of it. So it can be trained on
    simulated schools once, and needs little fitting to a real one.
    """

    recipe = Recipe(batch_size=64, learning_rate=3e-3, patience=4, fewest_for_auc=2000, averaging=0.97)
    pretrained: ClassVar[Pretrained] = Pretrained(
        Path(__file__).with_name("pretrained.safetensors"),
        shape={"d_model": WIDTH, "d_head": HEAD_WIDTH},
        options={"dropout": 0.0},
        recipe=replace(
            recipe,
            one_cycle=True,
            overlap=False,
            learning_rate=7e-3,
            weight_decay=0.1,
            betas=(0.6, 0.99),
            averaging=0.0,
        ),
    )
    features = Tallies
    reads_extras = True
    reads_last_output = True

    def __init__(
        self,
        sizes: Sizes,
        own_head: bool,
        *,
        d_model: int = WIDTH,
        d_head: int = HEAD_WIDTH,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(sizes, own_head)
        self.d_model, self.d_state, self.dropout, self.sizes = d_model, 2 * d_model, dropout, sizes
        self.concept = Embedding(sizes.concepts, d_model, std=0)
        self.before, self.after = (Linear(len(names), d_model) for names in input_names(sizes).values())
        self.categories = nn.ModuleDict(
            {
                str(column): Embedding(feature.codes, d_model, std=0)
                for column, feature in enumerate(sizes.features.values())
                if feature.codes
            }
        )
        self.recurrent = Recurrent(d_model, d_model)
        if own_head:
            self.head = Head(self.d_state, dropout, (d_head, -(-d_head // 2)))

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        """The shipped network reads every kind of time. This one takes the columns that its log has."""
        shipped, own = input_names(EVERY_INPUT), input_names(self.sizes)
        layers = {name: with_columns(weights[name], shipped[name], own[name]) for name in own}
        self.load_state_dict(self.state_dict() | weights | layers)

    def embed(self, steps: Steps, history: History) -> Embedded:
        features, sign = steps.features, 2.0 * steps.correct - 1
        outcome = [2 * sign, 4 * (steps.correct - features[:, EASINESS].sigmoid())]
        if features.shape[1] > len(UNTIMED):
            times = (steps.times + 2).log() / 4  # an unknown time, which is -1, gives 0
            if self.training:
                shown = torch.rand(len(history.first), 1, device=sign.device) >= HIDDEN_TIMES
                always = torch.arange(features.shape[1], device=sign.device) < len(UNTIMED)
                times, features = times * shown[history.window], features * (shown | always)[history.window]
            lag, interval, elapsed = times.unbind(1)
            if self.sizes.has_timestamps:
                features = torch.cat([features, lag[:, None]], 1)
                outcome += [interval, interval * interval / 2]
            if self.sizes.has_elapsed:
                outcome += [elapsed, elapsed * elapsed, elapsed * sign]
        question, answer = self.before(features) + self._concepts(steps), self.after(torch.stack(outcome, 1))
        for column, feature in enumerate(self.sizes.features.values()):
            if feature.codes:
                code = steps.extra[:, column].long()
                vector = self.categories[str(column)](code) * (CONCEPT_SCALE * (code > 0))[:, None]
                question, answer = (
                    (question + vector, answer) if feature.known_before else (question, answer + vector)
                )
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
        return self.head(state) + steps.features[:, EASINESS]

    def live_network(self) -> LiveTally:
        return LiveTally(self, CONCEPT_SCALE)


BACKBONE = Tally
