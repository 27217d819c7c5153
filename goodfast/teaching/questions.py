"""Item analysis: how hard each question is, and whether the stronger students get it right more often."""

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.rasch import QUESTION_PRIOR, STUDENT_PRIOR, chance_of, fit_effects, log_odds_of
from goodfast.teaching.tracks import credit_of
from goodfast.teaching.wrong_keys import log_bayes_factor

# A question is suspect if a wrong key makes its marks so many times likelier. The more questions are tested
# the higher that must be: their number divided by FALSE_ALARMS, within these limits.
FALSE_ALARMS, FACTOR_RANGE = 8, (15, 300)
FEWEST_STUDENTS = 5  # for a discrimination, or a suspicion
NOBODY_OF = 15  # a question on which this many students all earned nothing is suspect in any case
SKILL_PRIOR = 3.0  # the precision of a student's skill on a concept, round their ability
LEAST_SPREAD = 0.6  # of questions' easiness round their concept's


def question_analysis(log: Log, vocabulary: Vocabulary | None = None) -> pd.DataFrame:
    """`KnowledgeTracer.question_analysis`. A model's `vocabulary` supplies concepts that the log lacks."""
    size, answered = len(log.questions), log.answered
    student, question, score = _mean_scores(log)
    base = np.full(len(score), log_odds_of((score.sum() + 1) / (len(score) + 2)), np.float32)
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
    enough = students >= FEWEST_STUDENTS
    discrimination = np.where(enough, _correlation(question, rest, score, size), np.nan)

    # A student's other answers on the question's concepts say more of it than the rest do.
    topic, easiness = _topics(log, vocabulary), base[:1].sum() + easiness
    track = pd.factorize(student * (topic.max(initial=0) + 1) + topic[question])[0]
    others = [np.bincount(track, values)[track] - values for values in (score - chance, variance)]
    skill = rest + others[0] / (others[1] + SKILL_PRIOR)
    factor = log_bayes_factor(question, skill, score, *_expected_easiness(easiness, topic, enough))
    needed = np.log(np.clip(enough.sum() / FALSE_ALARMS, *FACTOR_RANGE))
    nobody = (students >= NOBODY_OF) & (np.bincount(question, score, size) == 0)

    answers = np.bincount(log.question[answered], None, size)
    marks = np.bincount(log.question[answered], credit_of(log.correct, log.credit)[answered], size)
    table = {
        "question_id": log.questions,
        "answers": answers,
        "correct_rate": marks / answers.clip(1),
        "difficulty": -easiness,
        "discrimination": discrimination,
        "suspect": nobody | (enough & (factor > needed)),
    }
    return pd.DataFrame(table)[answers > 0].reset_index(drop=True)


def _mean_scores(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each student's mean credit on each question that they answered, so that retries count as one answer."""
    size, scored = len(log.questions), log.scored
    pair, pairs = pd.factorize(log.student[scored].astype(np.int64) * size + log.question[scored])
    credit = credit_of(log.correct, log.credit)[scored]
    return pairs // size, pairs % size, np.bincount(pair, credit) / np.bincount(pair)


def _topics(log: Log, vocabulary: Vocabulary | None) -> np.ndarray:
    """For each of the log's questions, a code for its set of concepts."""
    topic = np.zeros(len(log.questions), np.int64)
    topic[log.question] = log.concept_set
    if vocabulary is None or not vocabulary.has_concepts:
        return topic
    return vocabulary.codes_for(log).encode(np.arange(len(topic)), topic)[1].astype(np.int64)


def _expected_easiness(
    easiness: np.ndarray, topic: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each question's easiness as its topic's other questions suggest it, and the usual error of that."""
    if not known.any():
        return easiness, LEAST_SPREAD
    overall = np.median(easiness[known])
    total, count = (np.bincount(topic, values)[topic] - values for values in (easiness * known, known))
    expected = (total + overall) / (count + 1)
    # The median distance of a normal variable from its mean is about two thirds of its standard deviation.
    return expected, max(1.5 * float(np.median(np.abs(easiness - expected)[known])), LEAST_SPREAD)


def _correlation(group: np.ndarray, x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Pearson's correlation within each group; NaN where either side does not vary."""
    count = np.bincount(group, None, size).clip(1)
    x, y = (values - (np.bincount(group, values, size) / count)[group] for values in (x, y))
    xy, xx, yy = (np.bincount(group, a * b, size) for a, b in ((x, y), (x, x), (y, y)))
    varies = (xx > 1e-6 * count) & (yy > 1e-9)
    return np.divide(xy, np.sqrt(xx * yy), out=np.full(size, np.nan), where=varies).clip(-1, 1)
