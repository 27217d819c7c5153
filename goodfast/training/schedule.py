"""How long a model trains, which windows make up each step, and at what learning rate."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from goodfast.models.base import Recipe
from goodfast.training.data import TrainingData


class Schedule(Protocol):
    """What the training loop asks of a schedule."""

    @property
    def keeps_last(self) -> bool:
        """Whether to run every epoch and keep the last, in place of stopping at the best on validation."""

    def epochs(self, most: int) -> int:
        """How many epochs to plan for, given the user's limit."""

    def steps(self, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """The numbers of the windows in each step, in order, for a shard whose windows have these lengths."""

    def rates(self, epoch: int, epochs: int, progress: np.ndarray) -> np.ndarray:
        """The learning rates at these shares of the way through an epoch. Epochs count from 1."""


@dataclass(frozen=True)
class UntilNoGain:
    """Shuffled batches of windows, for as long as validation improves."""

    recipe: Recipe
    batch_size: int
    keeps_last = False

    def epochs(self, most: int) -> int:
        return most

    def steps(self, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(rng.permutation(len(lengths)), -(-len(lengths) // self.batch_size))

    def rates(self, epoch: int, epochs: int, progress: np.ndarray) -> np.ndarray:
        factor = 1.0
        if self.recipe.warm_up:
            rising = max(self.recipe.warm_up * epochs, 1)
            falling = 0.5 + 0.5 * math.cos(math.pi * max(epoch - rising, 0) / (epochs + 1 - rising))
            factor = min(epoch / rising, falling)
        return np.full(len(progress), self.recipe.learning_rate * factor)


@dataclass(frozen=True)
class OneCycle:
    """A fixed number of epochs, over which the rate rises briefly and then falls to zero in a straight line.

    A step holds windows of about one length, so that a recurrent layer does no work on padding.
    """

    length: int  # in epochs
    peak_rate: float
    answers_a_step: int
    keeps_last: bool = True
    rising = 0.04  # the share of the cycle in which the rate rises

    def epochs(self, most: int) -> int:
        return min(most, self.length)

    def steps(self, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        order = np.argsort(lengths * rng.uniform(0.9, 1.1, len(lengths)))
        ends = lengths[order].cumsum()
        step_of_window = (ends - 1) * -(-ends[-1] // self.answers_a_step) // ends[-1]
        steps = np.split(order, np.flatnonzero(np.diff(step_of_window)) + 1)
        return [steps[index] for index in rng.permutation(len(steps))]

    def rates(self, epoch: int, epochs: int, progress: np.ndarray) -> np.ndarray:
        done = (epoch - 1 + progress) / epochs
        return self.peak_rate * np.minimum(done / self.rising, (1 - done) / (1 - self.rising))


# Unless the user sets the batch size, an epoch of `UntilNoGain` has at least this many steps and, if it can,
# a step this many answers.
FEWEST_STEPS, FEWEST_ANSWERS = 10, 2048


def until_no_gain(recipe: Recipe, data: TrainingData, batch_size: int | None, further: bool) -> UntilNoGain:
    """The usual schedule. `batch_size` is the user's, and `further` says that the model is trained."""
    if batch_size is None:
        windows = sum(data.windows)
        filled = max(recipe.batch_size, FEWEST_ANSWERS * windows // data.tokens)
        # A trained model takes whole batches: many small steps on a few answers would wear it away.
        batch_size = filled if further else min(filled, -(-windows // FEWEST_STEPS))
    return UntilNoGain(recipe, batch_size)


def one_cycle(
    recipe: Recipe, data: TrainingData, batch_size: int | None, rate: float | None, further: bool
) -> OneCycle:
    """The short schedule that fits a pretrained network. `batch_size` and `rate` are the user's, if set.

    A small log takes small steps at a low rate, so that it adjusts the network and does not overwrite it.
    A very large one takes fewer passes, in larger steps.
    """
    answers = data.tokens
    sizes = np.log([80, 4_000, 20_000, 80_000, 1e6, 1e7])
    answers_a_step = np.exp(np.interp(np.log(answers), sizes, np.log([10, 500, 500, 2000, 2000, 6000])))
    if batch_size is not None:
        answers_a_step = batch_size * answers / sum(data.windows)
    if rate is None:
        share = min((answers / 60_000) ** 0.4, 1) * min(answers / 300, 1)
        rate = recipe.learning_rate * share * (0.3 if further else 1)
    epochs = int(np.clip(3e6 // answers, 1, 5))
    return OneCycle(epochs, rate, math.ceil(answers_a_step), keeps_last=not further)
