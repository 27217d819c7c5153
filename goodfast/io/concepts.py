"""Concept cells, and the sets of concepts that they name."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.blocks import blocks, occurring
from goodfast.io.cells import MEMBER, Column, id_text

MAX_CONCEPTS = 64
# As a separator: split on ";", and on "_" between integers.
NUMBERED = ";_"
_INTEGERS = re.compile(r"-?\d+(\s*_\s*-?\d+)*")


def split_concepts(cell: Any, separator: str | None = None) -> list[str]:
    """The distinct concepts in one cell, in its order. A list is taken as it is."""
    text = cell if isinstance(cell, str) else id_text(cell)
    if MEMBER in text:
        parts = text.split(MEMBER)
    elif text.isalnum() and separator in (None, NUMBERED, ";"):  # the usual cell
        return [text]
    elif separator in (None, NUMBERED):
        parts = [part.strip() for part in text.split(";")]
        if "_" in text and all(_INTEGERS.fullmatch(part) for part in parts if part):
            parts = text.replace("_", ";").split(";")
    else:
        parts = text.split(separator) if separator else [text]
    return list(dict.fromkeys(name for part in parts if (name := part.strip())))


def _separator_for(cells: Iterable[str]) -> str:
    """Concepts that are all integers may be joined by "_", even if only a later log does so."""
    parts = (part for cell in cells for part in split_concepts(cell, ";"))
    return NUMBERED if all(map(_INTEGERS.fullmatch, parts)) else ";"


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

    def read(self, column: Column, separator: str | None) -> tuple[np.ndarray, str]:
        """The number of each row's set, and the separator: the one given, or else the one that fits."""
        codes, texts = column.distinct()
        cells = texts.to_pylist()
        if separator is None:
            separator = _separator_for(cells)
        numbers = np.array([self.number(frozenset(split_concepts(c, separator))) for c in cells], np.int32)
        sets = numbers[codes]
        if (large := self.too_large(sets)).any():
            column.refuse(large, f"which is more than the limit of {MAX_CONCEPTS} concepts on one answer.")
        return sets, separator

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
