"""Students' states under one model: the recently used in memory, and those of long histories in the store."""

import json
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from goodfast.inference.live.state import StudentState
from goodfast.serve import metrics
from goodfast.serve.store import SavedState, Store, StoredStudent, Transaction
from goodfast.teaching.progress import Progress

# A state is saved in the store once it is this many answers ahead of the saved one. So a student who is not
# in memory costs one saved state and fewer answers than this.
SAVE_AFTER_ANSWERS = 32
MAX_UNSAVED_BYTES = 16 << 20
_ENTRY_BYTES = 400  # what the cache itself spends on each student


class Summary(NamedTuple):
    """What has been computed from a student's answers up to `revision`. Nothing in it is changed later."""

    state: StudentState | None = None
    progress: Progress | None = None  # kept only once the student's mastery has been asked for
    revision: int = 0
    saved_revision: int = 0  # of the student's summary in the store

    @property
    def nbytes(self) -> int:
        """About how much memory it takes."""
        return _ENTRY_BYTES + sum(part.nbytes for part in (self.state, self.progress) if part is not None)


NO_ANSWERS = Summary()


class StateCache:
    """Summaries by student's number. One thread uses it, but `save` may be called from another.

    Args:
        fingerprint: of the model that computes them.
        memory_bytes: the limit. The least recently used go first.
    """

    def __init__(self, fingerprint: str, memory_bytes: int) -> None:
        self.fingerprint = fingerprint
        self._memory: LRUCache[int, Summary] = LRUCache(memory_bytes, lambda summary: summary.nbytes)
        self._unsaved: LRUCache[int, Summary] = LRUCache(MAX_UNSAVED_BYTES, lambda summary: summary.nbytes)
        self._unsaved_lock = threading.Lock()

    @property
    def nbytes(self) -> float:
        """About how much memory the cached summaries take."""
        return self._memory.currsize

    def latest(self, transaction: Transaction, students: Collection[StoredStudent]) -> dict[int, Summary]:
        """By student's number, the summary to go on from, for those who have one."""
        latest, far_behind = {}, []
        for number, revision in students:
            cached = self._memory.get(number, NO_ANSWERS)
            if 0 < cached.revision <= revision:  # it is ahead only if the store was restored from a backup
                latest[number] = cached
            if revision - latest.get(number, NO_ANSWERS).revision >= SAVE_AFTER_ANSWERS:
                far_behind.append(number)
        in_memory = len(latest)
        for number, saved in transaction.states(far_behind, self.fingerprint).items():
            if saved.revision > latest.get(number, NO_ANSWERS).revision:
                with suppress(ValueError):  # a damaged one is computed again, like a missing one
                    latest[number] = _from_saved(saved)
        metrics.STATES.labels("memory").inc(in_memory)
        metrics.STATES.labels("store").inc(len(latest) - in_memory)
        metrics.STATES.labels("answers").inc(len(students) - len(latest))
        return latest

    def earlier(self, transaction: Transaction, number: int, revision: int) -> Summary:
        """The student's summary in the store if it ends before `revision`, and otherwise `NO_ANSWERS`."""
        saved = transaction.states([number], self.fingerprint).get(number)
        if saved is not None and saved.revision < revision:
            with suppress(ValueError):
                return _from_saved(saved)
        return NO_ANSWERS

    def keep(self, number: int, summary: Summary) -> None:
        """Remember a student's summary, and mark it for `save` if it is well ahead of the saved one."""
        size = summary.nbytes
        if summary.revision - summary.saved_revision >= SAVE_AFTER_ANSWERS and size <= MAX_UNSAVED_BYTES:
            summary = summary._replace(saved_revision=summary.revision)
            with self._unsaved_lock:
                self._unsaved[number] = summary
        if size <= self._memory.maxsize:
            self._memory[number] = summary

    def save(self, store: Store) -> None:
        """Write the marked summaries to the store."""
        with self._unsaved_lock:
            unsaved = dict(self._unsaved)
            self._unsaved.clear()
        if unsaved:
            states = {number: _as_saved(summary) for number, summary in unsaved.items()}
            with store.writing() as transaction:
                transaction.save_states(states, self.fingerprint)


def _as_saved(summary: Summary) -> SavedState:
    assert summary.state is not None
    progress = None if summary.progress is None else json.dumps(summary.progress.to_json())
    return SavedState(summary.revision, summary.state.to_bytes(), progress)


def _from_saved(saved: SavedState) -> Summary:
    progress = None if saved.progress is None else Progress.from_json(json.loads(saved.progress))
    return Summary(StudentState.from_bytes(saved.state), progress, saved.revision, saved.revision)
