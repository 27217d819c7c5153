"""What the training students show of each question, with their own ability taken out."""

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.features.rasch import chance_of, fit_effects, log_odds_of

# Precisions of the priors, on the logit scale: a student round the mean, a set of concepts round the
# mean, a question round its set, and a question's discrimination round the usual one.
STUDENT_PRIOR, SET_PRIOR, QUESTION_PRIOR, DISCRIMINATION_PRIOR = 1.0, 2.0, 2.0, 5.0
ROUNDS = 3

# The kinds of evidence, each of which adds up across answers. The first four are weight × easiness and the
# weight, over all attempts and over first attempts. The rest relate the answers to the students' ability.
ESTIMATE, FIRST_ESTIMATE, WEIGHT, FIRST_WEIGHT, RESIDUAL_BY_ABILITY, ABILITY_SQUARED, ABILITY = range(7)
KINDS, SET_KINDS = 7, 4
ESTIMATES, WEIGHTS = slice(ESTIMATE, WEIGHT), slice(WEIGHT, SET_KINDS)


class Evidence:
    """What each answer says of its question and of its set of concepts.

    It is one Newton step from a logistic fit of students and concept sets. A question or set that only one
    of these students answered gets no evidence. That would record the student's marks, and would count
    them twice when the same student is predicted later.

    Args:
        answers: whole histories, with no unanswered rows.
        new: the rows to be added to the tables now. The others were added earlier.

    Attributes:
        values: [KINDS, rows].
    """

    def __init__(self, answers: Answers, new: np.ndarray) -> None:
        self._new = new
        residual, weight, set_easiness, ability = _fit_students_and_sets(answers)
        self.of_questions = _Pairs(answers.student, answers.question, new)
        self.of_sets = _Pairs(answers.student, answers.concept_set, new)
        estimate, first = residual + weight * set_easiness, self.of_questions.first
        by_ability = residual * ability, weight * ability**2, weight * ability
        self.values = np.stack([estimate, estimate * first, weight, weight * first, *by_ability])

    def overall(self) -> np.ndarray:
        """[SET_KINDS]: the sums over the new rows."""
        return self.values[:SET_KINDS].sum(1, np.float64, where=self._new)

    def by_question(self, values: np.ndarray, among: np.ndarray | bool, size: int) -> np.ndarray:
        """[kinds, size]: the sums of [kinds, rows] over each question's new rows `among` these."""
        return self._totals(self.of_questions, values, among, size)

    def by_set(self, values: np.ndarray, among: np.ndarray | bool, size: int) -> np.ndarray:
        """As `by_question`, for each set of concepts."""
        return self._totals(self.of_sets, values, among, size)

    def _totals(self, pairs: "_Pairs", values: np.ndarray, among: np.ndarray | bool, size: int) -> np.ndarray:
        sums = _sums(pairs.codes * (pairs.shared & self._new & among), values, size)
        sums[:, 0] = 0
        return sums

    def own(self, pairs: "_Pairs", kinds: int) -> np.ndarray:
        """[kinds, rows]: what each row's own student has given to the totals of its code."""
        return _sums(pairs.pair, self.values[:kinds] * pairs.shared, 0).astype(np.float32).take(pairs.pair, 1)


class _Pairs:
    """Numbers each pair of a student and a code.

    Attributes:
        first: whether a row is the first of its pair.
        shared: whether another student has the row's code, among the rows that are added together with it.
    """

    def __init__(self, student: np.ndarray, codes: np.ndarray, new: np.ndarray) -> None:
        self.codes, self.pair = codes, pd.factorize(student.astype(np.int64) << 32 | codes)[0]
        self.first = _is_first(self.pair)
        group = 2 * codes + new
        counted = self.first if new.all() else _is_first(pd.factorize(2 * self.pair + new)[0])
        self.shared = (np.bincount(group[counted]).take(group) > 1) & (codes > 0)


def _is_first(numbers: np.ndarray) -> np.ndarray:
    """Where a number appears for the first time, given that numbers are dealt out in order of appearance."""
    return np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0


def _sums(codes: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    codes = codes.astype(np.intp, copy=False)
    return np.array([np.bincount(codes, row, size) for row in values]).reshape(len(values), size or -1)


def _fit_students_and_sets(answers: Answers) -> tuple[np.ndarray, ...]:
    """Each row's residual, weight, set's easiness, and student's ability as their other answers show it."""
    y = answers.correct.astype(np.float32)
    mean = np.float32(log_odds_of((y.sum(dtype=np.float64) + 1) / (len(y) + 2)))
    sets, students = answers.concept_set, answers.student - answers.student[0]
    priors = (sets, SET_PRIOR), (students, STUDENT_PRIOR)
    groups = [(codes, np.full(codes.max() + 1, prior)) for codes, prior in priors]
    effects, log_odds = fit_effects(y, np.full(len(y), mean), groups, ROUNDS)
    set_effect, ability = (effect.astype(np.float32) for effect in effects)
    chance = chance_of(log_odds)
    residual, weight = y - chance, chance * (1 - chance)
    own_pull = residual / (np.bincount(students, weight) + STUDENT_PRIOR).astype(np.float32).take(students)
    return residual, weight, mean + set_effect.take(sets), ability.take(students) - own_pull


class Estimates:
    """What the summed evidence says of each row's question. Each attribute is [rows].

    Args:
        overall: [SET_KINDS] sums over every answer.
        of_set: [SET_KINDS, rows] sums for each row's set of concepts.
        of_question: [KINDS, rows] sums for its question.
        shift: how much easier than its set each question is expected to be, before it has answers.

    Attributes:
        easiness: the log-odds that an average student gets it right. With few answers it is near its set's.
        first_easiness: the same, at a first attempt.
        set_easiness: the easiness of its set of concepts.
        certainty: from 0 to 1, how far the easiness rests on the question's own answers.
        set_certainty: the same for its set.
        audience: the mean ability of the students who are asked it.
        discrimination: how much more than usual its answers depend on ability.
    """

    def __init__(
        self, overall: np.ndarray, of_set: np.ndarray, of_question: np.ndarray, shift: np.ndarray | None
    ) -> None:
        mean = (overall[ESTIMATES] / (overall[WEIGHTS] + 1))[:, None]
        set_precision, precision = of_set[WEIGHTS] + SET_PRIOR, of_question[WEIGHTS] + QUESTION_PRIOR
        of_sets = (of_set[ESTIMATES] + SET_PRIOR * mean) / set_precision
        expected = of_sets if shift is None else of_sets + shift
        self.easiness, self.first_easiness = (of_question[ESTIMATES] + QUESTION_PRIOR * expected) / precision
        self.set_easiness = of_sets[0]
        self.certainty = of_question[WEIGHT] / precision[0]
        self.set_certainty = of_set[WEIGHT] / set_precision[0]
        ability = of_question[ABILITY]
        self.audience = ability / precision[0]
        covariance = of_question[RESIDUAL_BY_ABILITY] - ability * (self.easiness - self.set_easiness)
        variance = np.maximum(of_question[ABILITY_SQUARED] - ability * self.audience, 0)
        self.discrimination = covariance / (variance + DISCRIMINATION_PRIOR)

    @property
    def chance(self) -> np.ndarray:
        """An average student's chance of a right answer."""
        return 1 / (1 + np.exp(-self.easiness))
