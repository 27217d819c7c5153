"""Predicts a question's easiness from the numbers that describe it, for use until it has answers."""

import numpy as np

from goodfast.data.extras import Extras
from goodfast.features.easiness import ESTIMATE, QUESTION_PRIOR, SET_PRIOR, WEIGHT

MEAN, SLOPE = range(2)  # the rows of a fitted prior
FEWEST_QUESTIONS = 10  # with fewer, cross-validation cannot tell whether the numbers help
PENALTIES = np.logspace(0, 7, 15)  # the largest leaves next to nothing of numbers that do not help


def fit_prior(
    numbers: np.ndarray, of_question: np.ndarray, of_set: np.ndarray, overall: np.ndarray
) -> np.ndarray:
    """A ridge regression of how much easier each question is than the others with its concepts.

    Args:
        numbers: [questions, columns], NaN where one is not given.
        of_question: [kinds, questions] sums of evidence. Every question has some.
        of_set: [kinds, questions] the sums for each question's set of concepts.
        overall: [kinds] the sums over every answer.

    Returns:
        [2, columns]: each column's MEAN and SLOPE.
    """
    from sklearn.linear_model import RidgeCV  # it takes a second to import

    if len(numbers) < FEWEST_QUESTIONS:
        return np.zeros((2, numbers.shape[1]))
    # A new question is compared with a set that it has given nothing to, so these are too.
    others = (of_set - of_question[: len(of_set)]) * (of_set[WEIGHT] >= of_question[WEIGHT])
    mean_easiness = overall[ESTIMATE] / (overall[WEIGHT] + 1)
    expected = (others[ESTIMATE] + SET_PRIOR * mean_easiness) / (others[WEIGHT] + SET_PRIOR)
    gain = of_question[ESTIMATE] / of_question[WEIGHT] - expected
    precision = 1 / (1 / of_question[WEIGHT] + 1 / QUESTION_PRIOR)

    mean = np.nansum(numbers, 0, np.float64) / np.maximum((numbers == numbers).sum(0), 1)
    centred = np.nan_to_num(numbers - mean)
    spread = np.where(np.ptp(centred, 0) > 0, centred.std(0), np.inf)  # a constant column gets no slope
    ridge = RidgeCV(PENALTIES).fit(centred / spread, gain, precision)
    return np.stack([mean, ridge.coef_ / spread])


def prior_shift(prior: np.ndarray, extras: Extras, question: np.ndarray) -> np.ndarray:
    """How much easier than its concepts each row's question should be, on the logit scale."""
    codes, row = np.unique(question, return_inverse=True)
    shift = np.nan_to_num(extras.numbers_of(codes) - prior[MEAN]) @ prior[SLOPE]
    return shift.clip(-4, 4).take(row)  # a value far outside those of training must not decide alone
