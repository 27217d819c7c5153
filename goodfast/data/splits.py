"""Who trains, who validates and who is tested. Splits follow sorted ids and a seed, never row order."""

import numpy as np

from goodfast.data.log import Log
from goodfast.errors import DataError, require_choice

PROTOCOLS = ("full", "paper")
FEWEST_ANSWERS = 5
PAPER_LENGTH = 100


def answers_by_student(log: Log) -> np.ndarray:
    return np.bincount(log.student[log.answered], minlength=len(log.students))


def _shuffled_students(log: Log, seed: int, fewest: int, purpose: str) -> np.ndarray:
    students = np.flatnonzero(answers_by_student(log))
    if len(log) and not len(students):
        raise DataError("No row of the log has an answer, so there is nothing to learn from.")
    if len(students) < fewest:
        raise DataError(
            f"Too few students to split: {purpose} needs {fewest}, and the log has {len(students)}."
        )
    return np.random.default_rng(seed).permutation(students)


def hold_out(log: Log, share: float, seed: int) -> np.ndarray:
    """For each answer, whether its student is among the `share` held out to stop training on."""
    students = _shuffled_students(log, seed, 2, "training, which holds some out to stop on,")
    return np.isin(log.student, students[: np.clip(round(share * len(students)), 1, len(students) - 1)])


def tested_in_fold(log: Log, folds: int, fold: int, seed: int) -> np.ndarray:
    """For each answer, whether its student is tested in this fold."""
    purpose = f"cross-validation in {folds} folds, among students with {FEWEST_ANSWERS} or more answers,"
    return np.isin(
        log.student, np.array_split(_shuffled_students(log, seed, max(folds, 4), purpose), folds)[fold]
    )


def under_protocol(log: Log, protocol: str) -> Log:
    """The answers that a protocol uses: `full` takes all, and `paper` each student's last 100."""
    require_choice("protocol", protocol, PROTOCOLS)
    log = log.select(log.answered & (answers_by_student(log) >= FEWEST_ANSWERS)[log.student])
    if protocol == "paper":
        log = log.select(log.offsets[1:][log.student] - np.arange(len(log)) <= PAPER_LENGTH)
    return log
