"""How a few students' mastery changed."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.log_events import events_of
from goodfast.data.splits import answers_by_student
from goodfast.teaching.catalogue import Catalogue, id_list
from goodfast.teaching.mastery import DAY_MS, as_dates
from goodfast.teaching.tables import mastery_after
from goodfast.teaching.tracks import credit_of

STUDENTS_SHOWN, CONCEPTS_SHOWN, MOMENTS = 3, 12, 12


@dataclass(frozen=True, eq=False)
class StudentMastery:
    """How one student's mastery changed."""

    student: str
    answers: int
    correct_rate: float  # their share of the marks; NaN with no answers
    practised: int  # how many concepts they attempted; `table` holds the most practised
    # A row for each concept, which is NaN until it is attempted. A column is the end of a day in UTC or, for
    # work that has no dates or only one, a number of answers.
    table: pd.DataFrame

    @property
    def dated(self) -> bool:
        """Whether the table's columns are dates."""
        return isinstance(self.table.columns, pd.DatetimeIndex)

    @property
    def moments(self) -> list[str]:
        """The columns' labels."""
        return [f"{at.day} {at:%b}" if self.dated else f"{at:,}" for at in list[Any](self.table.columns)]


def chosen_students(log: Log, names: Any) -> list[int]:
    """The codes of these students. By default: a low, a middling and a high scorer, with long histories."""
    if names is not None:
        return [log.student_code(name) for name in id_list(names, "student")]
    length = answers_by_student(log)
    students = np.flatnonzero(length)
    enough = min(np.median(length[students]), np.sort(length[students])[-STUDENTS_SHOWN:][0])
    students = students[length[students] >= enough]
    rate = np.bincount(log.student, credit_of(log.correct, log.credit))[students] / length[students]
    places = np.linspace(0.1, 0.9, STUDENTS_SHOWN) * (len(students) - 1)
    return students[np.argsort(rate, kind="stable")][np.unique(places.round().astype(int))].tolist()


def student_mastery(catalogue: Catalogue, log: Log, student: int) -> StudentMastery:
    """One student's mastery over time, from a log with no unanswered rows."""
    own = log.select(log.student == student)
    events = events_of(own, catalogue.vocabulary)
    practice = Counter(
        name for each in events for name in catalogue.identify(each.question, each.concepts)[2]
    )
    table = pd.DataFrame()
    if practice:
        counts, labels = _moments(own)
        concepts = [name for name, _ in practice.most_common(CONCEPTS_SHOWN)]
        mastery, attempted = mastery_after(catalogue, events, concepts, counts)
        table = pd.DataFrame(np.where(attempted, mastery, np.nan).T, concepts, labels)
        table = table.iloc[np.argsort(mastery[-1], kind="stable")]
    rate = float(credit_of(own.correct, own.credit).mean()) if len(own) else np.nan
    return StudentMastery(log.students[student], len(own), rate, len(practice), table)


def _moments(own: Log) -> tuple[np.ndarray, pd.Index]:
    """The numbers of answers after which to show mastery, and their labels."""
    day = np.full(len(own), np.nan) if own.timestamp is None else np.fmax.accumulate(own.timestamp // DAY_MS)
    ends = np.flatnonzero(np.append(day[1:] > day[:-1], True))
    dated = len(ends) > 1
    if not dated:
        ends = np.arange(len(own))
    ends = ends[np.unique(np.ceil(np.linspace(0, len(ends), MOMENTS + 1)[1:]).astype(int) - 1)]
    return ends + 1, as_dates(day[ends] * DAY_MS) if dated else pd.Index(ends + 1)
