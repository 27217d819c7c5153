"""Cuts histories into overlapping windows, so that adding answers moves no earlier prediction."""

from dataclasses import dataclass

import numpy as np

from goodfast.data.answers import Answers


def window_start(position: np.ndarray, window: int) -> np.ndarray:
    """Where the window that predicts this position begins: a multiple of half a window."""
    half = window // 2
    return np.maximum(position // half - 1, 0) * half


@dataclass(frozen=True)
class Windows:
    """The windows that some rows need, numbering answered rows only. Each scores what is new to it."""

    size: int
    first: np.ndarray  # the first answer
    length: np.ndarray
    fresh: np.ndarray  # the place from which answers are scored
    scored: np.ndarray  # how many are

    # The wanted rows that have no answer, ordered by window.
    query_row: np.ndarray
    query_window: np.ndarray
    query_seen: np.ndarray  # how many of the window's answers come before

    @staticmethod
    def covering(answers: Answers, wanted: np.ndarray, window: int) -> "Windows":
        """Of a student's answered rows, the `wanted` ones must be adjacent."""
        rows = np.flatnonzero(wanted)
        position, answered = answers.position[rows], answers.answered[rows]
        start = window_start(position, window)
        opens = (np.diff(answers.student[rows], prepend=-1) != 0) | (np.diff(start, prepend=-1) != 0)
        heads, seen = np.flatnonzero(opens), position - start
        earlier = np.cumsum(answers.answered, dtype=np.int32)[rows[heads]] - answered[heads]
        length = np.maximum.reduceat(seen + answered, heads)
        scored = np.add.reduceat(answered, heads, dtype=np.int32)
        window_of = np.cumsum(opens, dtype=np.int32) - 1
        queries = rows[~answered], window_of[~answered], seen[~answered]
        return Windows(window, earlier - seen[heads], length, length - scored, scored, *queries)

    def __len__(self) -> int:
        return len(self.first)


def in_pieces(windows: np.ndarray, size: np.ndarray, tokens: int) -> list[np.ndarray]:
    """These windows, by rising `size`, in even groups of about `tokens`. Like lengths waste least."""
    windows = windows[np.argsort(size[windows], kind="stable")]
    ends = np.cumsum(np.maximum(size[windows], 1))
    pieces = -(-ends[-1] // tokens)
    return np.split(windows, np.flatnonzero(np.diff((ends - 1) * pieces // ends[-1])) + 1)
