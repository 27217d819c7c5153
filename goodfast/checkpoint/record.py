"""Which answers a model was trained on, kept as a count and hashes for each student."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

import numpy as np
import pandas as pd

from goodfast.data.log import Log

logger = logging.getLogger("goodfast")

# A history that is not whole is known by its two ends. Two students rarely share a run this long.
RUN = 16
OPENING, CLOSING = 3, 4  # what stands in for a run where less is left: first questions, and last answers
STUDENT, COUNT, WHOLE, FIRST_QUESTION, OPENING_HASH, FIRST_RUN, LAST_RUN, CLOSING_HASH = range(8)

_BASE = 0x9E3779B97F4A7C15


def _hash_names(names: pd.Index) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(n.encode(), digest_size=8).digest() for n in names.tolist()), "<u8")


def _scramble(x: np.ndarray) -> np.ndarray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


class _Runs:
    """Hashes of runs of consecutive values. Equal runs get equal hashes, wherever they lie."""

    def __init__(self, values: np.ndarray) -> None:
        self._sums = np.zeros(len(values) + 1, np.uint64)
        np.cumsum(_scramble(values) * np.full(len(values), _BASE, np.uint64).cumprod(), out=self._sums[1:])

    def __call__(self, start: np.ndarray, length: np.ndarray | int) -> np.ndarray:
        shift = np.uint64(pow(_BASE, -1, 2**64)) ** start.astype(np.uint64)
        return ((self._sums[start + length] - self._sums[start]) * shift).view(np.int64)


class _Histories:
    """A log's answered rows, ready to be entered in a ledger or compared with one."""

    def __init__(self, log: Log) -> None:
        self.log = log = log if log.answered.all() else log.select(log.answered)
        self.ids = _hash_names(log.students).view(np.int64)
        self.first, self.length = log.offsets[:-1], np.diff(log.offsets)

    @cached_property
    def _names(self) -> np.ndarray:
        return _hash_names(self.log.questions)

    @cached_property
    def answers(self) -> _Runs:
        return _Runs(self._names[self.log.question] + self.log.correct.astype(np.uint64))

    @cached_property
    def _openings(self) -> _Runs:
        """`OPENING` questions for each student. Those past the student's end are never read."""
        asked = np.pad(self.log.question, (0, OPENING))[self.first[:, None] + np.arange(OPENING)]
        return _Runs(self._names[asked.ravel()])

    def opening(self, who: np.ndarray, length: np.ndarray) -> np.ndarray:
        """Hashes of these students' first questions, up to `OPENING` of them."""
        return self._openings(who * OPENING, length)

    def entries(self) -> np.ndarray:
        first, length, everyone = self.first, self.length, np.arange(len(self.ids))
        questions = (self.opening(everyone, length.clip(max=n)) for n in (1, OPENING))
        run, closing = length.clip(max=RUN), length.clip(max=CLOSING)
        ends = (self.answers(first + length - n, n) for n in (run, closing))
        whole, first_run = self.answers(first, length), self.answers(first, run)
        return np.stack([self.ids, length, whole, *questions, first_run, *ends], 1)

    def find(self, entries: np.ndarray) -> np.ndarray:
        """The student who has each entry's id, or -1."""
        return pd.Index(self.ids).get_indexer(pd.Index(entries[:, STUDENT]))

    def continues(self, who: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Whether each student in `who` begins with the whole history of their entry in `kept`."""
        return self.answers(self.first[who], np.minimum(self.length[who], kept[:, COUNT])) == kept[:, WHOLE]

    def trained(self, who: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """How many first answers of each student in `who` belong to their entry in `kept`."""
        first, length, count = self.first[who], self.length[who], kept[:, COUNT]
        shared, whole = np.minimum(length, count), self.continues(who, kept)
        begins = self.answers(first, shared.clip(max=RUN)) == kept[:, FIRST_RUN]
        # Too little is left to be sure of. Leaving out too much is the safe mistake.
        opens = np.where(
            shared < OPENING,
            self.opening(who, shared.clip(max=1)) == kept[:, FIRST_QUESTION],
            self.opening(who, shared.clip(max=OPENING)) == kept[:, OPENING_HASH],
        )
        result = shared * (begins | (opens & (length < count.clip(max=RUN))))
        result[~whole] = np.maximum(result[~whole], self._end(who[~whole], kept[~whole]))
        return result

    def _end(self, who: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """After how many answers each entry's history ends, if its last answers are here; otherwise 0."""
        entry_of = np.full(len(self.ids), -1)
        entry_of[who] = np.arange(len(who))
        last = np.flatnonzero(entry_of[self.log.student] >= 0)
        entry = entry_of[self.log.student[last]]
        place = last + 1 - self.first[who][entry]
        long = place >= RUN
        length = np.where(long, RUN, place.clip(max=CLOSING))
        start = last + 1 - length
        same = self.answers(start, length) == kept[entry, np.where(long, LAST_RUN, CLOSING_HASH)]
        # A few answers recur by chance in a drill of one question, or at the same place in a fixed test.
        telling = (self.log.question[start] != self.log.question[last]) & (place < kept[entry, COUNT])
        found = same & (long | telling)
        result = np.zeros(len(who), np.int64)
        np.maximum.at(result, entry[found], place[found])
        return result


@dataclass(frozen=True)
class TrainingRecord:
    entries: np.ndarray = field(default_factory=lambda: np.empty((0, CLOSING_HASH + 1), np.int64))

    def plus(self, log: Log) -> "TrainingRecord":
        """With this log's histories, in place of those that they continue. Two schools may use one id."""
        histories = _Histories(log)
        who = histories.find(self.entries)
        continued = who >= 0
        continued[continued] = histories.continues(who[continued], self.entries[continued])
        entries = np.concatenate([self.entries[~continued], histories.entries()])
        return TrainingRecord(entries[entries[:, COUNT] > 0])

    def trained(self, log: Log) -> np.ndarray:
        """For each of the log's students, how many of their first answers were trained on."""
        histories = _Histories(log)
        result = np.zeros(len(log.students), np.int64)
        students = histories.find(self.entries)
        entries, students = self.entries[students >= 0], students[students >= 0]
        known = np.unique(students)
        while len(students):  # once, unless an id has several entries
            who, turn = np.unique(students, return_index=True)
            result[who] = np.maximum(result[who], histories.trained(who, entries[turn]))
            entries, students = np.delete(entries, turn, 0), np.delete(students, turn)
        if unmatched := np.count_nonzero((result[known] == 0) & (histories.length[known] > 0)):
            logger.info(
                f"Students with a training student's id, but neither end of that history: {unmatched:,}. "
                "Their answers count as new."
            )
        return result


def fingerprint(log: Log) -> str:
    """A hash of all that training reads, so that a run resumes only on its own log."""
    digest = blake2b(_Histories(log).entries().tobytes(), digest_size=16)
    for column in (
        _hash_names(log.concepts),
        log.concept_sets[log.concept_set],
        log.timestamp,
        log.elapsed_ms,
    ):
        digest.update(b"" if column is None else np.ascontiguousarray(column).data)
    digest.update(bytes([log.timestamps_mark_start, log.has_questions]))
    return digest.hexdigest()
