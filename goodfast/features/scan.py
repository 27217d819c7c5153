"""Running statistics of earlier answers, for a whole log at once or for one student as they go."""

import numpy as np
from scipy.linalg.blas import dtbsv

from goodfast.data.answers import Carry


def before(
    key: np.ndarray, counted: np.ndarray, inputs: np.ndarray, decay: np.ndarray, carry: Carry | None = None
) -> np.ndarray:
    """For each row, its key's s before it, where each `counted` row does s ← decay · s + input.

    A decay of 1 sums, one of 0 keeps the latest, and any other is a moving average. `key` is
    [rows] of non-negative integers, `inputs` [columns, rows], `decay` [columns]; the result is like `inputs`.
    `carry` holds each key's s from earlier calls, and is brought up to date.
    """
    if carry is not None:
        return _one_by_one(key, counted, inputs, decay, carry)
    order = np.argsort(key, kind="stable")
    opens = np.diff(key[order], prepend=-1) != 0
    counted = counted[order]
    earlier = np.cumsum(counted) - counted
    continues = earlier > np.maximum.accumulate(np.where(opens, earlier, 0))
    # The counted rows are laid end to end, key by key, after one slot that stays 0.
    source, slot = order[counted], np.empty_like(order)
    slot[order] = earlier * continues
    linked = np.append(continues[counted], False)

    result, band = np.empty(inputs.shape), np.ones((2, len(source) + 1), order="F")
    for column, rate in enumerate(decay):
        totals = np.append(0.0, inputs[column][source])
        if rate:
            # The recurrence is a bidiagonal system, whose band is 0 where one key gives way to the next.
            band[1] = -rate * linked
            totals = dtbsv(1, band, totals, lower=1, diag=1, overwrite_x=1)
        result[column] = totals[slot]
    return result


def _one_by_one(
    key: np.ndarray, counted: np.ndarray, inputs: np.ndarray, decay: np.ndarray, carry: Carry
) -> np.ndarray:
    zero, states = np.zeros(len(decay)), []
    for row, (name, counts) in enumerate(zip(key.tolist(), counted.tolist(), strict=True)):
        states.append(carry.get(name, zero))
        if counts:
            carry[name] = decay * states[-1] + inputs[:, row]
    return np.array(states).reshape(-1, len(decay)).T
