"""Finds students in the training record of a saved model, and removes them from it."""

import os
from collections.abc import Iterable
from itertools import compress

from goodfast.checkpoint import folder
from goodfast.checkpoint.migrations import migrate
from goodfast.record.record import TrainingRecord


def students_held(path: str | os.PathLike, students: Iterable[str]) -> list[str]:
    """Those of these ids that the model in this folder was trained on. The model is not built."""
    students, record = sorted(set(students)), TrainingRecord.from_tensors(migrate(folder.read(path)).record)
    return list(compress(students, record.holds(students)))


def forget_students(path: str | os.PathLike, students: Iterable[str]) -> int:
    """Rewrite a model's folder without these students' entries, and return how many it had.

    The model is not built, so this needs no class for a user's own backbone.
    """
    folder.read(path)  # a path that holds no model gets no lock file
    with folder.locked(path):
        checkpoint = migrate(folder.read(path, with_training=True))
        before = TrainingRecord.from_tensors(checkpoint.record)
        after = before.without(students)
        if len(after) < len(before):
            checkpoint.record = after.to_tensors()
            folder.write(path, checkpoint)
    return len(before) - len(after)
