"""Weighs, for each question, a wrong answer key against the ordinary ways in which questions differ.

Under a wrong key, those who know the answer are marked wrong, and some of the rest are marked right. So the
question looks too hard for its concept, and favours the weaker students. In a small class neither sign is
clear alone, and a Bayes factor adds them up.
"""

import numpy as np

from goodfast.features.rasch import chance_of

ABILITIES, EASINESS = np.linspace(-3, 3, 13), np.linspace(-6, 6, 37)
# How steeply success on a sound question rises with ability, and how common each slope is.
SLOPES, SLOPE_SHARES = np.array([0, 0.5, 1, 1.7]), np.array([0.03, 0.22, 0.55, 0.2])
# The share of those who do not know the answer who choose the one that a wrong key names.
LURES = np.array([0.02, 0.2, 0.4, 0.65, 0.95])
# More answers than this would only show that no question fits either story exactly.
MOST_STUDENTS = 200
QUESTIONS_AT_ONCE = 5000


def log_bayes_factor(
    question: np.ndarray, ability: np.ndarray, score: np.ndarray, expected: np.ndarray, spread: float
) -> np.ndarray:
    """For each question, the logarithm of how much likelier its marks are under a wrong key than a right one.

    Args:
        question: A code for each pair of a student and a question.
        ability: The student's, without that question.
        score: Their share of full marks on it.
        expected: For each question's code, the easiness that other questions suggest.
        spread: How far questions usually lie from that.
    """
    step, shape = ABILITIES[1] - ABILITIES[0], (len(expected), len(ABILITIES))
    band = ((ability - ABILITIES[0]) / step).round().clip(0, len(ABILITIES) - 1).astype(np.intp)
    right, asked = (
        np.bincount(question * shape[1] + band, values, np.prod(shape)).reshape(shape)
        for values in (score, None)
    )
    marks = np.hstack([right, asked - right]) * (MOST_STUDENTS / asked.sum(1).clip(MOST_STUDENTS))[:, None]

    sound = chance_of(SLOPES[:, None, None] * ABILITIES + EASINESS[:, None])
    miskeyed = LURES[:, None, None] * (1 - chance_of(ABILITIES + EASINESS[:, None]))
    factor = np.empty(len(expected))
    for first in range(0, len(expected), QUESTIONS_AT_ONCE):
        part = slice(first, first + QUESTIONS_AT_ONCE)
        # Student's t with 5 degrees of freedom, because some sound questions are very hard.
        prior = (1 + ((EASINESS - expected[part, None]) / spread) ** 2 / 5) ** -3
        if_miskeyed = _log_evidence(marks[part], miskeyed, np.full(len(LURES), 1 / len(LURES)), prior)
        factor[part] = if_miskeyed - _log_evidence(marks[part], sound, SLOPE_SHARES, prior)
    return factor


def _log_evidence(
    marks: np.ndarray, chances: np.ndarray, shares: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """The marks' log-likelihood under `chances` [kinds, easiness, abilities], averaged over the first two."""
    chances = chances.reshape(-1, len(ABILITIES))
    each = marks @ np.log(np.hstack([chances, 1 - chances])).T
    best = each.max(1)
    relative = np.exp(each - best[:, None]).reshape(len(marks), len(shares), len(EASINESS))
    return best + np.log(((shares @ relative) * prior).sum(1))
