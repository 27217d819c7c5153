"""Which students are held out, and which answers a protocol uses.

Every choice follows the sorted ids and a seed, never the order of the rows.
"""

import numpy as np

from goodfast.data.blocks import count_codes
from goodfast.data.log import Log
from goodfast.errors import DataError, require_choice

# Each protocol leaves out the students who have fewer answers than this.
FEWEST_ANSWERS = {"full": 5, "paper": 5, "pykt": 3}
PROTOCOLS = tuple(FEWEST_ANSWERS)
PAPER_LENGTH = 100


def answers_by_student(log: Log) -> np.ndarray:
    """For each of the log's students, how many of their rows have an answer."""
    return count_codes(log.student, len(log.students), log.answered)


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
    is_held = np.zeros(len(log.students), bool)
    is_held[students[: np.clip(round(share * len(students)), 1, len(students) - 1)]] = True
    return is_held[log.student]


def tested_in_fold(log: Log, folds: int, fold: int, seed: int) -> np.ndarray:
    """For each answer, whether its student is tested in this fold."""
    purpose = f"cross-validation in {folds} folds, among the students with enough answers for the protocol,"
    return np.isin(
        log.student, np.array_split(_shuffled_students(log, seed, max(folds, 4), purpose), folds)[fold]
    )


def kept_by(log: Log, protocol: str) -> np.ndarray:
    """For each row, whether the protocol uses it at all.

    `full` keeps every answer, `paper` each student's last 100, and `pykt` those that have a concept.
    """
    require_choice("protocol", protocol, PROTOCOLS)
    kept = log.answered
    if protocol == "pykt" and len(log.concepts):
        kept = kept & (log.concept_sets[log.concept_set, 0] >= 0)
    answers = np.bincount(log.student[kept], minlength=len(log.students))
    if protocol == "paper":
        answers_after = answers.cumsum()[log.student] - kept.cumsum()
        kept = kept & (answers_after < PAPER_LENGTH)
    return kept & (answers >= FEWEST_ANSWERS[protocol])[log.student]


def scored_by(log: Log, protocol: str) -> np.ndarray:
    """For a log of the answers that are `kept_by` a protocol, which answers may be scored.

    pyKT never scores a student's first answer.
    """
    return log.position > 0 if protocol == "pykt" else log.answered
