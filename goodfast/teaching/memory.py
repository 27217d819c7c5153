"""How long a student remembers the answer to one question.

A memory has a *stability*: the days after which it is recalled nine times in ten. It fades by a power law,
and grows most when it is recalled after it has faded. Students and subjects differ, so each student's own
reviews choose how far to stretch the stabilities that these rules give.
"""

from typing import Any

import numpy as np

from goodfast.teaching.belief import normalised

FIRST_IF_WRONG, FIRST_IF_RIGHT = 0.5, 3.0  # stabilities
DECAY = 0.3
_SPEED = 0.9 ** (-1 / DECAY) - 1
# A recall adds GROWTH times the chance of having forgotten, as a share. Strong memories grow more slowly, and
# so do those that have often been lost.
GROWTH, SLOWING, LAPSE_COST = 28.0, 0.15, 0.1
KEPT_AFTER_LAPSE = 0.5  # a power of the stability
LONGEST_DAYS = 36_500.0

# A student's true stability is scale × stability ** power. These are the candidates, and their log-prior.
_LOG_SCALE, _POWER = (a.ravel() for a in np.meshgrid(np.linspace(-3, 3, 19), np.linspace(0.4, 1.6, 7)))
NO_REVIEWS = -0.5 * (_LOG_SCALE / 0.8) ** 2 - 0.5 * ((_POWER - 1) / 0.2) ** 2


def recall(days: Any, stability: Any) -> Any:
    """The chance of still remembering."""
    return (1 + _SPEED * days / stability) ** -DECAY


def days_until(retention: float, stability: np.ndarray) -> np.ndarray:
    """When `recall` falls to `retention`."""
    return np.minimum(stability * (np.float64(retention) ** (-1 / DECAY) - 1) / _SPEED, LONGEST_DAYS)


def first_stability(credit: float) -> float:
    """The stability after a first answer."""
    return FIRST_IF_RIGHT**credit * FIRST_IF_WRONG ** (1 - credit)


def stability_after(stability: float, lapses: float, days: float, credit: float) -> float:
    """The stability after a later answer, `days` after the one before."""
    growth = GROWTH * (1 - recall(days, stability)) * stability**-SLOWING / (1 + LAPSE_COST * lapses)
    if_wrong = min(stability, FIRST_IF_WRONG * (1 + stability) ** KEPT_AFTER_LAPSE)
    return (stability * (1 + growth)) ** credit * if_wrong ** (1 - credit)


def after_review(reviews: np.ndarray, stability: float, days: float, credit: float) -> np.ndarray:
    """A student's log-posterior over the candidates, after one more review. It starts as `NO_REVIEWS`."""
    chance = 0.99 * recall(days, np.exp(_LOG_SCALE + _POWER * np.log(stability)))  # anyone can slip
    return reviews + credit * np.log(chance) + (1 - credit) * np.log1p(-chance)


def own_stability(reviews: np.ndarray, stability: np.ndarray) -> np.ndarray:
    """Stabilities, stretched as a student's reviews show that they should be."""
    belief = normalised(np.exp(reviews - reviews.max()))
    return np.exp(belief @ _LOG_SCALE) * stability ** (belief @ _POWER)
