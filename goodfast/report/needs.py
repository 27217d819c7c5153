"""Finds the students whose difficulty is their own, and not one that the class shares."""

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.features.rasch import QUESTION_PRIOR, STUDENT_PRIOR, chance_of, fit_effects, log_odds_of
from goodfast.teaching.tracks import credit_of

# A student is behind if, on the same questions, they earn this much less than the class's middle student, and
# under the second share of the marks, over enough answers.
BEHIND_BY, BEHIND_UNDER, FEWEST_ANSWERS = 0.17, 0.65, 5
# A concept is a gap if they earn this much less on it than their other work suggests, by this many standard
# errors.
GAP, GAP_ERRORS = 0.25, 2.25


def own_needs(answers: Answers, students: pd.Index) -> tuple[pd.Index, pd.MultiIndex]:
    """The students who are behind, and the gaps, as pairs of a student and a concept."""
    credit, student = credit_of(answers.correct, answers.credit), answers.student
    base = np.full(len(credit), log_odds_of((credit.sum() + 1) / (len(credit) + 2)))
    groups = [
        (answers.question, np.full(len(answers.vocabulary.questions), QUESTION_PRIOR / 2)),
        (student, np.full(len(students), STUDENT_PRIOR)),
    ]
    (_, ability), log_odds = fit_effects(credit, base, groups, rounds=4)

    count = np.bincount(student, None, len(students))
    middle = chance_of(log_odds - ability[student] + np.median(ability[count > 0]))
    earned, usual = (np.bincount(student, marks, len(students)) / count.clip(1) for marks in (credit, middle))
    behind = (count >= FEWEST_ANSWERS) & (earned <= usual - BEHIND_BY) & (earned < BEHIND_UNDER)

    row, concept = answers.concept_pairs
    concepts = pd.Index(["", *answers.vocabulary.concepts.names], dtype=str)
    pair, pairs = pd.factorize(student[row].astype(np.int64) * len(concepts) + concept)
    chance = chance_of(log_odds[row])
    short, variance = np.bincount(pair, chance - credit[row]), np.bincount(pair, chance * (1 - chance))
    gaps = pairs[(short >= GAP * np.bincount(pair)) & (short >= GAP_ERRORS * np.sqrt(variance))]
    whose, which = np.divmod(gaps, len(concepts))
    return students[behind], pd.MultiIndex.from_arrays([students[whose], concepts[which]])
