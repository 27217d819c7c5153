"""Replays long histories ahead of need, so that an import or a new model leaves no student slow to serve."""

import time
from collections.abc import Callable

from goodfast.fitted import Fitted
from goodfast.inference.live.state import fingerprint
from goodfast.serve.store import states
from goodfast.serve.store.database import Store

LONG_HISTORY = 128  # replaying this many answers takes about as long as a whole request
STUDENTS_IN_A_SEARCH = 10_000
SEARCH_AGAIN_AFTER_S = 60


class Warmer:
    """Finds each student who has many answers that no saved state includes.

    Args:
        store: the students.
        replay: saves a state for the student with this id, who has at most this many such answers.
    """

    def __init__(self, store: Store, replay: Callable[[Fitted, str, int], object]) -> None:
        self._store, self._replay = store, replay
        self._fingerprint, self._done_until, self._next_search = "", 0, 0.0

    def warm(self, fitted: Fitted, may_go_on: Callable[[], bool]) -> None:
        """Go on through the students from where the last call stopped, for as long as `may_go_on()`."""
        if (current := fingerprint(fitted)) != self._fingerprint:
            self._fingerprint, self._done_until, self._next_search = current, 0, 0.0
        while time.monotonic() >= self._next_search and may_go_on():
            with self._store.reading() as transaction:
                unsaved = states.unsaved_answers(transaction, current, self._done_until, STUDENTS_IN_A_SEARCH)
            if not unsaved:
                self._done_until, self._next_search = 0, time.monotonic() + SEARCH_AGAIN_AFTER_S
            for number, user_id, answers in unsaved:
                if answers >= LONG_HISTORY and not may_go_on():
                    return
                self._done_until = number  # set first, so that after a failure the next call goes past it
                if answers >= LONG_HISTORY:
                    self._replay(fitted, user_id, answers)
