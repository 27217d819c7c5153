"""A Rasch model: a right answer's log-odds are a sum of effects, such as the student's and the question's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# The precisions of the normal priors on the effects, in log-odds.
STUDENT_PRIOR, CONCEPT_PRIOR, QUESTION_PRIOR = 1.0, 2.0, 2.0
LARGEST_STEP = 1.5
# In `observed_prior`, the prior counts as this many effects that are known exactly.
PRIOR_EFFECTS, VARIANCE_RANGE = 10, (0.25, 2.5)


def chance_of(log_odds: Any) -> Any:
    """The logistic function. On float32 it is several times as fast as SciPy's."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def log_odds_of(chance: Any) -> Any:
    """The inverse of `chance_of`."""
    return np.log(chance / (1 - chance))


def fit_effects(
    score: np.ndarray, base: np.ndarray, groups: Sequence[tuple[np.ndarray, np.ndarray]], rounds: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Fit the effects by Newton steps on one group at a time.

    Args:
        score: Each row's outcome, from 0 to 1.
        base: Each row's log-odds before any effect is added.
        groups: For each kind of effect, each row's code and each code's prior precision.
        rounds: How many steps each group takes.

    Returns:
        Each group's effect for each code, and each row's fitted log-odds.
    """
    score, log_odds = score.astype(np.float32), base.astype(np.float32)
    groups = [(codes.astype(np.intp), precision) for codes, precision in groups]
    effects = [np.zeros(len(precision)) for _, precision in groups]
    for _ in range(rounds):
        for (codes, precision), effect in zip(groups, effects, strict=True):
            chance = chance_of(log_odds)
            gradient = np.bincount(codes, score - chance, len(effect)) - precision * effect
            curvature = np.bincount(codes, chance * (1 - chance), len(effect)) + precision
            step = (gradient / curvature).clip(-LARGEST_STEP, LARGEST_STEP)
            effect += step
            log_odds += step.astype(np.float32)[codes]
    return effects, log_odds


def observed_prior(effect: np.ndarray, information: np.ndarray, prior: float) -> float:
    """The precision that effects really have, given their fit under `prior` and their Fisher information.

    It is the method of moments, with noise taken out and the better known effects counting for more.
    """
    reliability = information / (information + prior)
    signal = (effect**2 - reliability / (information + prior)).sum() + PRIOR_EFFECTS / prior
    return 1 / float(np.clip(signal / ((reliability**2).sum() + PRIOR_EFFECTS), *VARIANCE_RANGE))
