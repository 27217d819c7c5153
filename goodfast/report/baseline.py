"""The simple rule that a model must beat: how often other people get this question right."""

import numpy as np

from goodfast.data.log import Log

PRIOR_ANSWERS = 5  # a rate counts as if it also had this many average answers
FOLDS = 10


def shrunk_rate(wins: np.ndarray, answers: np.ndarray, overall: float) -> np.ndarray:
    """The share of right answers, pulled towards `overall` where there are few."""
    return (wins + PRIOR_ANSWERS * overall) / (answers + PRIOR_ANSWERS)


def _rates(log: Log, rows: np.ndarray) -> np.ndarray:
    question, correct = log.question[rows], log.correct[rows]
    wins, answers = (np.bincount(question, w, len(log.questions)) for w in (correct, None))
    return shrunk_rate(wins, answers, (wins.sum() + 1) / (len(correct) + 2))


def question_baseline(log: Log, scored: np.ndarray) -> tuple[np.ndarray, bool]:
    """A probability for each scored answer, and whether it had to be cross-fitted.

    The rates come from the other answers, repeats aside. If those are under half of the log, such a baseline
    would be too easy to beat, so each tenth of the students is predicted from the other nine tenths instead.
    Either way, no answer helps to predict itself.
    """
    if 2 * scored.sum() <= log.scored.sum():
        return _rates(log, ~scored & log.scored)[log.question[scored]], False
    result, fold = np.empty(len(log)), log.student % FOLDS
    for held in (fold == k for k in range(FOLDS)):
        result[held] = _rates(log, ~held & log.scored)[log.question[held]]
    return result[scored], True
