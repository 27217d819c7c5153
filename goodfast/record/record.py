"""Which answers a model was trained on: a few numbers for each student, none of which depends on a mark."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from goodfast.data.blocks import count_codes
from goodfast.data.log import Log
from goodfast.record.hashing import hash_names, plainly_spelled, salted
from goodfast.record.histories import Histories

# One student's entry.
ENTRY = np.dtype(
    [
        ("id", np.int64),  # a salted hash of the id as it was spelled
        ("plain_id", np.int64),  # the same, of the id with any number in it spelled plainly
        ("count", np.int32),  # answers trained on
        ("first_question", np.uint32),  # a hash of the first one's question
        ("questions", np.uint32),  # a hash of all their questions, in order, or 0 if that is unknown
        ("first_time", np.float64),  # the times that they span, or NaN
        ("last_time", np.float64),
        # The longest pause between them. It keeps an answer dated 2096 from claiming the years before it.
        ("pause_from", np.float64),
        ("pause_until", np.float64),
        ("last_count", np.int32),  # how many share `last_time`, which may be a whole day
        ("last_questions", np.uint32),  # a hash of the questions of those
        ("tables_only", bool),  # the answers reached tables such as the questions' easiness, but no network
    ]
)

_TIMES = ("first_time", "pause_from", "pause_until", "last_time")
_LONE = "lone."  # precedes the names of `lone` among the saved tensors


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """An `ENTRY` for each student whom a model was trained on. overlap.py compares a log with it.

    Attributes:
        entries: the entries, in the order of their salted ids.
        salt: random, and different for each model.
        complete: false if the model was once saved without its record.
        forgotten, forgotten_answers: how many students' entries were removed, and how many answers they had.
        lone: for each field of `Sizes` that counts ids, the codes that one student at most has answered.
    """

    entries: np.ndarray = field(default_factory=lambda: np.empty(0, ENTRY))
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(16))
    complete: bool = True
    forgotten: int = 0
    forgotten_answers: int = 0
    lone: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def answers(self) -> int:
        """How many answers the model has learned from, if the record is complete."""
        return int(self.entries["count"].sum()) + self.forgotten_answers

    def find(self, students: pd.Index) -> np.ndarray:
        """For each of these distinct ids, the number of its entry, or -1.

        An id also finds an entry that spells the same number differently, as 7 finds 007. The exception
        is an entry that another of the ids spells exactly, since the two are then different students.
        """
        return self._find(*self._hash_ids(students)) if len(self) else np.full(len(students), -1)

    def holds(self, students: Iterable[str]) -> np.ndarray:
        """For each of these distinct ids, whether the model was trained on that student."""
        return self.find(pd.Index(list(students), dtype=object)) >= 0

    def plus(self, log: Log, new: np.ndarray | None = None, tables_only: bool = False) -> "TrainingRecord":
        """The record after training on more answers.

        Args:
            log: the answers.
            new: which of them were trained on now; all by default. The others of the same students must
                be ones that were trained on before.
            tables_only: they entered tables such as the questions' easiness, and no network's loss.
        """
        new = log.answered if new is None else new & log.answered
        ids, plain_ids = self._hash_ids(log.students)
        found = self._find(ids, plain_ids)
        before = np.append(self.entries, np.zeros(1, ENTRY))[found]  # a count of 0 for a new student
        new_count, whole_count = (count_codes(log.student, len(ids), rows) for rows in (new, log.answered))
        # Where the log repeats a student's recorded answers, they are counted afresh. Their times stay.
        afresh = (new_count > 0) & (whole_count - new_count >= before["count"])
        for name in ("count", "questions", "last_count", "last_questions"):
            before[name][afresh] = 0
        before["last_time"][found < 0] = np.nan

        added, replaced = [], np.zeros(len(self) + 1, bool)
        for histories in Histories.in_pieces(log, new | (log.answered & afresh[log.student])):
            entries = _continued(before[histories.students], histories)
            entries["id"], entries["plain_id"] = ids[histories.students], plain_ids[histories.students]
            entries["tables_only"] = tables_only
            added.append(entries)
            replaced[found[histories.students]] = True
        entries = np.concatenate([self.entries[~replaced[:-1]], *added])
        return replace(self, entries=entries[np.argsort(entries["id"])])

    def without(self, students: Iterable[str]) -> "TrainingRecord":
        """The record with no entry for these ids. Ids that it lacks are passed over."""
        found = self.find(pd.Index(sorted(set(students)), dtype=object))
        entries = np.delete(self.entries, found[found >= 0])
        students_gone, answers_gone = len(self) - len(entries), self.answers - int(entries["count"].sum())
        return replace(
            self, entries=entries, forgotten=self.forgotten + students_gone, forgotten_answers=answers_gone
        )

    def to_tensors(self) -> dict[str, np.ndarray]:
        """The record as a tensor for each field, which `from_tensors` takes."""
        fields = {name: self.entries[name].copy() for name in ENTRY.names or ()}
        fields |= {"salt": np.array(list(self.salt), np.uint8), "complete": np.array([self.complete])}
        fields["forgotten"] = np.array([self.forgotten, self.forgotten_answers])
        return fields | {_LONE + kind: codes for kind, codes in self.lone.items()}

    @staticmethod
    def from_tensors(tensors: dict[str, np.ndarray] | None) -> "TrainingRecord":
        """The record that `to_tensors` gave these for. None stands for a record that was left out."""
        if tensors is None:
            return TrainingRecord(complete=False)
        entries = np.empty(len(tensors["id"]), ENTRY)
        for name in ENTRY.names or ():
            entries[name] = tensors[name]
        lone = {name.removeprefix(_LONE): codes for name, codes in tensors.items() if name.startswith(_LONE)}
        complete, (students, answers) = tensors["complete"].item(), tensors["forgotten"].tolist()
        return TrainingRecord(entries, tensors["salt"].tobytes(), complete, students, answers, lone)

    def _hash_ids(self, students: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        spelled, plain = students.to_numpy(object), plainly_spelled(students)
        ids = salted(hash_names(spelled), self.salt)
        plain_ids, differs = ids.copy(), spelled != plain
        plain_ids[differs] = salted(hash_names(plain[differs]), self.salt)
        return ids, plain_ids

    def _find(self, ids: np.ndarray, plain_ids: np.ndarray) -> np.ndarray:
        found = pd.Index(self.entries["id"]).get_indexer(pd.Index(ids))
        unclaimed = np.delete(np.arange(len(self)), found[found >= 0])
        numbers, first = np.unique(self.entries["plain_id"][unclaimed], return_index=True)
        respelled = np.append(unclaimed[first], -1)[pd.Index(numbers).get_indexer(pd.Index(plain_ids))]
        return np.where(found >= 0, found, respelled)


def _continued(before: np.ndarray, histories: Histories) -> np.ndarray:
    """Each student's entry once `histories` follow the answers in their entry `before`."""
    fresh, entries = before["count"] == 0, before.copy()
    entries["count"] += histories.length
    entries["first_question"][fresh] = histories.question[histories.first[fresh]]
    entries["questions"] += histories.hash_in_order(after=histories.each(before["count"]))
    entries["questions"] *= fresh | (before["questions"] != 0)
    for name, times in zip(_TIMES, _periods(before, histories), strict=True):
        entries[name] = times
    at_end = histories.time == histories.each(entries["last_time"])
    same_end = entries["last_time"] == before["last_time"]
    entries["last_count"] = before["last_count"] * same_end + histories.count(at_end)
    entries["last_questions"] = before["last_questions"] * same_end + histories.hash_as_set(at_end)
    return entries


def _periods(before: np.ndarray, histories: Histories) -> np.ndarray:
    """[`_TIMES`, students]: the two periods that hold both the recorded answers and these."""
    now, recorded = histories.time[histories.first], np.stack([before[name] for name in _TIMES])
    # Recorded answers that had no times may lie anywhere before the new ones.
    earliest = np.where(before["count"] > 0, np.finfo(np.float32).min, now)
    recorded = np.where(np.isnan(before["last_time"]), [earliest, now, now, now], recorded)
    owner = np.concatenate([histories.owner, *[np.arange(len(now))] * 2])
    starts, ends = (np.concatenate([histories.time, *recorded[side::2]]) for side in (0, 1))
    # With starts and ends sorted apart, a start that comes after the end before it marks a pause.
    starts, ends = (times[np.lexsort((times, owner))] for times in (starts, ends))
    first = histories.first + 2 * np.arange(len(now))
    last = first + histories.length + 1
    pause = np.nan_to_num(np.append(starts[1:] - ends[:-1], 0))
    pause[last] = -np.inf
    is_longest = pause == np.maximum.reduceat(pause, first).repeat(histories.length + 2)
    longest = np.maximum.reduceat(np.arange(len(pause)) * is_longest, first)
    return np.stack([starts[first], ends[longest], starts[longest + 1], ends[last]])
