"""Hashes of ids, of the questions that students were asked, and of a whole log."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.progress import tracked

ROWS_AT_ONCE = 1 << 18  # bounds the working memory, whatever the size of the log
_NUMBER = r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_PLAIN_NUMBER = r"0|[1-9][0-9]*"
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def plainly_spelled(names: pd.Index) -> np.ndarray:
    """The names, with one spelling for each number: 007, 7.0 and 7e0 all become 7."""
    spelled = names.to_numpy(object, copy=True)
    if len(names):
        for i in np.flatnonzero(names.str.fullmatch(_NUMBER) & ~names.str.fullmatch(_PLAIN_NUMBER)):
            whole, _, fraction = format(Decimal(spelled[i]), "f").partition(".")
            spelled[i] = f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return spelled


def hash_names(names: Iterable[str]) -> np.ndarray:
    """A uint64 for each name, which is the same in every process and release."""
    digests = (blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest() for name in names)
    return np.fromiter(digests, "V8").view("<u8")


def salted(hashes: np.ndarray, salt: bytes) -> np.ndarray:
    """The hashes hashed again under a key, as int64, so that two models' students cannot be matched."""
    digests = (blake2b(value, digest_size=8, key=salt).digest() for value in hashes.view("V8").tolist())
    return np.fromiter(digests, "V8").view("<i8")


def scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, after which a sum of values says nothing simple about its parts."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def hash_questions(names: pd.Index) -> np.ndarray:
    """A uint32 for each question. Sums of these wrap round, so a history's hash can be added to later."""
    return hash_names(plainly_spelled(names)).astype(np.uint32)


class Histories:
    """Some students' answered rows, without their marks.

    Attributes:
        rows: where each answer is in the log.
        students: the students' codes in the log. `first` and `length` have an entry for each.
        owner: for each answer, its student's place in `students`.
        position: for each answer, how many of its student's answers here come before it.
        question: each answer's question, hashed.
        time: each answer's time in whole milliseconds. It is NaN only if its student has no time at all.
    """

    def __init__(self, log: Log, rows: np.ndarray, question_hashes: np.ndarray) -> None:
        self.rows, student = rows, log.student[rows]
        self.first = np.flatnonzero(np.diff(student, prepend=-1))
        self.students, self.length = student[self.first], np.diff(self.first, append=len(rows))
        self.owner = np.repeat(np.arange(len(self.first)), self.length)
        self.position = np.arange(len(rows)) - self.each(self.first)
        self.question = question_hashes[log.question[rows]]
        self.time = np.full(len(rows), np.nan) if log.timestamp is None else np.rint(log.timestamp[rows])
        if 0 < np.isnan(self.time).sum() < len(rows):  # an answer without a time takes its neighbour's
            filled = pd.Series(self.time).groupby(self.owner).ffill()
            self.time = filled.groupby(self.owner).bfill().to_numpy()

    @staticmethod
    def in_pieces(log: Log, keep: np.ndarray) -> Iterator["Histories"]:
        """The log's rows where `keep` is true, a few whole students at a time."""
        question_hashes = hash_questions(log.questions)
        cuts = np.unique(log.offsets[log.student[::ROWS_AT_ONCE]])
        for start, stop in tracked(pairwise([*cuts.tolist(), len(log)]), "Recording the students", len(cuts)):
            if len(rows := start + np.flatnonzero(keep[start:stop])):
                yield Histories(log, rows, question_hashes)

    def each(self, by_student: np.ndarray) -> np.ndarray:
        """A value for each student, repeated for each of their answers."""
        return np.repeat(by_student, self.length)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each student's answers are `chosen`."""
        return np.add.reduceat(chosen, self.first, dtype=np.int64)

    def rank(self, chosen: np.ndarray) -> np.ndarray:
        """For each answer, how many `chosen` answers of its student come before it."""
        before = np.cumsum(chosen) - chosen
        return before - self.each(before[self.first])

    def hash_as_set(self, chosen: np.ndarray) -> np.ndarray:
        """For each student, a hash of the `chosen` answers' questions, whatever their order."""
        return np.add.reduceat(self.question * chosen, self.first, dtype=np.uint32)

    def hash_in_order(self, chosen: np.ndarray | bool = True, after: np.ndarray | int = 0) -> np.ndarray:
        """For each student, a hash of the `chosen` answers' questions and positions.

        Positions count from `after`, so the result adds to the hash of that many earlier answers.
        """
        placed = scramble((self.position + after).astype(np.uint64) * _GOLDEN_RATIO + self.question)
        return np.add.reduceat(placed.astype(np.uint32) * chosen, self.first, dtype=np.uint32)


def hash_log(log: Log, with_marks: bool = False) -> str:
    """A hash of what training reads, by which a run knows its own log.

    Unless `with_marks`, it takes of the marks only how many are right, and so may be saved with a model.
    A hash of the marks themselves would give one student's away to anyone who knew the others'.
    """
    digest = blake2b(digest_size=16)
    names = [hash_names(index.tolist()) for index in (log.students, log.questions, log.concepts)]
    marks = log.correct if with_marks else log.answered
    rows = [log.student, log.question, log.concept_set, marks, log.timestamp, log.elapsed_ms, log.bundle]
    for name in log.schema.features:
        values = log.extra[name]
        if isinstance(values, pd.Categorical):
            rows += [hash_names(map(str, values.categories)), values.codes]
        else:
            rows.append(values)
    totals = np.array([np.count_nonzero(log.correct == 1), log.timestamps_mark_start, log.has_questions])
    columns = (*names, log.concept_sets, *rows, totals)
    for column in tracked(columns, "Fingerprinting the log", len(columns)):
        digest.update(b"" if column is None else np.ascontiguousarray(column).data)
    return digest.hexdigest()
