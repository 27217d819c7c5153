"""The three times that a model may read, in seconds, with -1 where one is unknown."""

import numpy as np

from goodfast.data.answers import Answers, Carry
from goodfast.features.scan import before

LAG, INTERVAL, ELAPSED = range(3)
UNKNOWN = -1.0
_LATEST = np.zeros(2)


def latest(answers: Answers, values: np.ndarray, carry: Carry | None, name: str) -> np.ndarray:
    """For each row, the value at the student's last answer before it, or NaN."""
    known = ~np.isnan(values)
    inputs = np.stack([np.where(known, values, 0), known])
    own = None if carry is None else carry.setdefault(name, {})
    value, was_known = before(answers.student, answers.answered, inputs, _LATEST, own)
    return np.where(was_known > 0, value, np.nan)


def times(answers: Answers, carry: Carry | None = None) -> np.ndarray:
    """[rows, 3], in the order LAG, INTERVAL, ELAPSED.

    INTERVAL (since the previous answer) and ELAPSED are known only once a row is answered. LAG is the
    latest gap that is known before: the interval if timestamps mark display, else the previous one.
    """
    result = np.full((len(answers), 3), np.nan, np.float32)
    if answers.timestamp is not None:
        interval = (answers.timestamp - latest(answers, answers.timestamp, carry, "timestamp")).clip(min=0)
        result[:, INTERVAL] = interval
        result[:, LAG] = (
            interval if answers.timestamps_mark_start else latest(answers, interval, carry, "interval")
        )
    if answers.elapsed_ms is not None:
        result[:, ELAPSED] = answers.elapsed_ms.clip(min=0)
    return np.where(np.isnan(result), np.float32(UNKNOWN), result / 1000)
