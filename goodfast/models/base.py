"""The interface that every backbone and plug-in fills in."""

from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from goodfast.batching.batch import Batch, Steps
from goodfast.batching.history import History
from goodfast.data.sizes import Sizes
from goodfast.features.base import Features
from goodfast.models.recipe import Pretrained, Recipe
from goodfast.nn.embeddings import Embedded, id_tables

KINDS = ("questions", "concept_sets", "concepts")  # the fields of `Sizes` that count ids


class FoundTable(NamedTuple):
    """A tensor with rows for one of the `KINDS` of id along one axis. Other rows may lie among them."""

    name: str
    axis: int
    kind: str
    rows: np.ndarray  # [ids, rows of each]


class Backbone(nn.Module):
    """Embeds the tokens, encodes those that are answered, and reads out a state for each.

    Keyword-only arguments of `__init__` are the model's options. Its docstring's first line lists it.
    """

    recipe: ClassVar[Recipe] = Recipe()
    pretrained: ClassVar[Pretrained | None] = None
    features: ClassVar[type[Features]] = Features
    reads_extras: ClassVar[bool] = False  # whether it takes extra features, and the numbers of questions
    neural: ClassVar[bool] = True  # if not, it is fitted by `solve` and takes no plug-in

    d_model: int
    d_state: int
    dropout: float
    head: nn.Module  # [tokens, d_state] -> [tokens]; made only if `own_head`

    def __init__(self, sizes: Sizes, own_head: bool) -> None:
        super().__init__()

    @classmethod
    def caveat(cls, sizes: Sizes) -> str:
        """What a result must say if data like this leaves the model less than its paper describes."""
        return ""

    def tables(self) -> dict[str, str]:
        """For each parameter or buffer that has rows for ids, the field of `Sizes` that counts those ids.

        That is "questions", "concept_sets" or "concepts". An id may have several adjacent rows.
        """
        return id_tables(self)

    def found_tables(self) -> list[FoundTable]:
        """The tables of code that cannot declare them in `tables`, and may lay them out in any way."""
        return []

    def before_first_training(self) -> None:
        """Finish the starting weights. A model that is built to be loaded or probed skips this."""

    def embed(self, steps: Steps, history: History) -> Embedded:
        """Each token's embedding of its question alone, and of its question with its answer."""
        raise NotImplementedError

    def encode(self, steps: Steps, embedded: Embedded, history: History) -> tuple[Tensor, ...]:
        """What later tokens may read of each answer. Only answered tokens are passed in."""
        return (embedded.remembered,)

    def read(self, steps: Steps, embedded: Embedded, encoded: tuple[Tensor, ...], history: History) -> Tensor:
        """[tokens, d_state], from each token's question and the `encoded` history rows before it."""
        raise NotImplementedError

    def logits(self, state: Tensor, steps: Steps) -> Tensor:
        """[tokens]: the log-odds of a right answer, from the result of `read`."""
        return self.head(state)

    def head_input(self, state: Tensor) -> Tensor:
        """The part of what `read` gives that stands for the knowledge state."""
        return state

    def head_for_plugin(self, width: int) -> nn.Module | None:
        """A head from [tokens, width] to logits, if a plug-in's own head does not suit this backbone."""
        return None

    def penalty(self, batch: Batch, embedded: Embedded, state: Tensor) -> Tensor | float:
        """This batch's part of the auxiliary loss. One step may be several batches, which add up."""
        return 0.0

    def training_loss(
        self,
        batch: Batch,
        embedded: Embedded,
        encoded: tuple[Tensor, ...],
        prediction_loss: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """This batch's part of the loss. `prediction_loss` takes what `read` gives, as often as need be."""
        state = self.read(batch.steps, embedded, encoded, batch.history)
        return prediction_loss(state) + self.penalty(batch, embedded, state)

    def solve(self, batches: Iterable[Batch]) -> None:
        """Fit a model that is not `neural` to the wanted tokens of every training batch."""
        raise NotImplementedError


class Prediction(NamedTuple):
    """What a plug-in makes of the states: the logits, what its head was given, and an auxiliary loss."""

    logits: Tensor  # one for each wanted token
    head_input: Tensor
    penalty: Tensor | float = 0.0


class Plugin(nn.Module):
    """No plug-in: the backbone's own head predicts."""

    replaces_head: ClassVar[bool] = False

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()

    def gate(self, batch: Batch, embedded: Embedded) -> tuple[Tensor | None, Tensor | float]:
        """The gate on each answered token, if any, and its loss. Only answered tokens are passed in."""
        return None, 0.0

    def predict(self, backbone: Backbone, batch: Batch, embedded: Embedded, state: Tensor) -> Prediction:
        """The prediction for the batch's wanted tokens, from every token's `state` [tokens, d_state]."""
        steps = batch.steps
        if batch.wanted is not None:
            state, steps = state.index_select(0, batch.wanted), steps[batch.wanted]
        return Prediction(backbone.logits(state, steps), backbone.head_input(state))
