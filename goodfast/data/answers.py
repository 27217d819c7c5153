"""A log in a model's codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.cores import in_parallel
from goodfast.data.blocks import student_blocks
from goodfast.data.log import UNANSWERED, Log
from goodfast.data.vocabulary import LogCodes, Vocabulary

PIECE_ROWS = 16_000  # features are computed in pieces of about this size, which stay in the cache

# Named arrays and numbers that sum up one student's answers so far.
Statistics = dict[str, Any]


class Past:
    """What live students' earlier answers left behind, so that features can go on without those answers.

    A feature reads student s's statistics from `before[s]`, and puts the updated ones in `after[s]`. It
    never changes an array in place, since the earlier state may still be in use.
    """

    def __init__(self, counts: Sequence[int], statistics: Sequence[Statistics]) -> None:
        self.counts = np.array(counts, np.int32)
        self.before, self.after = statistics, [dict(each) for each in statistics]


@dataclass(frozen=True, eq=False)
class Answers:
    """Rows grouped by student, in order. Ids that the model lacks have codes past its own.

    Every array field is a column. A column that needs no encoding is copied from the `Log` or the live
    `Event` of the same name, and reaches the model if `Steps` has a field of that name.
    """

    vocabulary: Vocabulary  # the model's, grown to hold every id here
    student: np.ndarray
    question: np.ndarray
    concept_set: np.ndarray
    correct: np.ndarray  # 0, 1 or UNANSWERED
    timestamp: np.ndarray | None  # milliseconds, NaN where absent
    elapsed_ms: np.ndarray | None
    timestamps_mark_start: bool
    bundle: np.ndarray | None = None  # equal on a student's adjacent rows that were given together
    extra: np.ndarray | None = None  # [rows, extra features], as `Extras.of_rows` gives them
    past: Past | None = None  # only for live students, who are then numbered from 0
    credit: np.ndarray | None = None  # float32 share of full marks, NaN where absent

    @staticmethod
    def of(log: Log, vocabulary: Vocabulary, timestamps_mark_start: bool) -> "Answers":
        """A whole log in the codes of `vocabulary`."""
        return Answers.of_rows(log, slice(None), vocabulary.codes_for(log), timestamps_mark_start)

    @staticmethod
    def of_rows(
        log: Log, rows: slice | np.ndarray, codes: LogCodes, timestamps_mark_start: bool
    ) -> "Answers":
        """Some rows of a log, given the codes that `Vocabulary.codes_for` made for it."""
        columns: dict[str, Any] = {
            name: column[rows] if isinstance(column := getattr(log, name), np.ndarray) else None
            for name in COLUMNS
        }
        columns["extra"] = codes.vocabulary.extras.of_rows(log, rows)
        columns["question"], columns["concept_set"] = codes.encode(
            columns["question"], columns["concept_set"]
        )
        return Answers(codes.vocabulary, timestamps_mark_start=timestamps_mark_start, **columns)

    def __len__(self) -> int:
        return len(self.student)

    def __getitem__(self, rows: slice | np.ndarray) -> "Answers":
        columns: dict[str, Any] = {n: c[rows] for n in COLUMNS if (c := getattr(self, n)) is not None}
        return replace(self, **columns)

    @cached_property
    def answered(self) -> np.ndarray:
        """Whether each row has an answer. The other rows are only predicted, and no row sees them."""
        return self.correct != UNANSWERED

    @cached_property
    def concepts(self) -> np.ndarray:
        """[rows, most concepts of any of these rows]: each row's concepts, then 0."""
        width = self.vocabulary.set_sizes.take(self.concept_set).max(initial=1)
        return self.vocabulary.members[:, :width][self.concept_set]

    @cached_property
    def concept_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the concept of each pair of a row and one of its concepts, ordered by row."""
        # This does without `concepts`, in which one row with many concepts pads all the others.
        members, sizes = self.vocabulary.members, self.vocabulary.set_sizes.take(self.concept_set)
        slots = ranges(self.concept_set * np.int64(members.shape[1]), sizes)
        return np.arange(len(self)).repeat(sizes), members.take(slots)

    @cached_property
    def answer_index(self) -> np.ndarray:
        """For each row, how many answered rows come before it here, counting every student's."""
        return self.answered.cumsum(dtype=np.int32) - self.answered

    @cached_property
    def position(self) -> np.ndarray:
        """How many answers the student gave before each row."""
        here = self.answer_index - self.answer_index.take(self._first_of_student)
        return here if self.past is None else here + self.past.counts.take(self.student)

    @cached_property
    def first_of_bundle(self) -> np.ndarray | None:
        """For each row, the first of the rows that were given together with it. None if all stand alone."""
        if self.bundle is None:
            return None
        opens = opens_run(self.student) | opens_run(self.bundle)
        return None if opens.all() else first_of_run(opens)

    @cached_property
    def siblings(self) -> np.ndarray | None:
        """How many answers of its own bundle come before each row, which must not see them."""
        if self.first_of_bundle is None:
            return None
        return self.answer_index - self.answer_index.take(self.first_of_bundle)

    @cached_property
    def seen(self) -> np.ndarray:
        """How many answers each row may see: those that its student gave before its bundle."""
        return self.position if self.siblings is None else self.position - self.siblings

    @cached_property
    def asked_at(self) -> np.ndarray:
        """Each row's timestamp, or NaN. A bundle has its first row's, since a later one times the others."""
        if self.timestamp is None:
            return np.full(len(self), np.nan)
        return self.timestamp if self.first_of_bundle is None else self.timestamp.take(self.first_of_bundle)

    @cached_property
    def last_seen(self) -> np.ndarray:
        """For each row, the last answered row that it may see, or -1 if none is among these rows."""
        rows = np.full(len(self) + 1, -1)
        np.copyto(rows[1:], np.arange(len(self)), where=self.answered)
        last = np.maximum.accumulate(rows[:-1])
        last = last if self.first_of_bundle is None else last.take(self.first_of_bundle)
        last[last < self._first_of_student] = -1
        return last

    @cached_property
    def last_answers(self) -> dict[int, int]:
        """The last answered row of each student who has one here."""
        rows = self.answered.nonzero()[0]
        return dict(zip(self.student.take(rows).tolist(), rows.tolist(), strict=True))

    @cached_property
    def _first_of_student(self) -> np.ndarray:
        return first_of_run(opens_run(self.student))

    def gather(self, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        """The results of `compute` for runs of whole students, end to end. Runs are computed in threads."""
        parts = list(in_parallel(compute, student_blocks(self.student, PIECE_ROWS)))
        shape = sum(map(len, parts)), *parts[0].shape[1:]
        return np.concatenate(parts, out=np.empty(shape, parts[0].dtype))


COLUMNS = tuple(f.name for f in fields(Answers) if f.type in (np.ndarray, np.ndarray | None))


def opens_run(values: np.ndarray) -> np.ndarray:
    """True at the first value, and wherever a value differs from the one before."""
    opens = np.empty(len(values), bool)
    opens[:1] = True
    np.not_equal(values[1:], values[:-1], out=opens[1:])
    return opens


def first_of_run(opens: np.ndarray) -> np.ndarray:
    """For each entry, the index of the latest one, up to itself, at which `opens` is true."""
    return np.maximum.accumulate(np.arange(len(opens)) * opens)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges start, start + 1, ..., start + length - 1, end to end."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts - ends + lengths).repeat(lengths)
