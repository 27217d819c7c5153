"""Solves many short linear recurrences that lie end to end, at the speed of NumPy's array operations."""

import numpy as np

BLOCK = 32  # slots
FEWEST_FOR_BLOCKS = 4096  # with fewer slots, the calls for each step of a block cost more than they save


class Recurrence:
    """total[i] = inputs[source[i]] + decay × total[i - 1] if follows[i], and otherwise the input alone.

    A long run of slots is cut into blocks, which all take each step together. What is carried from one block
    to the next is a shorter recurrence of the same kind.
    """

    def __init__(self, source: np.ndarray, follows: np.ndarray) -> None:
        self._blocks = -(-len(source) // BLOCK) if len(source) >= FEWEST_FOR_BLOCKS else 0
        self._source, self._follows = (self._by_step(a) if self._blocks else a for a in (source, follows))

    def _by_step(self, values: np.ndarray) -> np.ndarray:
        """[slots] as [steps of a block, blocks]."""
        return np.pad(values, (0, -len(values) % BLOCK)).reshape(-1, BLOCK).T.copy()

    def place_of(self, slots: np.ndarray) -> np.ndarray:
        """Where these slots' totals are in the result of `solve`."""
        if not self._blocks:
            return slots
        block = slots // BLOCK
        return (slots - block * BLOCK) * self._blocks + block

    def solve(self, inputs: np.ndarray, decay: np.ndarray) -> np.ndarray:
        """The totals [columns, places], for finite `inputs` [columns, sources] and each column's `decay`.

        The work is done in float64. Its rounding depends on where the blocks fall, and so on other students,
        and in float32 that would be large enough to show in a prediction.
        """
        totals = inputs.astype(np.float64, copy=False).take(self._source, 1)
        return self._solve(totals, decay.astype(np.float64)).astype(inputs.dtype, copy=False)

    def _solve(self, totals: np.ndarray, decay: np.ndarray) -> np.ndarray:
        if not self._blocks:
            return _by_doubling(totals, decay, self._follows)
        rates = decay[:, None, None] * self._follows.astype(decay.dtype)
        ends = totals[:, 0].copy()
        for step in range(1, BLOCK):
            ends *= rates[:, step]
            ends += totals[:, step]
        ends = _by_doubling(ends, decay**BLOCK, np.logical_and.reduce(self._follows))
        totals[:, 0, 1:] += rates[:, 0, 1:] * ends[:, :-1]
        for step in range(1, BLOCK):
            totals[:, step] += np.multiply(rates[:, step], totals[:, step - 1], out=ends)
        return totals.reshape(len(totals), BLOCK * self._blocks)


def _by_doubling(values: np.ndarray, decay: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Solve in place. With each pass, a total takes in twice as many of the inputs before it."""
    reach, rate, linked = 1, decay[:, None], follows[1:]  # whether each slot follows the one `reach` before
    while np.count_nonzero(linked):
        values[:, reach:] += values[:, :-reach] * (rate * linked)
        reach, rate, linked = 2 * reach, rate * rate, linked[reach:] & linked[:-reach]
    return values
