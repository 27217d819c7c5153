"""What the training record reads of a log: each student's questions and times, and never a mark."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from goodfast.data.blocks import student_blocks
from goodfast.data.log import Log
from goodfast.progress import tracked
from goodfast.record.hashing import hash_in_place, hash_questions

ROWS_AT_ONCE = 1 << 18  # bounds the working memory, whatever the size of the log


class Histories:
    """Some students' answered rows.

    Attributes:
        rows: where each answer is in the log.
        students: the students' codes in the log. `first` and `length` have an entry for each.
        owner: for each answer, its student's place in `students`.
        position: for each answer, how many of its student's answers here come before it.
        question: each answer's question, hashed.
        time: each answer's time in whole milliseconds. It is NaN only if its student has no time at all.
    """

    def __init__(self, log: Log, rows: np.ndarray, question_hashes: np.ndarray) -> None:
        self.rows, student = rows, log.student[rows]
        self.first = np.flatnonzero(np.diff(student, prepend=-1))
        self.students, self.length = student[self.first], np.diff(self.first, append=len(rows))
        self.owner = self.each(np.arange(len(self.first)))
        self.position = np.arange(len(rows)) - self.each(self.first)
        self.question = question_hashes[log.question[rows]]
        self.time = np.full(len(rows), np.nan) if log.timestamp is None else np.rint(log.timestamp[rows])
        if 0 < np.isnan(self.time).sum() < len(rows):  # an answer without a time takes its neighbour's
            filled = pd.Series(self.time).groupby(self.owner).ffill()
            self.time = filled.groupby(self.owner).bfill().to_numpy()

    @staticmethod
    def in_pieces(log: Log, keep: np.ndarray) -> Iterator["Histories"]:
        """The log's rows where `keep` is true, a few whole students at a time."""
        question_hashes, blocks = hash_questions(log.questions), student_blocks(log.student, ROWS_AT_ONCE)
        for block in tracked(blocks, "Recording the students", len(blocks)):
            if len(rows := block.start + np.flatnonzero(keep[block])):
                yield Histories(log, rows, question_hashes)

    def each(self, by_student: np.ndarray) -> np.ndarray:
        """A value for each student, repeated for each of their answers."""
        return np.repeat(by_student, self.length)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each student's answers are `chosen`."""
        return np.add.reduceat(chosen, self.first, dtype=np.int64)

    def rank(self, chosen: np.ndarray) -> np.ndarray:
        """For each answer, how many `chosen` answers of its student come before it."""
        before = np.cumsum(chosen) - chosen
        return before - self.each(before[self.first])

    def hash_as_set(self, chosen: np.ndarray) -> np.ndarray:
        """For each student, a hash of the `chosen` answers' questions, whatever their order."""
        return np.add.reduceat(self.question * chosen, self.first, dtype=np.uint32)

    def hash_in_order(self, chosen: np.ndarray | bool = True, after: np.ndarray | int = 0) -> np.ndarray:
        """For each student, a hash of the `chosen` answers' questions and positions.

        Positions count from `after`, so the result adds to the hash of that many earlier answers.
        """
        placed = hash_in_place(self.question, self.position + after)
        return np.add.reduceat(placed * chosen, self.first, dtype=np.uint32)
