"""Concept cells, and the sets of concepts that they name."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from goodfast.data.concepts import ConceptSets
from goodfast.data.fields import MAX_CONCEPTS
from goodfast.io.cells import MEMBER, Column, id_text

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


def read_concepts(column: Column, separator: str | None, sets: ConceptSets) -> tuple[np.ndarray, str]:
    """The number of each row's set, and the separator: the one given, or else the one that fits."""
    codes, texts = column.distinct()
    cells = texts.to_pylist()
    if separator is None:
        separator = _separator_for(cells)
    numbers = np.array([sets.number(frozenset(split_concepts(c, separator))) for c in cells], np.int32)
    of_row = numbers[codes]
    if (large := sets.too_large(of_row)).any():
        column.refuse(large, f"which is more than the limit of {MAX_CONCEPTS} concepts on one answer.")
    return of_row, separator
