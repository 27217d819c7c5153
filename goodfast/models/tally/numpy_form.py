"""`tally`'s network in NumPy. It equals `backbones/tally.py`, and is several times as fast for a few rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from torch import nn

from goodfast.features.tallies import EASINESS
from goodfast.models.tally.lstm import LiveLSTM, on_host
from goodfast.nn.head import Head

if TYPE_CHECKING:
    from goodfast.models.tally.network import Tally


class LiveTally:
    """A `LiveNetwork` with a copy of a trained `tally`'s weights."""

    def __init__(self, tally: "Tally", concept_scale: float) -> None:
        def layer(linear: nn.Module) -> tuple[np.ndarray, ...]:
            return tuple(map(on_host, linear.parameters()))

        def vectors(embedding: nn.Module) -> np.ndarray:
            table = concept_scale * layer(embedding)[0].T.copy()
            table[0] = 0  # code 0 is an empty slot, or a name that was not trained on
            return table

        self._sizes, self.lstm = tally.sizes, LiveLSTM(tally.recurrent.lstm)
        self._before, self._after = layer(tally.before), layer(tally.after)
        self._head = list(map(layer, cast(Head, tally.head).layers))
        self._concepts = vectors(tally.concept)
        self._categories = [
            (column, vectors(tally.categories[str(column)]), feature.known_before)
            for column, feature in enumerate(tally.sizes.features.values())
            if feature.codes
        ]

    def embed(self, steps: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """As `Tally.embed`."""
        features, correct = steps["features"], steps["correct"].astype(np.float32)
        sign = 2 * correct - 1
        outcome = [2 * sign, 2 * (sign - np.tanh(features[:, EASINESS].astype(np.float32) / 2))]
        lag, interval, elapsed = (np.log(steps["times"] + 2) / 4).T
        if self._sizes.has_timestamps:
            features = np.concatenate([features, lag[:, None]], 1)
            outcome += [interval, interval * interval / 2]
        if self._sizes.has_elapsed:
            outcome += [elapsed, elapsed * elapsed, elapsed * sign]
        question = _linear(features, *self._before) + self._concept_vectors(steps["concepts"])
        answer = _linear(np.array(outcome).T, *self._after)
        for column, table, known_before in self._categories:
            total = question if known_before else answer
            total += table.take(steps["extra"][:, column].astype(np.intp), 0)
        return question, question + answer

    def _concept_vectors(self, concepts: np.ndarray) -> np.ndarray:
        total = self._concepts.take(concepts[:, 0], 0)
        if concepts.shape[1] > 1:
            for slot in concepts.T[1:]:
                total += self._concepts.take(slot, 0)
            total /= np.sqrt(np.maximum((concepts > 0).sum(1, np.float32, keepdims=True), 1))
        return total

    def logits(self, output: np.ndarray, question: np.ndarray, features: np.ndarray) -> np.ndarray:
        """As `Tally.read` and then `Tally.logits`."""
        x = np.concatenate([output, question], 1)
        for layer in self._head[:-1]:
            x = np.maximum(_linear(x, *layer), 0)
        return _linear(x, *self._head[-1])[:, 0] + features[:, EASINESS]


def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    result = x @ weight
    result += bias
    return result
