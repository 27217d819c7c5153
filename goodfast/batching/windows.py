"""Cuts histories into windows, so that adding answers moves no earlier prediction."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from goodfast.data.answers import Answers, opens_run

Count = TypeVar("Count", int, np.ndarray)


def window_start(seen: Count, window: int) -> Count:
    """Where the window begins from which a row after `seen` answers is predicted. It moves by halves."""
    half = window // 2
    return (seen // half - 1) * half * (seen >= half)


@dataclass(frozen=True)
class Windows:
    """The stretches of history that some wanted rows need. Only answered rows are history, or are numbered.

    A wanted row is either one of its window's answers, which is then scored, or a query.
    """

    size: int
    first: np.ndarray  # each window's first answer
    length: np.ndarray
    fresh: np.ndarray  # the place in the window before which its answers belong to an earlier window
    scored: np.ndarray  # how many of its answers are scored
    is_scored: np.ndarray  # for each answer, whether the window that it belongs to scores it

    # The queries, ordered by window.
    query_row: np.ndarray
    query_window: np.ndarray
    query_seen: np.ndarray  # how many of the window's answers come before the query

    @staticmethod
    def covering(answers: Answers, wanted: np.ndarray, window: int) -> "Windows":
        """The windows that predict the rows where `wanted` is true.

        All the rows of a bundle are predicted from one window. Those that lie past its end are queries.
        """
        rows = np.flatnonzero(wanted)
        seen = answers.seen[rows]
        start, inside = window_start(seen, window), answers.answered[rows]
        if answers.siblings is not None:
            inside &= window_start(answers.position[rows], window) == start
        return Windows._of(answers, rows, inside, start, seen, window, overlap=window // 2)

    @staticmethod
    def for_training(answers: Answers, wanted: np.ndarray, window: int, overlap: bool = True) -> "Windows":
        """The windows that score each `wanted` answer once. They have no queries.

        With `overlap` they are those of prediction. Without it, each answer is also encoded only once.
        """
        rows = np.flatnonzero(wanted & answers.answered)
        position = answers.position[rows]
        start = window_start(position, window) if overlap else position // window * window
        inside = np.ones(len(rows), bool)
        return Windows._of(answers, rows, inside, start, position, window, window // 2 if overlap else 0)

    @staticmethod
    def _of(
        answers: Answers,
        rows: np.ndarray,
        inside: np.ndarray,
        start: np.ndarray,
        seen: np.ndarray,
        window: int,
        overlap: int,
    ) -> "Windows":
        """For each of `rows`, its window starts at `start`, and it is `inside` it or else a query."""
        opens = opens_run(answers.student[rows]) | opens_run(start)
        heads, place = np.flatnonzero(opens), answers.position[rows] - start
        index, seen = answers.answer_index[rows], seen - start
        is_scored = np.zeros(np.count_nonzero(answers.answered), bool)
        is_scored[index[inside]] = True
        queries = np.flatnonzero(~inside)
        return Windows(
            window,
            first=index[heads] - place[heads],
            length=np.maximum.reduceat(np.where(inside, place + 1, seen), heads),
            fresh=np.where(start[heads] > 0, overlap, 0),
            scored=np.add.reduceat(inside, heads, dtype=np.int32),
            is_scored=is_scored,
            query_row=rows[queries],
            query_window=np.searchsorted(heads, queries, "right") - 1,
            query_seen=seen[queries],
        )

    def __len__(self) -> int:
        return len(self.first)


def in_pieces(windows: np.ndarray, size: np.ndarray, tokens: int) -> list[np.ndarray]:
    """These windows in groups of about `tokens` each. They are sorted by `size`, to need little padding."""
    windows = windows[np.argsort(size[windows], kind="stable")]
    ends = np.cumsum(np.maximum(size[windows], 1))
    pieces = -(-ends[-1] // tokens)
    return np.split(windows, np.flatnonzero(np.diff((ends - 1) * pieces // ends[-1])) + 1)
