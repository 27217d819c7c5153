"""Students' states under one model: the recently used in memory, and those of long histories in the store."""

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from goodfast.inference.live.state import StudentState
from goodfast.serve.store import states
from goodfast.serve.store.database import ROW_WAIT_MS, RowLockedError, Store, Transaction
from goodfast.serve.store.states import SavedState
from goodfast.teaching.profile import Profile

# A state is saved in the store once it is this many answers ahead of the saved one. So a student who is not
# in memory costs one saved state and fewer answers than this.
SAVE_AFTER_ANSWERS = 32
MAX_UNSAVED_BYTES = 16 << 20
_ENTRY_BYTES = 400  # what the cache itself spends on each student


class Summary(NamedTuple):
    """What has been computed from a student's answers up to `revision`. Nothing in it is changed later."""

    state: StudentState | None = None
    profile: Profile | None = None  # kept only once the student's mastery has been asked for
    revision: int = 0
    checksum: int = 0  # the sum of those answers' stamps
    saved_revision: int = 0  # of the student's summary in the store

    @property
    def nbytes(self) -> int:
        """About how much memory it takes."""
        return _ENTRY_BYTES + sum(part.nbytes for part in (self.state, self.profile) if part is not None)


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

    def in_memory(self, number: int) -> Summary:
        """The student's summary in memory, or `NO_ANSWERS`."""
        return self._memory.get(number, NO_ANSWERS)

    def in_store(self, transaction: Transaction, numbers: Iterable[int]) -> dict[int, Summary]:
        """By student's number, the summaries that the store has."""
        found = {}
        for number, saved in states.find(transaction, numbers, self.fingerprint).items():
            with suppress(ValueError):  # a damaged one is computed again, like a missing one
                found[number] = _from_saved(saved)
        return found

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
        """Write the marked summaries to the store. They only save time, so no locked row is waited for."""
        with self._unsaved_lock:
            unsaved = dict(self._unsaved)
            self._unsaved.clear()
        if unsaved:
            saved = {number: _as_saved(summary) for number, summary in unsaved.items()}
            with suppress(RowLockedError), store.writing(ROW_WAIT_MS) as transaction:
                states.save(transaction, saved, self.fingerprint)


def _as_saved(summary: Summary) -> SavedState:
    assert summary.state is not None
    profile = None if summary.profile is None else json.dumps(summary.profile.to_json())
    return SavedState(summary.revision, summary.checksum, summary.state.to_bytes(), profile)


def _from_saved(saved: SavedState) -> Summary:
    profile = None if saved.profile is None else Profile.from_json(json.loads(saved.profile))
    return Summary(
        StudentState.from_bytes(saved.state), profile, saved.revision, saved.checksum, saved.revision
    )
