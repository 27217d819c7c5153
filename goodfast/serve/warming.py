"""Replays long histories ahead of need, so that an import or a new model leaves no student slow to serve."""

import time
from collections.abc import Callable

from goodfast.data.events import Candidates
from goodfast.inference.live.state import fingerprint
from goodfast.serve.predictions import Predictor, Query
from goodfast.serve.reloading import ServedModel
from goodfast.serve.store import Store

LONG_HISTORY = 128  # replaying this many answers takes about as long as a whole request
STUDENTS_IN_A_SEARCH = 10_000
SEARCH_AGAIN_AFTER_S = 60


class Warmer:
    """Saves a state for each student who has many answers that no saved state includes.

    Args:
        model: the model to use.
        store: the students.
    """

    def __init__(self, model: ServedModel, store: Store) -> None:
        self._model, self._store = model, store
        self._predictor = Predictor(model, store, cache_bytes=0)
        self._fingerprint, self._done_until, self._next_search = "", 0, 0.0

    def warm(self, may_go_on: Callable[[], bool]) -> None:
        """Go on through the students from where the last call stopped, for as long as `may_go_on()`."""
        if (current := fingerprint(self._model.fitted)) != self._fingerprint:
            self._fingerprint, self._done_until, self._next_search = current, 0, 0.0
        while time.monotonic() >= self._next_search and may_go_on():
            with self._store.reading() as transaction:
                unsaved = transaction.unsaved_answers(current, self._done_until, STUDENTS_IN_A_SEARCH)
            if not unsaved:
                self._done_until, self._next_search = 0, time.monotonic() + SEARCH_AGAIN_AFTER_S
            for number, user_id, answers in unsaved:
                if answers >= LONG_HISTORY and not may_go_on():
                    return
                self._done_until = number  # set first, so that a student who fails holds up no other
                if answers >= LONG_HISTORY:
                    self._predictor.predict([Query(user_id, Candidates([]))])
                    self._predictor.save_states()
