"""The company that a question keeps: how easy the questions are that are asked just before and after it."""

import numpy as np

from goodfast.data.answers import Answers
from goodfast.models.tally.easiness import ESTIMATE, QUESTION_PRIOR, SET_PRIOR, WEIGHT, Evidence

REACH = 7  # answers, on either side
# Sums over a question's companions: how much easier than its set each is, and the certainty of that; and how
# much easier than usual its set is, and the certainty of that.
COMPANY_KINDS = 4


class Company:
    """Which of these answers keep each other company.

    Args:
        answers: whole histories, with no unanswered rows.
        evidence: of those answers.
        size: the number of question codes.
    """

    def __init__(self, answers: Answers, evidence: Evidence, size: int) -> None:
        self._evidence, self._size = evidence, size
        self._question, self._set = answers.question.astype(np.intp), answers.concept_set.astype(np.intp)
        student, question = answers.student, answers.question
        rows = np.arange(len(answers))
        self._start = np.maximum(rows - REACH, student.searchsorted(student))
        self._stop = np.minimum(rows + REACH + 1, student.searchsorted(student, "right"))
        # A question is no company for itself, so each row counts how often its own is within reach.
        self._own_count = np.ones(len(answers), np.float32)
        for lag in range(1, REACH + 1):
            again = (student[lag:] == student[:-lag]) & (question[lag:] == question[:-lag])
            self._own_count[lag:] += again
            self._own_count[:-lag] += again

    def totals(self, among: np.ndarray) -> np.ndarray:
        """[COMPANY_KINDS, questions]: what the new rows `among` these add, going by these rows alone."""
        evidence, question = self._evidence, self._question
        estimate, weight = evidence.values[[ESTIMATE, WEIGHT]] * among
        mean = estimate.sum() / (weight.sum() + 1)
        # As in the other tables, a question or set that only one student answered says nothing.
        of_set = _shrunk(self._set, estimate - mean * weight, weight, evidence.of_sets.shared, SET_PRIOR)
        beyond_set = estimate - (mean + of_set[0]) * weight
        of_question = _shrunk(question, beyond_set, weight, evidence.of_questions.shared, QUESTION_PRIOR)
        own = np.concatenate([of_question, of_set])
        so_far = np.pad(own, ((0, 0), (1, 0))).cumsum(1, np.float64)
        around = so_far.take(self._stop, 1) - so_far.take(self._start, 1) - own * self._own_count
        return evidence.by_question(around, among, self._size)


def _shrunk(
    codes: np.ndarray, values: np.ndarray, weight: np.ndarray, counted: np.ndarray, prior: float
) -> np.ndarray:
    """float32 [2, rows]: the weighted mean of each row's code, drawn towards 0, and its certainty."""
    sums = np.stack([np.bincount(codes, each * counted) for each in (values, weight)])
    return (sums / (sums[1] + prior)).astype(np.float32).take(codes, 1)


def company_easiness(totals: np.ndarray) -> np.ndarray:
    """[2, questions]: the mean of each of the two kinds of easiness among a question's companions."""
    return totals[::2] / (np.maximum(totals[1::2], 0) + 2)
