"""Finds students who stand in a log twice, under two ids, in time that grows about as the log does.

Two students are twins if nearly every first attempt of one is a first attempt of the other too, with the same
mark, in any order. A split that parts twins rewards a model for remembering people.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.blocks import BLOCK_ROWS, count_codes, student_blocks
from goodfast.data.log import Log

FEWEST_OF_EACH_MARK = 20  # students who are nearly always right, or wrong, agree without being copies
LEAST_AGREEMENT = 0.98
SAMPLES = 48  # only students who have a whole sample of their first attempts in common are compared
FALSE_ALARMS = 1e-4  # about this share of logs may have two students who agree so well by chance


@dataclass(frozen=True, eq=False)
class CopiedStudents:
    """For each of a log's students, `original` is the code of the first of their twins, or their own."""

    original: np.ndarray

    def __len__(self) -> int:
        return int(np.count_nonzero(self.is_copy))

    @property
    def is_copy(self) -> np.ndarray:
        """For each student, whether they have a twin whose id sorts earlier."""
        return self.original != np.arange(len(self.original))

    def divided(self, trained: np.ndarray, tested: np.ndarray) -> int:
        """How many of the `tested` students have a twin among the `trained`. Both hold students' codes."""
        trained, tested = np.unique(trained), np.unique(tested)
        in_training = np.bincount(self.original[trained], minlength=len(self.original))
        return int(np.count_nonzero(in_training[self.original[tested]] > np.isin(tested, trained)))

    def pairs(self, log: Log) -> dict[str, str]:
        """The id of each copy, and that of its original."""
        return dict(zip(log.students[self.is_copy], log.students[self.original[self.is_copy]], strict=True))


def find_copied_students(log: Log) -> CopiedStudents:
    """The log's twins. The result also holds for any selection of its rows."""
    return _find(log.student, log.question, log.correct, len(log.students), len(log.questions))


def without_copies(log: Log) -> Log:
    """The log with one student of each set of twins."""
    return log.select(~find_copied_students(log).is_copy[log.student])


def twins_across(trained: Log, tested: Log) -> int:
    """How many of the students in `tested` have a twin, under another id, in `trained`."""
    in_both = tested.students.isin(trained.students[np.unique(trained.student)])
    logs = trained, tested.select(~in_both[tested.student])
    questions, first_tested = trained.questions.union(tested.questions), len(trained.students)
    student = np.append(logs[0].student, logs[1].student + first_tested)
    question = np.concatenate([questions.get_indexer(log.questions)[log.question] for log in logs])
    correct = np.concatenate([log.correct for log in logs])
    copies = _find(student, question, correct, first_tested + len(tested.students), len(questions))
    return int(np.count_nonzero(copies.original[first_tested:] < first_tested))


def _find(
    student: np.ndarray, question: np.ndarray, correct: np.ndarray, students: int, questions: int
) -> CopiedStudents:
    original = np.arange(students)
    attempts = _FirstAttempts(student, question, correct, students, questions)
    if len(attempts.students) < 2:
        return CopiedStudents(original)
    pairs = attempts.candidates()
    parts = np.array_split(pairs, attempts.sizes[pairs].sum() // BLOCK_ROWS + 1)
    one, other = attempts.students[pairs[np.concatenate([attempts.are_twins(part) for part in parts])]].T
    # Three or more twins are linked in a chain, along which the lowest code spreads.
    while (original[one] != original[other]).any():
        lower = np.minimum(original[one], original[other])
        np.minimum.at(original, np.append(one, other), np.tile(lower, 2))
        original = original[original]
    return CopiedStudents(original)


class _FirstAttempts:
    """The first attempts of the students who have enough of each mark.

    Attributes:
        students: those students' codes. The methods number them by their place here.
        sizes: how many first attempts each has.
    """

    def __init__(
        self, student: np.ndarray, question: np.ndarray, correct: np.ndarray, students: int, questions: int
    ) -> None:
        # An attempt's token is twice its question's rank in a fixed random order, plus its mark.
        self._token_count, rank = 2 * questions, 2 * np.random.default_rng(0).permutation(questions)
        tokens, marks = [], np.zeros((students, 2), np.int64)
        for block in student_blocks(student):
            rows = block.start + np.flatnonzero(correct[block] >= 0)
            rows = rows[np.unique(self._keys(student[rows], rank[question[rows]]), return_index=True)[1]]
            np.add.at(marks.reshape(-1), 2 * student[rows] + correct[rows], 1)
            enough = marks.min(1) >= FEWEST_OF_EACH_MARK
            tokens.append((rank[question[rows]] + correct[rows])[enough[student[rows]]].astype(np.int32))
        self.students = np.flatnonzero(enough)
        self.sizes = marks[self.students].sum(1)
        self._tokens, self._starts = np.concatenate(tokens), self.sizes.cumsum() - self.sizes
        self._students_with = count_codes(self._tokens, self._token_count)

    def candidates(self) -> np.ndarray:
        """[pairs, 2]: each student, with the next one who has the same hash for some sample."""
        students = len(self.students)
        parts = np.split(np.arange(students), np.flatnonzero(np.diff(self._starts // BLOCK_ROWS)) + 1)
        pairs = []
        for hashes in np.hstack([self._hash_samples(part) for part in parts]):
            order = np.argsort(hashes, kind="stable")
            same = np.flatnonzero(np.diff(hashes[order]) == 0)
            pairs.append(order[same] * students + order[same + 1])
        return np.stack(np.divmod(np.unique(np.concatenate(pairs)), students), 1)

    def _hash_samples(self, some: np.ndarray) -> np.ndarray:
        """[SAMPLES, students]: hashes of the tokens that follow fixed points, going round if they run out.

        A sample is just long enough that strangers seldom share it: a few rare questions, or many on a fixed
        test. The shorter it is, the likelier that it misses the questions that only one twin went on to.
        """
        owner, tokens = self._tokens_of(some)
        end = self.sizes[some].cumsum()
        first, strangers = end - self.sizes[some], len(self.students)
        # Whole numbers, in thousandths of a nat, add up alike wherever the sum starts.
        rarity = (1000 * np.log((strangers + 1) / self._students_with.clip(min=1))).astype(np.int64)
        rarity_before = np.append(0, rarity[tokens].cumsum())
        hash_before = np.append(np.uint64(0), pd.util.hash_array(tokens).cumsum())

        points = 2 * (np.arange(SAMPLES) * (self._token_count // 2) // SAMPLES)
        start = self._keys(owner, tokens).searchsorted(self._keys(np.arange(len(some))[:, None], points)).T
        wanted = rarity_before[start] + int(2000 * np.log(strangers))
        stop = np.minimum(rarity_before.searchsorted(wanted), end)
        lacking = wanted - rarity_before[end]
        again = rarity_before.searchsorted(rarity_before[first] + lacking).clip(first, start)
        return hash_before[stop] - hash_before[start] + hash_before[again] - hash_before[first]

    def are_twins(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether the two agree nearly everywhere, and further than chance would take them."""
        (pair, tokens), theirs = self._tokens_of(pairs[:, 0]), self._tokens_of(pairs[:, 1])
        shared = np.isin(self._keys(pair, tokens), self._keys(*theirs), assume_unique=True)
        count = np.bincount(pair[shared], minlength=len(pairs))
        agree = count >= LEAST_AGREEMENT * self.sizes[pairs].min(1)
        pair, tokens = (values[shared & agree[pair]] for values in (pair, tokens))

        # On a fixed test, two students may well get just the same, easiest, questions right. So the evidence
        # lies in the marks that break the order of difficulty that the other students show.
        mark = tokens % 2
        right = self._students_with[tokens | 1] - 2 * mark
        ease = (right + 1) / (self._students_with[tokens] + self._students_with[tokens ^ 1])
        mark = mark[np.lexsort((-ease, pair))]
        place = np.arange(len(pair)) - pair.searchsorted(pair)
        expected = place < np.bincount(pair, mark, len(pairs))[pair]
        bits = 2 * np.bincount(pair, mark != expected, len(pairs))  # half of all coin flips break it
        return agree & (bits > np.log2(len(self.students) ** 2 / FALSE_ALARMS))

    def _tokens_of(self, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each token of these students, its student's place in `some`, and the token. Both ascend."""
        sizes = self.sizes[some]
        owner = np.repeat(np.arange(len(some)), sizes)
        skipped = self._starts[some] - (sizes.cumsum() - sizes)
        return owner, self._tokens[np.arange(len(owner)) + skipped[owner]]

    def _keys(self, owner: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return owner * np.int64(self._token_count) + tokens
