"""The canonical table: a log's answers as columns of codes, grouped by student and in order."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.schema import Schema
from goodfast.errors import unknown

UNANSWERED = -1
PER_ANSWER = (
    "student", "question", "concept_set", "correct", "timestamp", "elapsed_ms",
    "bundle", "record_id", "bundle_id", "credit", "repeat",
)  # fmt: skip


def answers_before(student: np.ndarray, answered: np.ndarray) -> np.ndarray:
    """For rows grouped by student, how many answers the student gave before each."""
    before = answered.astype(np.int32)
    before.cumsum(out=before)
    before -= answered
    starts = np.flatnonzero(np.append(len(student) > 0, student[1:] != student[:-1]))
    before -= np.repeat(before[starts], np.diff(starts, append=len(student)))
    return before


@dataclass(frozen=True, repr=False)
class Log:
    """A log as `read_log` gives it. Every method of a tracer takes one in place of a path.

    Ids are text. They are listed once, and each answer holds indices into those lists.
    """

    students: pd.Index  # distinct and sorted, as are the next two
    questions: pd.Index
    concepts: pd.Index
    concept_sets: np.ndarray  # int32 [sets, most members (>= 1)]: ascending indices of `concepts`, then -1

    # One entry for each answer. A student's answers are adjacent and in order; students follow `students`.
    student: np.ndarray  # int32
    question: np.ndarray  # int16 if that holds every code, or else int32
    concept_set: np.ndarray  # likewise: a row of `concept_sets`
    correct: np.ndarray  # int8: 0, 1 or UNANSWERED
    timestamp: np.ndarray | None = None  # float64 milliseconds, NaN where absent
    elapsed_ms: np.ndarray | None = None  # float32, NaN where absent
    # int32 and never falling. Adjacent answers of a student share a value if they were given together.
    bundle: np.ndarray | None = None
    # Further columns by name: float32 with NaN where absent, or categories.
    extra: dict[str, np.ndarray | pd.Categorical] = field(default_factory=dict)
    # The source's own ids as text, "" where absent. They are kept only under `read_log(keep_ids=True)`.
    record_id: np.ndarray | None = None
    bundle_id: np.ndarray | None = None
    credit: np.ndarray | None = None  # float32 share of full marks, NaN where absent
    # bool: the rows that could be a copy of an earlier one, which are history but are not scored.
    repeat: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    schema: Schema = field(default_factory=Schema)
    # By id, where a quiz tool knows students by their addresses and gives names too. No two are alike.
    student_names: dict[str, str] = field(default_factory=dict)

    # For each row of the source, in its order: the answer that it became, or -1 if it was skipped.
    answer_of_row: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    timestamps_mark_start: bool = False  # True only if a timestamp is known to mark the question's display
    has_questions: bool = True  # if not, each distinct concept set stands as one question

    # What reading did, for `inspect`.
    merged: dict[str, int] = field(default_factory=dict)  # reason -> rows
    skipped: dict[str, int] = field(default_factory=dict)  # reason -> rows
    skipped_rows: pd.DataFrame | None = None  # their user_id, question_id and correct, in the source's order
    ordered_by: tuple[str, ...] = ()  # what sorted each student's answers, the first key first
    ignored_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what the reader assumed, as sentences

    def __post_init__(self) -> None:
        if not len(self.repeat):
            object.__setattr__(self, "repeat", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.student)

    def __repr__(self) -> str:
        sizes = {"rows": self, "students": self.students, "questions": self.questions}
        return f"<Log of {', '.join(f'{len(own):,} {noun}' for noun, own in sizes.items())}>"

    @property
    def format(self) -> str:
        """The name of the source's layout."""
        return self.schema.format or "table"

    @cached_property
    def offsets(self) -> np.ndarray:
        """Student s owns the answers offsets[s]:offsets[s + 1]."""
        return np.searchsorted(self.student, np.arange(len(self.students) + 1, dtype=np.int32))

    @property
    def answered(self) -> np.ndarray:
        """Which rows have an answer. The others only ask for a prediction."""
        return self.correct != UNANSWERED

    @property
    def scored(self) -> np.ndarray:
        """Which rows count in a metric, an interval or a decision: the answers that are not repeats."""
        return self.answered & ~self.repeat

    @property
    def position(self) -> np.ndarray:
        """For each row, how many answers its student gave before it."""
        return answers_before(self.student, self.answered)

    def for_training(self) -> "Log":
        """This log without `answer_of_row`, which takes memory and is needed only to write predictions."""
        return replace(self, answer_of_row=np.empty(0, np.int32))

    def student_code(self, student: str) -> int:
        """The index in `students` of this id or name. Raises `ArgumentError` if there is none."""
        id_of = {name.casefold(): own for own, name in self.student_names.items()}
        own = student if student in self.students else id_of.get(str(student).casefold())
        if own is None:
            raise unknown("student", student, [self.student_names.get(own, own) for own in self.students])
        return int(self.students.get_indexer(pd.Index([own], dtype=object))[0])

    def of_student(self, student: str) -> "Log":
        """A log of the answers of the student with this id or name."""
        return self.select(self.student == self.student_code(student))

    def select(self, keep: np.ndarray) -> "Log":
        """A log of some of the answers.

        Args:
            keep: A mask with an entry for each answer, or the positions of the answers to keep.

        Returns:
            A log whose rows are those answers. Its lists of ids are still this log's.
        """
        columns: dict[str, Any] = {n: c[keep] for n in PER_ANSWER if (c := getattr(self, n)) is not None}
        columns["extra"] = {name: values[keep] for name, values in self.extra.items()}
        rows = np.arange(len(columns["student"]), dtype=np.int32)
        return replace(self, **columns, answer_of_row=rows, merged={}, skipped={}, skipped_rows=None)
