"""Removes students from the training record of a saved model."""

import os
from collections.abc import Iterable

from goodfast.checkpoint import folder
from goodfast.checkpoint.migrations import migrate
from goodfast.record.record import TrainingRecord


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
