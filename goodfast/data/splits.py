"""Which students are held out, and which answers a protocol uses.

Every choice follows the sorted ids and a seed, never the order of the rows. A copied student goes where
their original does.
"""

import numpy as np

from goodfast.data.blocks import count_codes
from goodfast.data.copied_students import CopiedStudents, find_copied_students
from goodfast.data.log import Log
from goodfast.errors import DataError, require_choice

# Each protocol leaves out the students who have fewer answers than this.
FEWEST_ANSWERS = {"full": 5, "paper": 5, "pykt": 3}
PROTOCOLS = tuple(FEWEST_ANSWERS)
PAPER_LENGTH = 100


def answers_by_student(log: Log) -> np.ndarray:
    """For each of the log's students, how many of their rows have an answer."""
    return count_codes(log.student, len(log.students), log.answered)


def _shuffled(originals: np.ndarray, seed: int, fewest: int, purpose: str) -> np.ndarray:
    students = np.unique(originals)
    if len(students) < fewest:
        copies = ", apart from copies" * (len(students) < len(originals))
        raise DataError(
            f"Too few students to split: {purpose} needs {fewest}, and the log has {len(students)}{copies}."
        )
    return np.random.default_rng(seed).permutation(students)


def _originals(log: Log, copies: CopiedStudents | None, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The original of every student, and of each one who has a row `among` these."""
    if len(log) and not log.answered.any():
        raise DataError("No row of the log has an answer, so there is nothing to learn from.")
    original = (find_copied_students(log) if copies is None else copies).original
    return original, original[count_codes(log.student, len(log.students), among) > 0]


def hold_out(
    log: Log, share: float, seed: int, copies: CopiedStudents | None = None, among: np.ndarray | None = None
) -> np.ndarray:
    """For each row, whether its student is among the `share` held out to judge training on.

    Args:
        copies: the log's copied students, if they are known already.
        among: only students with one of these rows are drawn. By default these are the answered rows.
    """
    original, present = _originals(log, copies, log.answered if among is None else among)
    students = _shuffled(present, seed, 2, "training, which holds some out to stop on,")
    held = students[: np.clip(round(share * len(students)), 1, len(students) - 1)]
    return np.isin(original, held)[log.student]


def tested_in_fold(
    log: Log, folds: int, fold: int, seed: int, copies: CopiedStudents | None = None
) -> np.ndarray:
    """For each row, whether its student is tested in this fold."""
    original, present = _originals(log, copies, log.answered)
    purpose = f"cross-validation in {folds} folds, among the students with enough answers for the protocol,"
    students = _shuffled(present, seed, max(folds, 4), purpose)
    return np.isin(original, np.array_split(students, folds)[fold])[log.student]


def kept_by(log: Log, protocol: str) -> np.ndarray:
    """For each row, whether the protocol uses it at all.

    `full` keeps every answer, `paper` each student's last 100, and `pykt` those that have a concept.
    """
    require_choice("protocol", protocol, PROTOCOLS)
    if protocol == "pykt" and log.format == "assist2017":
        raise DataError(
            "pyKT scores every action of ASSISTments 2017, and this log was read as first attempts. Read it "
            "with --format assist2017-actions."
        )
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

    The published protocols score repeats, as their authors do. pyKT never scores a student's first answer.
    """
    if protocol == "full":
        return log.scored
    return log.position > 0 if protocol == "pykt" else log.answered
