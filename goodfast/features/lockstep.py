"""Lays many sequences out so that they all take each step together, in one NumPy call."""

from itertools import pairwise

import numpy as np

from goodfast.data.answers import first_of_run


class Lockstep:
    """Sequences that lie end to end, reordered step by step, the longest first.

    The sequences that take a step are the first ones of the step before, so their states are a slice.

    Args:
        opens: for each item, whether it is the first of its sequence.

    Attributes:
        items: the item at each place.
        steps: the places of each step.
    """

    def __init__(self, opens: np.ndarray) -> None:
        sequence, step = opens.cumsum() - 1, np.arange(len(opens)) - first_of_run(opens)
        rank = np.argsort(-np.bincount(sequence), kind="stable").argsort()
        edges = np.concatenate([[0], np.bincount(step).cumsum()])
        self.items = np.empty(len(opens), np.intp)
        self.items[edges.take(step) + rank.take(sequence)] = np.arange(len(opens))
        self.steps = [slice(*pair) for pair in pairwise(edges.tolist())]

    def pairs(self) -> list[tuple[slice, slice]]:
        """For each step but the first: the places of the items that come before its own, and its own."""
        return [
            (slice(old.start, old.start + new.stop - new.start), new) for old, new in pairwise(self.steps)
        ]
