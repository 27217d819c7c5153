"""Deals a log's students out into shards, so that only one shard's features need be held at a time."""

import numpy as np

from goodfast.data.answers import Answers, ranges
from goodfast.data.log import Log
from goodfast.data.vocabulary import Vocabulary

# A log of up to this many rows is one shard. Its features are made once, and take hundreds of megabytes.
ONE_SHARD_ROWS = 2**21
# A larger log's features are made again in every epoch anyway, so its shards can be small.
SHARD_ROWS = 2**19


class Shards:
    """Some rows of a log, as shards of whole students. The log is not copied.

    Students are dealt out in turn, so each shard is a fair sample even if ids follow the calendar. A log of
    ordinary size makes one shard.

    Args:
        log: the rows.
        vocabulary: the model's.
        timestamps_mark_start: the model's.
        keep: which rows to use. They must be answered.
        wanted: which of those are to be scored, if not all. The rest are only their history.
    """

    def __init__(
        self,
        log: Log,
        vocabulary: Vocabulary,
        timestamps_mark_start: bool,
        keep: np.ndarray,
        wanted: np.ndarray | None = None,
    ) -> None:
        self._log, self._marks_start = log, timestamps_mark_start
        self._keep, self._wanted = keep, keep if wanted is None else wanted & keep
        self._codes = vocabulary.codes_for(log, keep)
        present = np.flatnonzero(np.diff(log.offsets))
        self._students = present[np.logical_or.reduceat(self._wanted, log.offsets[present])]
        rows = int(np.count_nonzero(keep))
        self._count = min(1 if rows <= ONE_SHARD_ROWS else -(-rows // SHARD_ROWS), len(self._students))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, shard: int) -> tuple[Answers, np.ndarray]:
        """The shard's answers, and which of them are wanted. Some are."""
        if not 0 <= shard < len(self):
            raise IndexError(shard)
        students, offsets = self._students[shard :: len(self)], self._log.offsets
        rows = ranges(offsets[students], offsets[students + 1] - offsets[students])
        rows = rows[self._keep[rows]]
        return Answers.of_rows(self._log, rows, self._codes, self._marks_start), self._wanted[rows]
