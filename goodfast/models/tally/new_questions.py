"""What to expect of a question until it has answers: from its concepts, and from numbers that describe it."""

import numpy as np

from goodfast.data.extras import Extras
from goodfast.models.tally.easiness import ESTIMATE, QUESTION_PRIOR, SET_PRIOR, WEIGHT

MEAN, SLOPE = range(2)  # the rows of a fitted prior
FEWEST_QUESTIONS = 10  # with fewer, cross-validation cannot tell whether the numbers help
PENALTIES = np.logspace(0, 7, 15)  # the largest leaves next to nothing of numbers that do not help
QUESTION_VARIANCE = 1.5  # of the easiness among questions with the same concepts, on the logit scale


def trust_in_sets(
    set_weight: np.ndarray, question_weight: np.ndarray, set_of_question: np.ndarray
) -> np.ndarray:
    """For each set of concepts, the share of its evidence that carries over to a new question.

    A thousand answers to one question say little more about the next question than ten do.
    """
    excess = question_weight - question_weight / (1 + QUESTION_VARIANCE * question_weight)
    left = set_weight - np.bincount(set_of_question, excess, len(set_weight))
    return (left / np.maximum(set_weight, 1e-9)).clip(0, 1)


def evidence_by_concept(of_sets: np.ndarray, members: np.ndarray, concepts: int) -> np.ndarray:
    """[kinds, concepts] from [kinds, sets]. Each set's evidence is shared out among its `members`."""
    which, slot = members.nonzero()
    shared = of_sets.take(which, 1) / np.bincount(which).take(which)
    return np.stack([np.bincount(members[which, slot], kind, concepts) for kind in shared])


def fit_prior(
    numbers: np.ndarray, of_question: np.ndarray, of_others: np.ndarray, overall: np.ndarray
) -> np.ndarray:
    """A ridge regression of how much easier each question is than the others with its concepts.

    Args:
        numbers: [questions, columns], NaN where one is not given.
        of_question: [kinds, questions] sums of evidence. Every question has some.
        of_others: [kinds, questions] what the other questions with its concepts say of each.
        overall: [kinds] the sums over every answer.

    Returns:
        [2, columns]: each column's MEAN and SLOPE.
    """
    from sklearn.linear_model import RidgeCV  # it takes a second to import

    if len(numbers) < FEWEST_QUESTIONS:
        return np.zeros((2, numbers.shape[1]))
    mean_easiness = overall[ESTIMATE] / (overall[WEIGHT] + 1)
    expected = (of_others[ESTIMATE] + SET_PRIOR * mean_easiness) / (of_others[WEIGHT] + SET_PRIOR)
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
