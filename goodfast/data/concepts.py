"""The sets of concepts that a log's rows name."""

import numpy as np
import pandas as pd

from goodfast.data.blocks import blocks, occurring
from goodfast.data.fields import MAX_CONCEPTS


class ConceptSets:
    """Numbers each distinct set of concepts. Set 0 is the empty one."""

    def __init__(self) -> None:
        self.sets: list[frozenset[str]] = []
        self._numbers: dict[frozenset[str], int] = {}
        self.number(frozenset())

    def number(self, concepts: frozenset[str]) -> int:
        """The number of this set, which is new if the set is."""
        if concepts not in self._numbers:
            self._numbers[concepts] = len(self.sets)
            self.sets.append(concepts)
        return self._numbers[concepts]

    def too_large(self, sets: np.ndarray) -> np.ndarray:
        """Which of `sets` have more concepts than the limit."""
        large = np.array([len(members) > MAX_CONCEPTS for members in self.sets])
        return large[sets] if large.any() else np.zeros(len(sets), bool)

    def table(self, sets: np.ndarray) -> tuple[pd.Index, np.ndarray]:
        """The concepts in use, and the sets in use as padded rows of indices. Renumbers `sets` in place."""
        used = np.flatnonzero(occurring(sets, len(self.sets))).tolist()
        names = sorted(frozenset().union(*(self.sets[s] for s in used)))
        index = {name: i for i, name in enumerate(names)}
        members = sorted((sorted(index[name] for name in self.sets[s]), s) for s in used)
        table = np.full((len(used), max(1, *(len(row) for row, _ in members))), -1, np.int32)
        renumbered = np.zeros(len(self.sets), np.int32)
        for new, (row, old) in enumerate(members):
            table[new, : len(row)] = row
            renumbered[old] = new
        for block in blocks(len(sets)):
            sets[block] = renumbered[sets[block]]
        return pd.Index(names, dtype=str), table
