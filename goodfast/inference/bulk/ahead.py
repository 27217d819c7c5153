"""Prediction several answers ahead, with the answers in between hidden."""

from dataclasses import replace

import numpy as np

from goodfast.data.log import UNANSWERED, Log


def asked_early(log: Log, wanted: np.ndarray, steps_ahead: int) -> tuple[Log, np.ndarray]:
    """The log with an unanswered copy of each wanted row, placed `steps_ahead - 1` answers before it.

    A row without an answer is predicted but is never history, so a copy sees only what came before the
    hidden answers. The second result says which rows are the copies. They keep the wanted rows' order.
    """
    rows, answers = np.flatnonzero(wanted), np.flatnonzero(log.answered)
    hidden = np.minimum(log.position[rows], min(steps_ahead - 1, len(log)))
    first_hidden = np.append(answers, 0)[answers.searchsorted(rows) - hidden]
    place = np.where(hidden > 0, first_hidden, rows)

    every_row = np.arange(len(log))
    is_copy = np.insert(np.zeros(len(log), bool), place, True)
    result = log.select(np.insert(every_row, place, rows))
    # A copy is asked at the moment of the first hidden answer. Its own time would tell how long they took.
    moment = np.insert(every_row, place, place)
    return replace(
        result,
        correct=np.where(is_copy, np.int8(UNANSWERED), result.correct),
        timestamp=None if log.timestamp is None else log.timestamp[moment],
        bundle=None if log.bundle is None else log.bundle[moment],
    ), is_copy
