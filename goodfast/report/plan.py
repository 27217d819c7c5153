"""What to do next: concepts to teach again, small groups that share a weakness, and questions for each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.features.rasch import chance_of, log_odds_of
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.mastery import STRUGGLING

# A concept is the class's problem if this share of those who attempted it struggle, or their mean mastery is
# that low. Those who struggle must also be a fair part of the whole class.
CLASS_PROBLEM, FAIR_PART = 0.5, 0.2
MOST_LESSONS, MOST_GROUPS, LARGEST_GROUP, FEWEST_IN_GROUP = 4, 4, 6, 2
CONCEPTS_CONSIDERED = 20  # for groups: those with which most students struggle
QUESTIONS_EACH, TARGET = 3, 0.7
# A question that the whole group has already got right counts as this much further from the target.
SOLVED = 0.6


@dataclass(frozen=True)
class Lesson:
    """A concept to teach again, to the class or to a group."""

    concept: str
    students: list[str]  # those who struggle with it, weakest first
    mastery: float  # the mean of the class, or of the group
    questions: list[str]  # for the class to go over, or for the group to try


@dataclass(frozen=True)
class Plan:
    """What the report opens with."""

    whole_class: list[Lesson]
    groups: list[Lesson]  # no student is in two
    most_missed: list[str]  # questions that most of the class got wrong, for when there is no such lesson


def class_problems(mastery: pd.DataFrame) -> pd.Index:
    """The concepts with which much of the class struggles, weakest first."""
    by_concept = mastery.assign(struggling=mastery["status"] == "struggling").groupby("concept_id")
    struggling, students = by_concept["struggling"].sum(), mastery["user_id"].nunique()
    fewest = max(FAIR_PART * students, min(FEWEST_IN_GROUP, students))
    mean = by_concept["mastery"].mean()
    common = (struggling >= CLASS_PROBLEM * by_concept.size()) | (mean < STRUGGLING)
    return mean[common & (struggling >= fewest)].sort_values(kind="stable").index


def make_plan(
    catalogue: Catalogue, log: Log, answers: Answers, mastery: pd.DataFrame, questions: pd.DataFrame
) -> Plan:
    """The plan for a class, from its `class_mastery` and `question_analysis`. It sets no suspect question."""
    problems = class_problems(mastery)
    struggling = mastery[mastery["status"] == "struggling"].sort_values("mastery", kind="stable")
    suspect = catalogue.vocabulary.questions.codes(questions["question_id"][questions["suspect"]].tolist())
    sound = questions[~questions["suspect"] & log.has_questions].sort_values("correct_rate", kind="stable")
    sound = sound[sound["answers"] >= sound["answers"].median() / 2]
    missed = sound["question_id"][sound["correct_rate"] < STRUGGLING]

    whole_class = []
    for concept in problems[:MOST_LESSONS]:
        on_concept = answers.vocabulary.question_names(log)[log.question[_rows_on(answers, concept)]]
        students = struggling["user_id"][struggling["concept_id"] == concept].tolist()
        mean = mastery["mastery"][mastery["concept_id"] == concept].mean()
        whole_class.append(
            Lesson(concept, students, mean, missed[missed.isin(on_concept)][:QUESTIONS_EACH].tolist())
        )

    groups = []
    for concept, members in _grouped(struggling[~struggling["concept_id"].isin(problems)]):
        students, mean = members["user_id"].tolist(), members["mastery"].mean()
        theirs = answers[np.isin(answers.student, log.students.get_indexer(pd.Index(students)))]
        groups.append(Lesson(concept, students, mean, _to_set(catalogue, concept, mean, theirs, suspect)))
    return Plan(whole_class, groups, missed[: 2 * QUESTIONS_EACH].tolist())


def _grouped(struggles: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Each student joins the group for their weakest concept. `struggles` is sorted, weakest first.

    While there are too many groups, or one is too small, the smallest goes, and its students choose again.
    """
    shared = struggles["concept_id"].value_counts().head(CONCEPTS_CONSIDERED)
    concepts = shared.index[shared >= FEWEST_IN_GROUP]
    while True:
        members = struggles[struggles["concept_id"].isin(concepts)].drop_duplicates("user_id")
        sizes = members["concept_id"].value_counts()
        if len(sizes) <= MOST_GROUPS and (sizes >= FEWEST_IN_GROUP).all():
            break
        concepts = concepts.drop(sizes.index[-1])
    return [(str(name), rows.head(LARGEST_GROUP)) for name, rows in members.groupby("concept_id", sort=False)]


def _rows_on(answers: Answers, concept: str) -> np.ndarray:
    vocabulary = answers.vocabulary
    return (vocabulary.members == vocabulary.concepts.code[concept]).any(1)[answers.concept_set]


def _to_set(
    catalogue: Catalogue, concept: str, mastery: float, theirs: Answers, suspect: np.ndarray
) -> list[str]:
    """The catalogue's questions on a concept that suit a group best, given the group's answers."""
    vocabulary, code = catalogue.vocabulary, catalogue.vocabulary.concepts.code.get(concept)
    if code is None or not vocabulary.has_questions:
        return []
    allowed = catalogue.offered & (vocabulary.members == code).any(1)[vocabulary.usual_set]
    allowed[suspect] = False
    candidates = np.flatnonzero(allowed)
    offset = catalogue.expected_easiness[candidates] - catalogue.concept_parameters[code][0]
    solved = np.unique(np.stack([theirs.question, theirs.student])[:, theirs.correct == 1], axis=1)[0]
    share = np.bincount(solved, minlength=len(allowed))[candidates] / len(np.unique(theirs.student))
    cost = np.abs(chance_of(log_odds_of(mastery) + offset) - TARGET) + SOLVED * share
    return catalogue.question_names[candidates[np.argsort(cost, kind="stable")[:QUESTIONS_EACH]]].tolist()
