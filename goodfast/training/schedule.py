"""How long a model trains, which windows make up each step, and at what learning rate."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from goodfast.data.sizes import Sizes
from goodfast.models.recipe import Recipe
from goodfast.training.data import TrainingData


class Schedule(Protocol):
    """What the training loop asks of a schedule."""

    @property
    def prefers_last(self) -> bool:
        """Whether to run every epoch, and keep the last unless an earlier one is clearly better."""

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
    prefers_last = False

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
    prefers_last: bool = True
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


# These were chosen on validation students of eleven real logs.
ANSWERS_A_STEP = {80: 10, 4_000: 500, 20_000: 500, 80_000: 2000, 1_000_000: 2000, 10_000_000: 6000}
# Where each question has many answers, the tables already know most of what the network could learn.
EPOCHS_BY_ANSWERS_A_QUESTION = {30: 5, 150: 3, 1500: 2}
MOST_ANSWERS_TRAINED = 3_000_000  # over all epochs, though there is always one
# Fewer students than this show so few kinds of history that a full rate would make the network lose the rest.
STUDENTS_FOR_FULL_RATE = 9


def one_cycle(
    recipe: Recipe,
    data: TrainingData,
    sizes: Sizes,
    batch_size: int | None,
    rate: float | None,
    further: bool,
) -> OneCycle:
    """The short schedule that fits a pretrained network. `batch_size` and `rate` are the user's, if set.

    A small log takes small steps at a low rate, so that it adjusts the network and does not overwrite it.
    A very large one takes fewer passes, in larger steps.
    """
    answers = data.tokens
    answers_a_step = _along(ANSWERS_A_STEP, answers)
    if batch_size is not None:
        answers_a_step = batch_size * answers / sum(data.windows)
    if rate is None:
        # The shipped network knows nothing of extra features, so with those it has further to go.
        share = (answers / 60_000) ** 0.4 * min(answers / 300, 1) * (2.5 if sizes.features else 1)
        share = min(share, 1) * min(data.students / STUDENTS_FOR_FULL_RATE, 1) ** 0.5
        rate = recipe.learning_rate * share * (0.3 if further else 1)
    wanted = round(_along(EPOCHS_BY_ANSWERS_A_QUESTION, 0 if sizes.features else answers / sizes.questions))
    epochs = int(np.clip(MOST_ANSWERS_TRAINED // answers, 1, wanted))
    return OneCycle(epochs, rate, math.ceil(answers_a_step), prefers_last=not further)


def _along(points: dict[int, int], x: float) -> float:
    """The value at `x` of the curve through these points, which is straight between them on log scales."""
    xs, ys = np.log(list(points.items())).T
    return float(np.exp(np.interp(math.log(max(x, 1)), xs, ys)))
