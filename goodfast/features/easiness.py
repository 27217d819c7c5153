"""How easy each question is, estimated from training students with their ability taken out."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from goodfast.data.answers import Answers

# Precisions of the priors, on the logit scale: a student round the mean, a set of concepts round the
# mean, and a question round its set.
STUDENT_PRIOR, SET_PRIOR, QUESTION_PRIOR = 1.0, 2.0, 2.0
ROUNDS = 3


def evidence(answers: Answers) -> np.ndarray:
    """[rows, 2]: what each answer says of its question's easiness, as (weight × estimate, weight).

    It is one Newton step from a logistic fit of student and concepts. Evidence adds up across answers.
    """
    y = answers.correct.astype(np.float32)
    mean = np.float32(logit((y.sum(dtype=np.float64) + 1) / (len(y) + 2)))
    groups = ((answers.concept_set, SET_PRIOR), (answers.student, STUDENT_PRIOR))
    effects = [np.zeros(codes.max() + 1, np.float32) for codes, _ in groups]

    def chance() -> np.ndarray:
        return expit(mean + effects[0][answers.concept_set] + effects[1][answers.student])

    for _ in range(ROUNDS):
        for (codes, prior), effect in zip(groups, effects, strict=True):
            p = chance()
            step = (np.bincount(codes, y - p) - prior * effect) / (np.bincount(codes, p * (1 - p)) + prior)
            effect += step.clip(-2, 2)
    p = chance()
    weight = p * (1 - p)
    return np.stack([y - p + weight * (mean + effects[0][answers.concept_set]), weight], 1)


def totals(codes: np.ndarray, given: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(codes, column, size) for column in given.T], 1)


def own_totals(student: np.ndarray, codes: np.ndarray, given: np.ndarray) -> np.ndarray:
    """For each row, the evidence that its own student gave about its code."""
    pair = pd.factorize(student.astype(np.int64) << 32 | codes)[0]
    return totals(pair, given, 0)[pair]


def estimate(overall: np.ndarray, of_set: np.ndarray, of_question: np.ndarray) -> np.ndarray:
    """[3, rows] from summed evidence: the question's easiness, its concepts', and how much is known of it."""
    mean = overall[0] / (overall[1] + 1)
    concepts = (of_set[:, 0] + SET_PRIOR * mean) / (of_set[:, 1] + SET_PRIOR)
    question = (of_question[:, 0] + QUESTION_PRIOR * concepts) / (of_question[:, 1] + QUESTION_PRIOR)
    return np.stack([question, concepts, of_question[:, 1] / (of_question[:, 1] + QUESTION_PRIOR)])
