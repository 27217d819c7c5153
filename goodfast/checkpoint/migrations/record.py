"""Migrations of the training record."""

import secrets
from collections.abc import Callable

import numpy as np
import pandas as pd

from goodfast.checkpoint.folder import Checkpoint
from goodfast.record.hashing import hash_names, hash_questions, salted, scramble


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
    salt = secrets.token_bytes(16)
    ids, unknown = salted(ids, salt), np.zeros(len(old), np.uint32)
    fields = {"id": ids, "plain_id": ids, "count": count, "last_count": unknown}
    fields["first_question"] = np.append(hash_questions(questions), np.uint32(0))[which]
    fields |= dict.fromkeys(("questions", "last_questions"), unknown)
    fields |= dict.fromkeys(("has_hash", "tables_only"), np.zeros(len(old), bool))
    fields |= dict.fromkeys(("first_time", "last_time"), np.full(len(old), np.nan))
    checkpoint.record = {name: values[np.argsort(ids)] for name, values in fields.items()}
    checkpoint.record |= {"salt": np.array(list(salt), np.uint8), "complete": np.array([True])}


def _add_pauses(checkpoint: Checkpoint) -> None:
    """No pause was recorded, so each is empty. A hash of the questions that is unknown becomes 0."""
    if (record := checkpoint.record) is not None:
        record["questions"] = record["questions"] * record.pop("has_hash")
        record["first_time"] = record["first_time"].clip(min=np.finfo(np.float32).min)  # it could be infinite
        record["pause_from"], record["pause_until"] = record["last_time"].copy(), record["last_time"].copy()
        record["forgotten"] = np.array([0, 0])


STEPS: dict[int, list[Callable[[Checkpoint], None]]] = {1: [_drop_hashes_of_marks], 2: [_add_pauses]}
