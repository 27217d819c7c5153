"""Running statistics of earlier answers, for a whole log at once or for one student as they go."""

import numpy as np
from scipy.signal import lfilter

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
    first = np.maximum.accumulate(np.where(opens, earlier, 0))
    # Back in the rows' own order, `earlier` and `first` index the totals of all keys laid end to end.
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    earlier, first = earlier[place], first[place]
    depth, source = earlier - first, order[counted]
    powers = np.arange(depth.max(initial=0) + 1)

    result, total = np.empty(inputs.shape), np.zeros(len(source) + 1)
    for column, rate in enumerate(decay):
        values = inputs[column][source]
        total[1:] = (
            values if rate == 0 else values.cumsum() if rate == 1 else lfilter([1], [1, -rate], values)
        )
        # The filter runs on from one key into the next, so take off what is left of the keys before.
        result[column] = total[earlier] - (rate**powers)[depth] * total[first]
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
