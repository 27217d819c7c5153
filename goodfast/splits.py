"""The ways to divide a log into the answers that train a model and the answers that test it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from goodfast.data.copied_students import CopiedStudents, find_copied_students
from goodfast.data.log import Log
from goodfast.data.splits import hold_out, tested_in_fold
from goodfast.errors import ArgumentError, DataError, require_whole_number
from goodfast.io.single_values import parse_timestamp

__all__ = ["ByStudent", "ByTime", "Given", "NewQuestions"]
MOST_VALIDATION_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Fold:
    """One division of a log. Each array says yes or no for every answer."""

    train: np.ndarray
    test: np.ndarray  # each is predicted from all of its student's earlier answers, tested or not
    validation: np.ndarray | None = None  # None until `validated` holds some training students out
    validation_scale: float = 1  # multiplies the share of students that are held out
    seed: int = 0  # decides who is held out, so that every model and training seed has the same students

    def validated(self, log: Log, share: float, copies: CopiedStudents | None = None) -> "Fold":
        """This fold with validation answers. If it has none, a `share` of its students leave `train`.

        A fold that trains on one student has nobody to spare, and stays as it is.
        """
        if self.validation is not None or np.ptp(log.student[self.train]) == 0:
            return self
        share = min(share * self.validation_scale, MOST_VALIDATION_SHARE)
        held = self.train & hold_out(log, share, self.seed, copies, self.train)
        return replace(self, train=self.train & ~held, validation=held)


def _from_first(marked: np.ndarray, log: Log) -> np.ndarray:
    """For each answer, whether it or an earlier answer of its student is marked."""
    so_far = marked.cumsum()
    return so_far > np.append(0, so_far)[log.offsets[log.student]]


class Split(ABC):
    """The base of the splits below."""

    # Whether the tested questions are a random sample, so that intervals must resample them too.
    samples_questions: ClassVar[bool] = False

    @abstractmethod
    def divide(self, log: Log, copies: CopiedStudents | None = None) -> list[Fold]:
        """The folds of a log in which every row has an answer.

        `copies` are those of the whole log, if a protocol has since cut its histories short.
        """

    @abstractmethod
    def describe(self) -> str:
        """What is tested, in words that can follow "Tested on"."""


@dataclass(frozen=True)
class ByStudent(Split):
    """Tests on new students. Each student is tested in one of the `folds`, which `seed` alone decides."""

    folds: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        require_whole_number("folds", self.folds, 2)
        require_whole_number("seed", self.seed, 0)

    def divide(self, log: Log, copies: CopiedStudents | None = None) -> list[Fold]:
        """One fold for each group of students. A copied student is in their original's."""
        # The validation share is of all students, so that five folds give 70/10/20.
        scale = self.folds / (self.folds - 1)
        copies = find_copied_students(log) if copies is None else copies
        tests = (tested_in_fold(log, self.folds, fold, self.seed, copies) for fold in range(self.folds))
        return [Fold(~test, test, validation_scale=scale, seed=self.seed) for test in tests]

    def describe(self) -> str:
        """What is tested, for a table's caption."""
        return f"new students (split seed {self.seed})"


@dataclass(frozen=True)
class ByTime(Split):
    """Trains on the answers before the time `since`, and tests on those from then on.

    `since` is a date, or a time written as the log writes its own. An answer without a time is history only.
    """

    since: Any

    def divide(self, log: Log, copies: CopiedStudents | None = None) -> list[Fold]:
        """The one fold, whose test answers are those from `since` on."""
        if log.timestamp is None or np.isnan(log.timestamp).all():
            raise DataError("A split by time needs timestamps, and this log has none.")
        since = parse_timestamp(self.since, log.schema)
        before, test = log.timestamp < since, log.timestamp >= since
        if not before.any() or not test.any():
            first, last = (pd.Timestamp(f(log.timestamp), unit="ms") for f in (np.nanmin, np.nanmax))
            raise DataError(
                f"No answer comes {'after' if before.any() else 'before'} {self.since}. The log runs from "
                f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}."
            )
        # Where the log's order disagrees with its times, nothing that follows a tested answer is trained on.
        return [Fold(before & ~_from_first(test, log), test)]

    def describe(self) -> str:
        """What is tested, for a table's caption."""
        return f"the answers since {self.since}"


@dataclass(frozen=True)
class NewQuestions(Split):
    """Tests on every answer to a random `share` of the questions, and trains on the other answers."""

    share: float = 0.2
    seed: int = 0
    samples_questions: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise ArgumentError(f"The share of new questions must lie between 0 and 1, not {self.share!r}.")
        require_whole_number("seed", self.seed, 0)

    def divide(self, log: Log, copies: CopiedStudents | None = None) -> list[Fold]:
        """The one fold, whose test answers are those to the new questions."""
        questions = np.random.default_rng(self.seed).permutation(np.unique(log.question))
        if len(questions) < 2:
            raise DataError(f"A split by question needs 2 questions, and the log has {len(questions)}.")
        count = np.clip(round(self.share * len(questions)), 1, len(questions) - 1)
        test = np.isin(log.question, questions[:count])
        return [Fold(~test, test, seed=self.seed)]

    def describe(self) -> str:
        """What is tested, for a table's caption."""
        return f"new questions ({self.share:.0%} of all, split seed {self.seed})"


_TRAIN, _VALIDATION, _TEST = "train", "validation", "test"
_ROLE_NAMES = {
    **dict.fromkeys(("train", "training"), _TRAIN),
    **dict.fromkeys(("valid", "validation", "val", "dev"), _VALIDATION),
    **dict.fromkeys(("test", "testing"), _TEST),
}


@dataclass(frozen=True, eq=False)
class Given(Split):
    """Uses the folds that the log's `column` names. Each fold is tested in turn.

    Rows marked `train`, `valid` or `test` keep that role in every fold. `test` names a second log to test
    on, such as pyKT's test.csv. If there is a fixed test set of either kind, each fold validates in turn,
    as in pyKT. With a `test` log, `column` may be None.
    """

    column: str | None = "fold"
    test: Any = None

    def __post_init__(self) -> None:
        if self.column is None and self.test is None:
            raise ArgumentError("Given needs a column of folds, a test log, or both.")

    def divide(self, log: Log, copies: CopiedStudents | None = None) -> list[Fold]:
        """The folds that the column names. With a `test` log, they test no answer of this log."""
        nothing = np.zeros(len(log), bool)
        if self.column is None:
            return [Fold(~nothing, nothing)]
        if self.column not in log.extra:
            raise DataError(f"The log was read without its column {self.column!r}. Give its file or table.")
        codes, values = pd.factorize(log.extra[self.column], sort=True)
        if missing := np.count_nonzero(codes < 0):
            raise DataError(f"{missing:,} answers have no fold in the column {self.column!r}.")
        roles = np.array([self._role(value, log) for value in values])
        test, validation = (roles[codes] == role for role in (_TEST, _VALIDATION))
        turns = (codes == code for code in np.flatnonzero(roles == ""))
        if self.test is None and not test.any():
            parts = [(turn, validation) for turn in turns]
        else:
            parts = [(test, validation | turn) for turn in turns] or [(test, validation)]
        if not parts:
            raise DataError(f"The column {self.column!r} marks no answer for testing.")
        if any((_from_first(held, log) & ~test & ~held).any() for test, held in parts):
            raise DataError(
                f"The column {self.column!r} would have a model train on answers that follow their student's "
                "validation answers. Validate on whole students, or on each student's later answers."
            )
        return [Fold(~test & ~held, test, held if held.any() else None) for test, held in parts]

    def _role(self, value: Any, log: Log) -> str:
        """The role that this value of the column has in every fold, or "" if it names a fold."""
        if value not in (-1, "-1"):
            return _ROLE_NAMES.get(str(value).strip().lower(), "")
        if log.format != "pykt-csv":
            raise DataError(
                f"The column {self.column!r} has a fold -1. pyKT tests on that fold, and scikit-learn always "
                "trains on it. Write test or train in its place."
            )
        return _TEST

    def describe(self) -> str:
        """What is tested, for a table's caption."""
        return "the log's own folds" if self.test is None else "a given test log"
