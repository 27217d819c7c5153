"""Cuts long columns into blocks, so that working on a large log needs little memory beside the log."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

BLOCK_ROWS = 1 << 20


def blocks(size: int) -> Iterator[slice]:
    """Consecutive slices that cover `size` rows."""
    return (slice(start, min(start + BLOCK_ROWS, size)) for start in range(0, size, BLOCK_ROWS))


def student_blocks(student: np.ndarray, rows: int | None = None) -> list[slice]:
    """Cuts rows that are sorted by `student` into blocks of about `rows`, without dividing any student."""
    cuts = np.unique(np.searchsorted(student, student[:: rows or BLOCK_ROWS]))
    return [slice(a, b) for a, b in pairwise([0, *cuts[1:].tolist(), len(student)])]


def occurring(codes: np.ndarray, count: int) -> np.ndarray:
    """Which of the numbers below `count` occur among `codes`."""
    found = np.zeros(count, bool)
    found[codes] = True
    return found


def count_codes(codes: np.ndarray, count: int, where: np.ndarray | None = None) -> np.ndarray:
    """How often each number below `count` occurs among `codes`, or among those `where` a mask is true."""
    counts = np.zeros(count, np.int64)
    for block in blocks(len(codes)):  # bincount would copy the whole array as int64
        counts += np.bincount(codes[block] if where is None else codes[block][where[block]], minlength=count)
    return counts
