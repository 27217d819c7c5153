"""A log in a model's codes."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from goodfast.data.log import UNANSWERED, Log, answers_before
from goodfast.data.vocabulary import Vocabulary

# What a computation over one student's rows leaves behind, so that it can go on with later rows.
Carry = dict[Any, Any]
PIECE_ROWS = 20_000
MOST_THREADS = 4  # NumPy lets go of the interpreter's lock for only part of the work


@dataclass(frozen=True, eq=False)
class Answers:
    """Rows grouped by student, in order. Ids that the model lacks have codes past its own."""

    vocabulary: Vocabulary  # the model's, grown to hold every id here
    student: np.ndarray
    question: np.ndarray
    concept_set: np.ndarray
    correct: np.ndarray  # 0, 1 or UNANSWERED
    timestamp: np.ndarray | None  # milliseconds, NaN where absent
    elapsed_ms: np.ndarray | None
    timestamps_mark_start: bool

    @staticmethod
    def of(log: Log, vocabulary: Vocabulary, timestamps_mark_start: bool) -> "Answers":
        grown, question, concept_set = vocabulary.encode(log)
        times = log.timestamp, log.elapsed_ms, timestamps_mark_start
        return Answers(grown, log.student, question, concept_set, log.correct, *times)

    def __len__(self) -> int:
        return len(self.student)

    def __getitem__(self, rows: slice | np.ndarray) -> "Answers":
        names = ("student", "question", "concept_set", "correct", "timestamp", "elapsed_ms")
        columns: dict[str, Any] = {n: c[rows] for n in names if (c := getattr(self, n)) is not None}
        return replace(self, **columns)

    @cached_property
    def answered(self) -> np.ndarray:
        return self.correct != UNANSWERED

    @property
    def concepts(self) -> np.ndarray:
        """[rows, most members]: each row's concepts, then 0."""
        return self.vocabulary.members[self.concept_set]

    @cached_property
    def position(self) -> np.ndarray:
        """How many answers the student gave before each row."""
        return answers_before(self.student, self.answered)

    def gather(self, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
        """`compute` over every row, in runs of whole students that are small enough for the cache."""
        cuts = np.unique(np.searchsorted(self.student, self.student[::PIECE_ROWS]))
        runs = [slice(a, b) for a, b in pairwise([0, *cuts[1:].tolist(), len(self)])]
        head = compute(runs[0])
        result = np.empty((len(self), *head.shape[1:]), head.dtype)
        result[runs[0]] = head

        def fill(rows: slice) -> None:
            result[rows] = compute(rows)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as threads:
            list(threads.map(fill, runs[1:]))
        return result
