"""A source's rows after parsing, while they are being ordered and merged into answers."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


@dataclass
class ParsedRows:
    """One entry for each row. A column that the source lacks is None."""

    student: np.ndarray
    question: np.ndarray | None
    concept_set: np.ndarray
    correct: np.ndarray
    timestamp: np.ndarray | None = None
    elapsed_ms: np.ndarray | None = None
    record: np.ndarray | None = None  # equal for equal record ids, and -1 where a row has none
    bundle: np.ndarray | None = None  # likewise, until `number_bundles` makes it as in Log
    record_id: np.ndarray | None = None  # this and the next are the source's own ids, as text
    bundle_id: np.ndarray | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.student)

    def keep(self, chosen: np.ndarray | slice, but: str = "") -> None:
        """Keep only the `chosen` rows of every column `but` one. One column at a time needs little memory."""
        for column in fields(self):
            if isinstance(values := getattr(self, column.name), np.ndarray) and column.name != but:
                setattr(self, column.name, values[chosen])
        self.extra = {name: values[chosen] for name, values in self.extra.items()}

    def part(self, block: slice) -> "ParsedRows":
        """A view of some adjacent rows."""
        view = ParsedRows(**vars(self))
        view.keep(block)
        return view


def like_previous(*columns: np.ndarray | None) -> np.ndarray:
    """Which rows equal the row before in all of `columns` that are not None. NaN equals NaN."""
    present = [column for column in columns if column is not None]
    same = np.ones(len(present[0]), bool)
    same[:1] = False
    for column in present:
        now, before = column[1:], column[:-1]
        equal = now == before
        same[1:] &= equal | (np.isnan(now) & np.isnan(before)) if column.dtype.kind == "f" else equal
    return same


def run_numbers(continues: np.ndarray) -> np.ndarray:
    """Numbers runs of rows from 0, given which rows continue the run of the row before."""
    numbers = np.logical_not(continues).astype(np.int32)
    numbers[:1] = 0
    return numbers.cumsum(out=numbers)
