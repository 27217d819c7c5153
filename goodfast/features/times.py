"""The three times that a model may read, in seconds, with -1 where one is unknown."""

import numpy as np

from goodfast.data.answers import Answers
from goodfast.features.scan import latest

LAG, INTERVAL, ELAPSED = range(3)
UNKNOWN = -1.0


def times(answers: Answers) -> np.ndarray:
    """float32 [rows, 3], in the order LAG, INTERVAL, ELAPSED.

    INTERVAL is the time since the previous answer, and ELAPSED the time spent on this one. Both are known
    only once the row is answered. LAG is the latest gap that is known before then: the row's own interval
    if timestamps mark the question's display, and otherwise the previous answer's. For answers that were
    given together, the previous answer is the one before their bundle.
    """
    result = np.full((len(answers), 3), np.nan, np.float32)
    if answers.timestamp is not None:
        previous = latest(answers, "timestamp", answers.timestamp)
        result[:, INTERVAL] = interval = answers.timestamp - previous
        result[:, LAG] = (
            answers.asked_at - previous
            if answers.timestamps_mark_start
            else latest(answers, "interval", interval)
        )
    if answers.elapsed_ms is not None:
        result[:, ELAPSED] = answers.elapsed_ms
    # `maximum` keeps a NaN, and `fmax` replaces it.
    return np.fmax(np.maximum(result, 0) / 1000, UNKNOWN)
