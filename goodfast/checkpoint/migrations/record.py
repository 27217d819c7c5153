"""Migrations of the training record."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from goodfast.checkpoint.folder import Checkpoint
from goodfast.record.hashing import hash_names, hash_questions, salted, scramble
from goodfast.record.record import ENTRY, TrainingRecord


def _drop_hashes_of_marks(checkpoint: Checkpoint) -> None:
    """Keep each student's id, count and first question. The other hashes, and the log's, held marks."""
    checkpoint.description["log"] = None
    old = checkpoint.weights.pop("ledger")
    old = old[np.argsort(-old[:, 1], kind="stable")]  # an id could have several entries: keep its longest
    old = old[np.unique(old[:, 0], return_index=True)[1]]
    ids, count, first_question = old[:, 0].copy(), old[:, 1], old[:, 3]

    questions = pd.Index(checkpoint.description["vocabulary"]["questions"], dtype=object)
    old_hashes = scramble(hash_names(questions)) * np.uint64(0x9E3779B97F4A7C15)
    which = pd.Index(old_hashes.view(np.int64)).get_indexer(pd.Index(first_question))
    salt, entries = TrainingRecord().salt, np.zeros(len(old), ENTRY)
    entries["id"] = entries["plain_id"] = salted(ids, salt)
    entries["count"], entries["first_question"] = count, np.append(hash_questions(questions), 0)[which]
    entries["first_time"] = entries["last_time"] = np.nan
    checkpoint.record = TrainingRecord(entries[np.argsort(entries["id"])], salt).to_tensors()


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {1: [_drop_hashes_of_marks]}
