"""A belief about one skill: the chance that it stands at each of a grid of levels.

A *level* is the log-odds of answering a typical question correctly, and a belief's mean chance of a right
answer is the mastery. The grid is an array's first axis, and any second axis holds many skills side by side.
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


_MASTERIES, _ODDS = mastery_at(LEVELS), np.exp(LEVELS)


def mean_mastery(belief: np.ndarray) -> Any:
    """The mastery that a belief stands for."""
    return _MASTERIES @ belief


def bell(centre: Any, spread: float, levels: np.ndarray = LEVELS) -> np.ndarray:
    """A normal belief round each centre, in which no level is quite ruled out."""
    centre = np.clip(centre, float(levels[0]), float(levels[-1]))
    distance = np.subtract.outer(levels.astype(centre.dtype), centre)
    return normalised(np.exp(distance * distance * (-0.5 / spread**2)) + 1e-8)


def mastery_of_bell(centre: Any, spread: float) -> Any:
    """The mastery of a `bell`, from a table, since a catalogue may have very many concepts."""
    return np.interp(centre, *_masteries_of_bells(spread))


@lru_cache(maxsize=16)
def _masteries_of_bells(spread: float) -> tuple[np.ndarray, np.ndarray]:
    centres = np.linspace(LEVELS[0], LEVELS[-1], 200)
    return centres, mean_mastery(bell(centres, spread))


@lru_cache(maxsize=16)
def _moves(growth: float, dtype: Any) -> np.ndarray:
    return (bell(LEVELS + growth, JUMP) - np.eye(len(LEVELS))).astype(dtype)


def drifted(belief: np.ndarray, chance: Any, growth: float) -> np.ndarray:
    """The belief, given that with this `chance` the skill has moved, on average up by `growth`."""
    moved = _moves(growth, belief.dtype) @ belief
    moved *= chance
    moved += belief
    return moved


def odds_at_levels(offset: Any) -> np.ndarray:
    """The odds of a right answer at each level, if the question is `offset` easier than a typical one."""
    easier = np.exp(offset)
    return np.multiply.outer(_ODDS.astype(easier.dtype, copy=False), easier)


def likelihood(odds: np.ndarray, credit: Any, weight: Any) -> np.ndarray:
    """How likely a share of full marks is at these odds, if it counts as `weight` answers."""
    if odds.ndim == 1:
        return (odds**credit / (1 + odds)) ** weight
    # Nearly all answers are whole, and right or wrong. Those need no powers, which are slow.
    result = (credit * odds + (1 - credit)) / (1 + odds)
    if len(rest := np.flatnonzero((weight != 1) | (credit * (1 - credit) != 0))):
        result[:, rest] = (odds[:, rest] ** credit[rest] / (1 + odds[:, rest])) ** weight[rest]
    return result


def normalised(weights: np.ndarray) -> np.ndarray:
    """The belief that is proportional to `weights`."""
    return weights * (1 / weights.sum(0))


def interval(belief: np.ndarray, levels: np.ndarray = LEVELS) -> tuple[np.ndarray, np.ndarray]:
    """The levels between which each of some beliefs has its middle 90%."""
    up_to, each, step = belief.cumsum(0), np.arange(belief.shape[1]), levels[1] - levels[0]
    ends = []
    for share in INTERVAL:
        cell = (up_to < share).sum(0)
        ends.append(levels[cell] + step * (0.5 - (up_to[cell, each] - share) / belief[cell, each]))
    return ends[0], ends[1]
