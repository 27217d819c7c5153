"""A teacher's view of a class: a heat map of mastery, who needs help, and where the evidence is thin."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.report.needs import own_needs
from goodfast.report.plan import class_problems
from goodfast.teaching.tracks import credit_of

# A larger class is shown in tenths, and only the most practised concepts get a column.
MOST_ROWS, BANDS, MOST_CONCEPTS = 60, 10, 48
MOST_LISTED, CONCEPTS_NAMED = 20, 3
# The evidence on a mastery is thin if its interval is wider than this, or it rests on fewer answers.
WIDEST_INTERVAL, FEWEST_ANSWERS = 0.45, 3


@dataclass(frozen=True, eq=False)
class ClassOverview:
    """Where each student stands."""

    # Mastery, with a column for each concept, the class's weakest first. NaN means not attempted.
    heat_map: pd.DataFrame
    thin: pd.DataFrame  # for each of its cells, whether the evidence is thin, for most of those in it
    students: int
    # For each such concept: the class's `mean`, and how many are `struggling`, have `not_attempted` it, or
    # have `thin` evidence on it.
    concepts: pd.DataFrame
    concepts_practised: int
    # For the students most in need: answers, correct_rate, whether they are `behind` the class, their `gaps`
    # and their `weakest` concepts that are not the class's problem, both as pairs of a name and a mastery.
    struggling: pd.DataFrame
    students_struggling: int
    usual_margin: float  # half the median width of a mastery's interval
    few_answers: pd.Series  # by student, for those who gave under half as many as the middle one

    @property
    def banded(self) -> bool:
        """Whether the heat map's rows are tenths of the class, rather than students."""
        return self.students > MOST_ROWS

    @property
    def thin_concepts(self) -> list[str]:
        """The concepts on which most of the class has thin evidence, or none."""
        unsure = self.concepts["thin"] + self.concepts["not_attempted"]
        return self.concepts.index[2 * unsure > self.students].tolist()


def class_overview(
    answers: Answers, scored: np.ndarray, names: pd.Index, mastery: pd.DataFrame
) -> ClassOverview:
    """Summarise `mastery`, which is the `class_mastery` of `answers`. `names` are the students' ids.

    Only the `scored` answers decide who needs help.
    """
    width = mastery["high"] - mastery["low"]
    thin = (width > WIDEST_INTERVAL) | (mastery["answers"] < FEWEST_ANSWERS)
    mastery = mastery.assign(struggling=mastery["status"] == "struggling", thin=thin)
    count = np.bincount(answers.student, None, len(names))
    rate = np.bincount(answers.student, credit_of(answers.correct, answers.credit), len(names)) / count.clip(
        1
    )
    students = pd.DataFrame({"answers": count, "correct_rate": rate}, names)[count > 0]

    every_concept = mastery.groupby("concept_id").agg(
        mean=("mastery", "mean"),
        attempted=("mastery", "size"),
        **{name: (name, "sum") for name in ("struggling", "thin", "answers")},
    )
    concepts = every_concept.nlargest(MOST_CONCEPTS, "answers").sort_values("mean", kind="stable")
    concepts["not_attempted"] = len(students) - concepts["attempted"]
    means = mastery.groupby("user_id")["mastery"].mean().reindex(students.index)
    cells = _heat_map(mastery, means.sort_values(kind="stable").index, concepts.index)

    behind, gaps = own_needs(answers[scored], names)
    unshared = mastery[mastery["struggling"] & ~mastery["concept_id"].isin(class_problems(mastery))]
    own = unshared[pd.MultiIndex.from_frame(unshared[["user_id", "concept_id"]]).isin(gaps)]
    students["behind"] = students.index.isin(behind)
    in_need = students[students["behind"] | students.index.isin(own["user_id"])]
    listed = in_need.sort_values("correct_rate", kind="stable").head(MOST_LISTED)
    listed = listed.assign(gaps=_weakest(own, listed.index), weakest=_weakest(unshared, listed.index))
    few = students["answers"][2 * students["answers"] < students["answers"].median()].sort_values(
        kind="stable"
    )
    return ClassOverview(
        *cells, len(students), concepts, len(every_concept), listed, len(in_need), width.median() / 2, few
    )


def _heat_map(
    mastery: pd.DataFrame, students: pd.Index, concepts: pd.Index
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each student, or for each tenth of a large class, whose cells average those who attempted."""
    shown = mastery[mastery["concept_id"].isin(concepts)]
    row, labels = students.get_indexer(pd.Index(shown["user_id"])), students
    if len(students) > MOST_ROWS:
        row = row * BANDS // len(students)
        between = [f"{band}–{band + 10}%" for band in range(10, 90, 10)]
        labels = pd.Index(["Weakest 10%", *between, "Strongest 10%"])
    means = shown[["mastery", "thin"]].groupby([row, shown["concept_id"]]).mean()
    cells, thin = (
        means[column].unstack().reindex(index=range(len(labels)), columns=concepts).set_axis(labels)
        for column in means
    )
    return cells, thin > 0.5


def _weakest(mastery: pd.DataFrame, students: pd.Index) -> pd.Series:
    """Each student's weakest concepts among these rows of a mastery table."""
    weak = mastery[mastery["user_id"].isin(students)].sort_values("mastery", kind="stable")
    named: dict[str, list[tuple[str, float]]] = {student: [] for student in students}
    for student, concept, value in weak.groupby("user_id").head(CONCEPTS_NAMED).iloc[:, :3].to_numpy():
        named[student].append((concept, value))
    return pd.Series(named, dtype=object)
