"""Keeps a student's running statistics within the range that training met.

A network goes on in a straight line where it has seen nothing. A thousand answers to one question, or a year
between two of them, would take it to a chance of 0 or 1.
"""

from collections.abc import Sequence

import numpy as np

from goodfast.data.answers import Answers, opens_run
from goodfast.models.tally.columns import AFTER_A_BREAK, AGES, KEYS, OF_NEAR_ANSWERS

SAMPLE_ROWS = 20_000  # the range is taken from about this many of each shard's answers
# A small log meets little, but it also leaves the pretrained network nearly as it was. So the range is
# widened by one unit if the answers' weights add up to this, and by half a unit at four times as much.
WEIGHT_FOR_ONE_UNIT = 400


def sample_of(answers: Answers) -> Answers:
    """Some whole students, evenly spaced."""
    every = -(-len(answers) // SAMPLE_ROWS)
    return answers[(opens_run(answers.student).cumsum() - 1) % every == 0]


def limits_of(names: Sequence[str], met: np.ndarray, weight: float) -> np.ndarray:
    """float32 [2, features, 1]: the least and the most that each feature may be.

    Args:
        names: the features'.
        met: [2, features]: their range in training.
        weight: the sum of p(1 - p) over the training answers.
    """
    margin = np.full(len(names), np.inf)
    if weight:
        running = tuple(f" by {key}" for key in KEYS)
        for column, name in enumerate(names):
            if name == AFTER_A_BREAK:  # if training met no break, one can only lower a prediction
                margin[column] = 0
            elif name in OF_NEAR_ANSWERS or (name.endswith(running) and name not in AGES):
                margin[column] = np.sqrt(WEIGHT_FOR_ONE_UNIT / weight)
    return np.array([met[0] - margin, met[1] + margin], np.float32)[:, :, None]
