"""A source's rows after parsing, while they are being ordered and merged into answers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from goodfast.data.blocks import student_blocks

NO_ID = -1
_ROWS_AT_ONCE = 1 << 16  # few enough to stay in the cache


@dataclass
class ParsedRows:
    """One entry for each row. A column that the source lacks is None, and the rest are as in `Log`."""

    student: np.ndarray
    question: np.ndarray | None
    concept_set: np.ndarray
    correct: np.ndarray
    timestamp: np.ndarray | None = None
    elapsed_ms: np.ndarray | None = None
    credit: np.ndarray | None = None
    order: np.ndarray | None = None  # float64, NaN where absent
    # A record id that is a whole number stands for itself. Any other has a code below NO_ID.
    record: np.ndarray | None = None
    bundle: np.ndarray | None = None  # a code for each bundle id, or NO_ID
    record_id: np.ndarray | None = None  # this and the next are the source's own ids, as text
    bundle_id: np.ndarray | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.student)

    @property
    def answered(self) -> np.ndarray:
        """Which rows have a mark."""
        return self.correct >= 0

    @property
    def times(self) -> np.ndarray:
        """`timestamp`, or NaN throughout."""
        return np.full(len(self), np.nan) if self.timestamp is None else self.timestamp

    def keep(self, chosen: np.ndarray | slice, but: str = "") -> None:
        """Keep only the `chosen` rows of every column `but` one. One column at a time needs little memory."""
        for column in fields(self):
            if isinstance(values := getattr(self, column.name), np.ndarray) and column.name != but:
                setattr(self, column.name, values[chosen])
        self.extra = {name: values[chosen] for name, values in self.extra.items()}

    def rearrange(self, order: np.ndarray) -> None:
        """Put the rows in this order, within the arrays that hold them now."""
        for values in (*vars(self).values(), *self.extra.values()):
            if values is not None and values is not self.extra:
                values[:] = values[order]

    def part(self, chosen: np.ndarray | slice) -> "ParsedRows":
        """Some of the rows. A slice gives a view."""
        view = ParsedRows(**vars(self))
        view.keep(chosen)
        return view

    def in_parts(self) -> Iterator[tuple[slice, "ParsedRows"]]:
        """For rows that are grouped by student: views of a few whole students each, and where they lie."""
        return ((block, self.part(block)) for block in student_blocks(self.student, _ROWS_AT_ONCE))
