"""`tally`'s network in NumPy, which makes every prediction on a CPU. `network.py` is the form that trains."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.features.times import times
from goodfast.models.tally.columns import EASINESS
from goodfast.models.tally.definition import CONCEPT_SCALE, category_tables, reads_lag
from goodfast.models.tally.fading import ages_of, faded
from goodfast.models.tally.lstm import LSTM

ROWS_AT_ONCE = 1024  # the head is fastest on as few rows as fit the cache


class Inputs(NamedTuple):
    """What the network reads of each row."""

    features: np.ndarray
    correct: np.ndarray
    times: np.ndarray
    concepts: np.ndarray
    extra: np.ndarray | None

    @staticmethod
    def of(answers: Answers, features: np.ndarray) -> "Inputs":
        """For these answers, and what the model's `Features.of` gives for them."""
        vocabulary = answers.vocabulary
        width = vocabulary.set_sizes.take(answers.concept_set).max(initial=1)
        concepts = vocabulary.for_model[0].take(answers.concept_set, 0)[:, :width]
        return Inputs(features, answers.correct, times(answers), concepts, answers.extra)

    def take(self, rows: np.ndarray) -> "Inputs":
        """Some of the rows."""
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Inputs(*columns)


class NumpyTally:
    """A trained `tally` with its own head.

    Args:
        sizes: the model's.
        weights: one member's, named as in the state dict of `Tally`. Their shapes say what the options were.
    """

    def __init__(self, sizes: Sizes, weights: Mapping[str, np.ndarray]) -> None:
        def layer(name: str) -> tuple[np.ndarray, np.ndarray]:
            return weights[f"{name}.weight"].T.copy(), weights[f"{name}.bias"]

        def vectors(name: str) -> np.ndarray:
            table = CONCEPT_SCALE * weights[f"{name}.weight"]
            table[0] = 0  # code 0 is an empty slot, or a name that was not trained on
            return table

        self._sizes, self._ages, self._reads_lag = sizes, ages_of(sizes), reads_lag(sizes)
        self.lstm = LSTM({name.removeprefix("recurrent.lstm."): each for name, each in weights.items()})
        self._before, self._after = layer("before"), layer("after")
        self._head = [layer(f"head.layers.{number}") for number in range(3)]
        self._head[0][0][: self.lstm.width] /= 2  # the LSTM's outputs are doubled
        self._concepts = vectors("concept")
        self._categories = [
            (column, vectors(f"categories.{column}"), known_before)
            for column, _, known_before in category_tables(sizes)
        ]

    def embed(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Each row's question embedding and its input to the LSTM, as in `Tally.embed`."""
        features, sign = inputs.features, 2 * inputs.correct.astype(np.float32) - 1
        outcome = [2 * sign, 2 * (sign - np.tanh(features[:, EASINESS] / 2))]
        lag, interval, elapsed = (np.log(inputs.times + 2) / 4).T
        features = (
            np.concatenate([features.T, lag[None]]).T
            if self._reads_lag
            else features[:, : -self._ages or None]
        )
        if self._sizes.has_timestamps:
            outcome += [interval, interval * interval / 2]
        if self._sizes.has_elapsed:
            outcome += [elapsed, elapsed * elapsed, elapsed * sign]
        question, answer = _linear(features, *self._before), _linear(np.array(outcome).T, *self._after)
        question += self._concept_vectors(inputs.concepts)
        for column, table, known_before in self._categories:
            assert inputs.extra is not None
            total = question if known_before else answer
            total += table.take(inputs.extra[:, column].astype(np.intp), 0)
        answer += question
        return question, answer

    def _concept_vectors(self, concepts: np.ndarray) -> np.ndarray:
        total = self._concepts.take(concepts[:, 0], 0)
        if concepts.shape[1] > 1:
            for slot in concepts.T[1:]:
                total += self._concepts.take(slot, 0)
            total /= np.sqrt(np.maximum((concepts > 0).sum(1, np.float32, keepdims=True), 1))
        return total

    def logits(self, output: np.ndarray, question: np.ndarray, features: np.ndarray) -> np.ndarray:
        """A logit for each row, from the LSTM's output before it, its embedding and its features."""
        result = features[:, EASINESS].copy()
        for start in range(0, len(result), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            x = np.concatenate([output[rows], question[rows]], 1)
            for layer in self._head[:-1]:
                x = _linear(x, *layer)
                np.maximum(x, 0, out=x)
            x = _linear(x, *self._head[-1])
            result[rows] += faded(x, features[rows, -self._ages :]) if self._ages else x[:, 0]
        return result


def chances_from(logits: np.ndarray) -> np.ndarray:
    """The logistic function."""
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    result = x @ weight
    result += bias
    return result
