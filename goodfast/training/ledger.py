"""Which answers a model was trained on, kept as a count and hashes for each student."""

from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.splits import answers_by_student

OPENING = 3  # questions that identify a student whose log has been cut short
STUDENT, COUNT, ANSWERS, OPENING_HASH = range(4)


def _hash_names(names: pd.Index) -> np.ndarray:
    return np.frombuffer(b"".join(blake2b(n.encode(), digest_size=8).digest() for n in names.tolist()), "<u8")


def _scramble(x: np.ndarray) -> np.ndarray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def _entries(log: Log, count: np.ndarray) -> np.ndarray:
    """[students, 4] for the first `count` answers of each student."""
    log = log.select(log.answered) if not log.answered.all() else log
    first = log.offsets[:-1]
    place = (np.arange(len(log)) - first[log.student]).astype(np.uint64)
    asked = _scramble(_hash_names(log.questions)[log.question] + place)

    def total(each: np.ndarray, most: np.ndarray) -> np.ndarray:
        running = np.concatenate([np.zeros(1, np.uint64), each.cumsum()])
        return running[first + most] - running[first]

    answers = total(_scramble(asked + log.correct.astype(np.uint64)), count)
    columns = (
        _hash_names(log.students),
        count.astype(np.uint64),
        answers,
        total(asked, count.clip(max=OPENING)),
    )
    return np.stack(columns, 1).view(np.int64)


@dataclass(frozen=True)
class Ledger:
    entries: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.int64))

    def plus(self, log: Log) -> "Ledger":
        """With this log's answers added. Two schools may use one id, so the opening is part of the key."""
        entries = np.concatenate([self.entries, _entries(log, answers_by_student(log))])
        entries = entries[entries[:, COUNT] > 0]
        entries = entries[np.argsort(-entries[:, COUNT], kind="stable")]
        return Ledger(
            entries[np.unique(entries[:, STUDENT] ^ entries[:, OPENING_HASH], return_index=True)[1]]
        )

    def trained(self, log: Log) -> np.ndarray:
        """For each of the log's students, how many of their first answers were trained on."""
        present = answers_by_student(log)
        result = np.zeros(len(present), np.int64)
        students = pd.Index(_hash_names(log.students).view(np.int64)).get_indexer(
            pd.Index(self.entries[:, STUDENT])
        )
        entries, students = self.entries[students >= 0], students[students >= 0]
        while len(students):  # once, unless an id has several entries
            turn = np.unique(students, return_index=True)[1]
            kept, who = entries[turn], students[turn]
            count = np.zeros_like(present)
            count[who] = np.minimum(kept[:, COUNT], present[who])
            found = _entries(log, count)[who]
            # A shorter history cannot be checked whole. Leaving out too much is the safe mistake.
            same_opening = (found[:, OPENING_HASH] == kept[:, OPENING_HASH]) | (present[who] < OPENING)
            same = np.where(
                present[who] < kept[:, COUNT], same_opening, found[:, ANSWERS] == kept[:, ANSWERS]
            )
            result[who] = np.maximum(result[who], count[who] * same)
            entries, students = np.delete(entries, turn, 0), np.delete(students, turn)
        return result


def fingerprint(log: Log) -> str:
    """A hash of all that training reads, so that a run resumes only on its own log."""
    digest = blake2b(_entries(log, answers_by_student(log)).tobytes(), digest_size=16)
    for column in (
        _hash_names(log.concepts),
        log.concept_sets[log.concept_set],
        log.timestamp,
        log.elapsed_ms,
    ):
        digest.update(b"" if column is None else np.ascontiguousarray(column).data)
    digest.update(bytes([log.timestamps_mark_start, log.has_questions]))
    return digest.hexdigest()
