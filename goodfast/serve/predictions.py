"""Brings students' states up to date with the store, and predicts for many students in one pass."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from goodfast.data.events import Candidates, Event, in_order
from goodfast.fitted import Fitted
from goodfast.inference.live.advance import advance
from goodfast.inference.live.state import StudentState, fingerprint
from goodfast.serve import metrics
from goodfast.serve.reloading import ServedModel
from goodfast.serve.state_cache import NO_ANSWERS, StateCache, Summary
from goodfast.serve.store import Store, StoredStudent, Transaction
from goodfast.teaching.progress import Progress

# A batch of long histories is split, so that a pass holds no more answers than this, or one student's.
MAX_ANSWERS_IN_A_PASS = 20_000
_NEW_STUDENT = StoredStudent(number=0, revision=0)
_NO_PROGRESS = Progress()


class Query(NamedTuple):
    """A request for predictions or, with no candidates, for the student's progress."""

    user_id: str
    candidates: Candidates | None


class Prediction(NamedTuple):
    """A probability for each candidate, with the model and the up-to-date state that gave them."""

    fitted: Fitted
    state: StudentState
    progress: Progress  # empty unless it has been asked for
    probabilities: np.ndarray


class _Task(NamedTuple):
    query: Query
    student: StoredStudent
    start: Summary
    needs_progress: bool

    @property
    def unread(self) -> int:
        """At most how many answers must be read to bring the student up to date."""
        return self.student.revision - self.start.revision


class Predictor:
    """Predicts from the stored answers. Cached states only make that faster.

    Every batch asks the store how far each student has got, so it sees the answers that any worker has
    acknowledged. `predict` must be called from one thread; `save_states` may be called from another.

    Args:
        model: the model to use.
        store: the students.
        cache_bytes: the memory for states.
    """

    def __init__(self, model: ServedModel, store: Store, cache_bytes: int) -> None:
        self._model, self._store, self._cache_bytes = model, store, cache_bytes
        self.cache = StateCache(fingerprint(model.fitted), cache_bytes)

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """Answer each query from all the answers that are stored now."""
        fitted = self._model.fitted
        if fingerprint(fitted) != self.cache.fingerprint:
            self.cache = StateCache(fingerprint(fitted), self._cache_bytes)
        metrics.BATCHES.observe(len(queries))
        first: dict[str, int] = {}
        for index, query in enumerate(queries):
            first.setdefault(query.user_id, index)
        need_progress = {query.user_id for query in queries if query.candidates is None}
        with self._store.reading() as transaction:
            tasks = self._tasks(transaction, [queries[index] for index in first.values()], need_progress)
            done = self._catch_up(fitted, transaction, tasks)
        predictions = [done[query.user_id] for query in queries]
        # A student who is asked about again in this batch is up to date by now.
        if again := [index for index, query in enumerate(queries) if first[query.user_id] != index]:
            _, chances = advance(fitted, [(predictions[i].state, (), queries[i].candidates) for i in again])
            for index, probabilities in zip(again, chances, strict=True):
                predictions[index] = predictions[index]._replace(probabilities=probabilities)
        return predictions

    def save_states(self) -> None:
        """Write the states that have got well ahead of those in the store."""
        self.cache.save(self._store)

    def _tasks(self, transaction: Transaction, queries: list[Query], need_progress: set[str]) -> deque[_Task]:
        students = transaction.students(query.user_id for query in queries)
        latest = self.cache.latest(transaction, students.values())
        tasks = deque[_Task]()
        for query in queries:
            student = students.get(query.user_id, _NEW_STUDENT)
            start = latest.get(student.number, NO_ANSWERS)
            if start.progress is None and query.user_id in need_progress:
                tasks.append(_Task(query, student, NO_ANSWERS, True))
            else:
                tasks.append(_Task(query, student, start, start.progress is not None))
        return tasks

    def _catch_up(
        self, fitted: Fitted, transaction: Transaction, waiting: deque[_Task]
    ) -> dict[str, Prediction]:
        done = {}
        while waiting:
            group = _next_group(waiting)
            unread = transaction.answers_after(
                {t.student.number: t.start.revision for t in group if t.unread}
            )
            ready = []
            for task in group:
                events = unread.get(task.student.number, [])
                state = task.start.state
                events = in_order(events) if state is None else state.place.sort(events)
                if state is None or state.can_append(events):
                    ready.append((task, events))
                else:  # a late answer belongs among those that the state has taken in
                    start = self.cache.earlier(transaction, task.student.number, task.start.revision)
                    lacks_progress = task.needs_progress and start.progress is None
                    waiting.append(task._replace(start=NO_ANSWERS if lacks_progress else start))
            results = advance(fitted, [(t.start.state, events, t.query.candidates) for t, events in ready])
            for (task, events), state, probabilities in zip(ready, *results, strict=True):
                progress = (
                    _progress_after(fitted, task.start.progress, events) if task.needs_progress else None
                )
                done[task.query.user_id] = Prediction(fitted, state, progress or _NO_PROGRESS, probabilities)
                if task.student is not _NEW_STUDENT:
                    summary = Summary(state, progress, task.student.revision, task.start.saved_revision)
                    self.cache.keep(task.student.number, summary)
        return done


def _next_group(waiting: deque[_Task]) -> list[_Task]:
    group = [waiting.popleft()]
    answers = group[0].unread
    while waiting and (answers := answers + waiting[0].unread) <= MAX_ANSWERS_IN_A_PASS:
        group.append(waiting.popleft())
    return group


def _progress_after(fitted: Fitted, before: Progress | None, events: list[Event]) -> Progress:
    progress = Progress() if before is None else copy(before)  # another thread may be reading `before`
    progress.add(fitted.catalogue, events)
    return progress
