"""A belief about one skill: the chance that it stands at each of a grid of levels.

A *level* is the log-odds of answering a typical question correctly, and a belief's mean chance of a right
answer is the mastery. The grid is an array's last axis, so the same code follows one skill or a whole log's.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from goodfast.features.rasch import chance_of

LEVELS = np.linspace(-5.4, 5.4, 28)
# A concept's questions differ in easiness, so the mean chance on them rises a little more slowly than one's.
FLATTENING = 0.92
INTERVAL = (0.05, 0.95)
JUMP = 0.8  # the standard deviation of a skill's move


def mastery_at(level: Any) -> Any:
    """The chance of a right answer on a concept, at a level."""
    return chance_of(FLATTENING * level)


_MASTERIES = mastery_at(LEVELS)


def mean_mastery(belief: np.ndarray) -> Any:
    """The mastery that a belief stands for."""
    return belief @ _MASTERIES


def bell(centre: Any, spread: float, levels: np.ndarray = LEVELS) -> np.ndarray:
    """A normal belief round each centre, in which no level is quite ruled out."""
    centre = np.clip(centre, levels[0], levels[-1])[..., None]
    return normalised(np.exp(-0.5 * ((levels.astype(centre.dtype) - centre) / spread) ** 2) + 1e-8)


@lru_cache(maxsize=16)
def _moves(growth: float, dtype: Any) -> np.ndarray:
    return (bell(LEVELS + growth, JUMP) - np.eye(len(LEVELS))).astype(dtype)


def drifted(belief: np.ndarray, chance: Any, growth: float) -> np.ndarray:
    """The belief, given that with this `chance` the skill has moved, on average up by `growth`."""
    return belief + chance * (belief @ _moves(growth, belief.dtype))


def likelihood(log_odds: np.ndarray, credit: Any, weight: Any) -> np.ndarray:
    """How likely this share of full marks is at these log-odds, if it counts as `weight` answers."""
    return np.exp(weight * (credit * log_odds - np.log(1 + np.exp(log_odds))))


def normalised(weights: np.ndarray) -> np.ndarray:
    """The belief that is proportional to `weights`."""
    return weights / np.einsum("...l->...", weights)[..., None]


def interval(belief: np.ndarray, levels: np.ndarray = LEVELS) -> tuple[np.ndarray, np.ndarray]:
    """The levels between which each of some beliefs has its middle 90%."""
    up_to, rows, step = belief.cumsum(1), np.arange(len(belief)), levels[1] - levels[0]
    ends = []
    for share in INTERVAL:
        cell = (up_to >= share).argmax(1)
        ends.append(levels[cell] + step * (0.5 - (up_to[rows, cell] - share) / belief[rows, cell]))
    return ends[0], ends[1]
