"""Item analysis: how hard each question is, and whether the stronger students get it right more often."""

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr

from goodfast.data.log import Log
from goodfast.features.rasch import QUESTION_PRIOR, STUDENT_PRIOR, chance_of, fit_effects

# A question is suspect if chance alone rarely gives so negative a discrimination. The more questions are
# tested the rarer it must be: the level is FALSE_ALARMS divided by their number, within these limits.
FALSE_ALARMS, SIGNIFICANCE_RANGE = 5, (0.003, 0.025)
# With thousands of students a tiny discrimination is significant, so a suspect's must also be this low.
HIGHEST_SUSPECT = -0.1
FEWEST_STUDENTS = 5  # for a discrimination


def question_analysis(log: Log) -> pd.DataFrame:
    """`KnowledgeTracer.question_analysis`, for a log that has been read."""
    size, answered = len(log.questions), log.answered
    student, question, score = _mean_scores(log, answered)
    base = np.full(len(score), logit((score.sum() + 1) / (len(score) + 2)), np.float32)
    # The prior on a question is weak, so that the figure stays close to what these students did.
    groups = [
        (question, np.full(size, QUESTION_PRIOR / 4)),
        (student, np.full(len(log.students), STUDENT_PRIOR)),
    ]
    (easiness, ability), log_odds = fit_effects(score, base, groups, rounds=6)

    # Each student's ability without this question: one Newton step takes its score back out of the fit.
    chance = chance_of(log_odds)
    variance = chance * (1 - chance)
    precision = np.bincount(student, variance)[student] + STUDENT_PRIOR - variance
    rest = ability[student] - (score - chance) / precision

    students = np.bincount(question, None, size)
    discrimination = np.where(students >= FEWEST_STUDENTS, _correlation(question, rest, score, size), np.nan)
    by_chance = ndtr(discrimination * np.sqrt((students - 1).clip(0)))
    level = np.clip(FALSE_ALARMS / max(np.isfinite(discrimination).sum(), 1), *SIGNIFICANCE_RANGE)
    answers = np.bincount(log.question[answered], None, size)
    table = {
        "question_id": log.questions,
        "answers": answers,
        "correct_rate": np.bincount(log.question[log.correct == 1], None, size) / answers.clip(1),
        "difficulty": -(base[:1].sum() + easiness),
        "discrimination": discrimination,
        "suspect": (by_chance < level) & (discrimination <= HIGHEST_SUSPECT),
    }
    return pd.DataFrame(table)[answers > 0].reset_index(drop=True)


def _mean_scores(log: Log, answered: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each student's mean score on each question that they answered, so that retries count as one answer."""
    size = len(log.questions)
    pair, pairs = pd.factorize(log.student[answered].astype(np.int64) * size + log.question[answered])
    return pairs // size, pairs % size, np.bincount(pair, log.correct[answered]) / np.bincount(pair)


def _correlation(group: np.ndarray, x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Pearson's correlation within each group; NaN where either side does not vary."""
    count = np.bincount(group, None, size).clip(1)
    x, y = (values - (np.bincount(group, values, size) / count)[group] for values in (x, y))
    xy, xx, yy = (np.bincount(group, a * b, size) for a, b in ((x, y), (x, x), (y, y)))
    varies = (xx > 1e-6 * count) & (yy > 1e-9)
    return np.divide(xy, np.sqrt(xx * yy), out=np.full(size, np.nan), where=varies).clip(-1, 1)
