"""A teacher's view of a class: a heat map of mastery, and the students who are struggling."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.teaching.mastery import STRUGGLING

# A larger class is shown in tenths, and only the most practised concepts get a column.
MOST_ROWS, BANDS, MOST_CONCEPTS = 60, 10, 48
MOST_LISTED, CONCEPTS_NAMED = 20, 4
# On a quiz no concept may have enough answers to be judged. So a student is also listed if they gave at
# least this many answers in all, and most were wrong.
FEWEST_OVERALL = 5


@dataclass(frozen=True, eq=False)
class ClassOverview:
    """What the report opens with."""

    # Mastery, with a column for each concept, the class's weakest first. NaN means not attempted.
    heat_map: pd.DataFrame
    students: int
    # For each such concept: the class's `mean`, and how many are `struggling` or have `not_attempted` it.
    concepts: pd.DataFrame
    concepts_practised: int
    # For the students most in need: answers, correct_rate, their numbers of concepts `attempted` and
    # `struggling`, and the `weakest` as pairs of a name and a mastery.
    struggling: pd.DataFrame
    students_struggling: int

    @property
    def banded(self) -> bool:
        """Whether the heat map's rows are tenths of the class, rather than students."""
        return self.students > MOST_ROWS


def class_overview(log: Log, mastery: pd.DataFrame) -> ClassOverview:
    """Summarise `mastery`, which is `class_mastery` of a log that has no unanswered rows."""
    mastery = mastery.assign(
        struggling=mastery["status"] == "struggling", mastered=mastery["status"] == "mastered"
    )
    answers = np.bincount(log.student, None, len(log.students))
    rate = np.bincount(log.student, log.correct, len(log.students)) / answers.clip(1)
    totals = {
        "mean": ("mastery", "mean"),
        "attempted": ("mastery", "size"),
        "struggling": ("struggling", "sum"),
    }
    students = pd.DataFrame({"answers": answers, "correct_rate": rate}, log.students)[answers > 0]
    students = students.join(mastery.groupby("user_id").agg(**totals, mastered=("mastered", "sum")))
    students = students.fillna({"attempted": 0, "struggling": 0, "mastered": 0})

    every_concept = mastery.groupby("concept_id").agg(**totals, answers=("answers", "sum"))
    concepts = every_concept.nlargest(MOST_CONCEPTS, "answers").sort_values("mean", kind="stable")
    concepts["not_attempted"] = len(students) - concepts["attempted"]
    weakest_first = students.sort_values("mean", kind="stable").index
    heat_map = _heat_map(mastery, weakest_first, concepts.index)

    mostly_wrong = (students["correct_rate"] < 0.5) & (students["answers"] >= FEWEST_OVERALL)
    in_need = students[(students["struggling"] > 0) | mostly_wrong]
    in_need = in_need.assign(balance=in_need["mastered"] - in_need["struggling"])
    listed = in_need.sort_values(["balance", "correct_rate"], kind="stable").head(MOST_LISTED)
    listed = listed.assign(weakest=_weakest_concepts(mastery, listed.index))
    return ClassOverview(heat_map, len(students), concepts, len(every_concept), listed, len(in_need))


def _heat_map(mastery: pd.DataFrame, students: pd.Index, concepts: pd.Index) -> pd.DataFrame:
    """A row for each student, or for each tenth of a large class, whose cells average those who attempted."""
    shown = mastery[mastery["concept_id"].isin(concepts)]
    row, labels = students.get_indexer(pd.Index(shown["user_id"])), students
    if len(students) > MOST_ROWS:
        row = row * BANDS // len(students)
        between = [f"{band}–{band + 10}%" for band in range(10, 90, 10)]
        labels = pd.Index(["Weakest 10%", *between, "Strongest 10%"])
    cells = shown["mastery"].groupby([row, shown["concept_id"]]).mean().unstack()
    return cells.reindex(index=range(len(labels)), columns=concepts).set_axis(labels)


def _weakest_concepts(mastery: pd.DataFrame, students: pd.Index) -> pd.Series:
    """Each student's weakest concepts. Those judged a struggle come before those with too few answers."""
    weak = mastery[mastery["user_id"].isin(students) & (mastery["mastery"] < STRUGGLING)]
    weak = weak.sort_values(["struggling", "mastery"], ascending=[False, True])
    named: dict[str, list[tuple[str, float]]] = {student: [] for student in students}
    for student, concept, value in weak.groupby("user_id").head(CONCEPTS_NAMED).iloc[:, :3].to_numpy():
        named[student].append((concept, value))
    return pd.Series(named, dtype=object)
