"""The one part of an answer's own timing that may reach its prediction: a long break before it."""

import numpy as np

from goodfast.data.answers import Answers

SHORTEST_BREAK_MS = 30 * 60_000


def breaks(answers: Answers, previous: np.ndarray) -> np.ndarray:
    """The break before each row in milliseconds, rounded down to 30 minutes × a power of two, or else 0.

    The gap between two answers contains the second one's response time, which hints at its mark. A long
    break does not: it is over when the question is shown. So the answer's own duration is taken off where
    it is known, and the rounding hides what is left of it.

    Args:
        answers: the rows.
        previous: the timestamp of the last answer that each row may see, or NaN.
    """
    gap = answers.asked_at - previous
    if answers.elapsed_ms is not None and not answers.timestamps_mark_start:
        duration = np.fmax(answers.elapsed_ms, 0)
        # A bundle's later rows have the timestamp of its first, which their own durations are no part of.
        gap -= duration if answers.siblings is None else duration * (answers.siblings == 0)
    doublings = np.frexp(np.fmax(gap, 0) / SHORTEST_BREAK_MS)[1]
    return np.ldexp(SHORTEST_BREAK_MS / 2 * (doublings > 0), doublings)
