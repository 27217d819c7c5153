"""Brings students' states up to date with the store, and predicts for many students in one pass."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from goodfast.data.events import Candidates, Event
from goodfast.fitted import Fitted
from goodfast.inference.live.advance import advance
from goodfast.inference.live.state import fingerprint, following
from goodfast.serve import metrics
from goodfast.serve.state_cache import NO_ANSWERS, SAVE_AFTER_ANSWERS, StateCache, Summary
from goodfast.serve.store import answers, students
from goodfast.serve.store.database import Store, Transaction
from goodfast.serve.store.students import StoredStudent
from goodfast.teaching.profile import Profile

# A batch of long histories is split, so that a pass holds no more answers than this, or one student's.
MAX_ANSWERS_IN_A_PASS = 20_000
_NEW_STUDENT = StoredStudent(number=0, revision=0, checksum=0)
_NO_PROBABILITIES = np.empty(0)


class Query(NamedTuple):
    """A request for predictions or, with no candidates, for the student's profile."""

    user_id: str
    candidates: Candidates | None


class Prediction(NamedTuple):
    """A probability for each candidate, with the student's number and their up-to-date summary."""

    number: int
    summary: Summary
    probabilities: np.ndarray

    @property
    def profile(self) -> Profile:
        """The student's profile, if the query asked for it."""
        assert self.summary.profile is not None
        return self.summary.profile


class _Task(NamedTuple):
    query: Query
    student: StoredStudent
    needs_profile: bool
    start: Summary
    source: str  # where `start` came from: memory, the store, or nowhere but the answers

    @property
    def unread(self) -> int:
        """At most how many answers must be read to bring the student up to date."""
        return self.student.revision - self.start.revision

    @property
    def cost(self) -> int:
        """At most how many answers the model must take in."""
        return self.unread + (len(self.start.state.open_bundle) if self.start.state else 0)

    def starting_from(self, summary: Summary, source: str) -> "_Task":
        """This task with another start, or with none if that one cannot serve."""
        # A summary is ahead of its student only if the store was restored from a backup.
        if 0 < summary.revision <= self.student.revision and (summary.profile or not self.needs_profile):
            return self._replace(start=summary, source=source)
        return self._replace(start=NO_ANSWERS, source="answers")


class Tracker:
    """Predicts from the stored answers. Cached states only make that faster.

    Every batch asks the store how far each student has got, so it sees the answers and corrections that any
    worker has acknowledged. One thread uses it, but `save_states` may be called from another.

    Args:
        cache_bytes: the memory for states.
    """

    def __init__(self, cache_bytes: int) -> None:
        self._cache_bytes, self.cache = cache_bytes, StateCache("", 0)

    def predict(
        self,
        fitted: Fitted,
        transaction: Transaction,
        queries: Sequence[Query],
        most_for_each: float = math.inf,
        most_in_all: float = math.inf,
    ) -> list[Prediction | None]:
        """Answer each query from all the answers that the transaction sees.

        A query gets None if more than `most_for_each` answers would have to be replayed for its student, or
        more than `most_in_all` for the students who are not up to date.
        """
        if fingerprint(fitted) != self.cache.fingerprint:
            self.cache = StateCache(fingerprint(fitted), self._cache_bytes)
        first: dict[str, int] = {}
        for index, query in enumerate(queries):
            first.setdefault(query.user_id, index)
        need_profile = {query.user_id for query in queries if query.candidates is None}
        tasks, done = (
            self._tasks(transaction, [queries[i] for i in first.values()], need_profile),
            dict[str, Prediction](),
        )
        while tasks and sum(task.cost for task in tasks) <= most_in_all:
            waiting, tasks = deque(task for task in tasks if task.cost <= most_for_each), []
            while waiting:
                predictions, misplaced = self._catch_up(fitted, transaction, _next_group(waiting))
                done |= predictions
                tasks += self._from_earlier(transaction, misplaced)

        results = [done.get(query.user_id) for query in queries]
        # A student who is asked about again in this batch is up to date by now.
        again = {i: r for i, r in enumerate(results) if r is not None and first[queries[i].user_id] != i}
        if again:
            _, chances = advance(
                fitted, [(result.summary.state, (), queries[i].candidates) for i, result in again.items()]
            )
            for (index, result), probabilities in zip(again.items(), chances, strict=True):
                results[index] = result._replace(probabilities=probabilities)
        return results

    def adopt(self, fitted: Fitted, predictions: Sequence[Prediction]) -> None:
        """Remember the summaries that another tracker has computed with this model, and has saved."""
        for number, summary, _ in predictions:
            if summary.revision and fingerprint(fitted) == self.cache.fingerprint:
                self.cache.keep(number, summary._replace(saved_revision=summary.revision))

    def save_states(self, store: Store) -> None:
        """Write the states that have got well ahead of those in the store."""
        self.cache.save(store)

    def _tasks(self, transaction: Transaction, queries: list[Query], need_profile: set[str]) -> list[_Task]:
        found, tasks = students.find(transaction, (query.user_id for query in queries)), []
        for query in queries:
            student = found.get(query.user_id, _NEW_STUDENT)
            task = _Task(query, student, query.user_id in need_profile, NO_ANSWERS, "answers")
            tasks.append(task.starting_from(self.cache.in_memory(student.number), "memory"))
        far_behind = (task.student.number for task in tasks if task.unread >= SAVE_AFTER_ANSWERS)
        saved = self.cache.in_store(transaction, far_behind)
        for index, task in enumerate(tasks):
            if summary := saved.get(task.student.number):
                tasks[index] = min(task, task.starting_from(summary, "store"), key=lambda each: each.unread)
        return tasks

    def _from_earlier(self, transaction: Transaction, tasks: list[_Task]) -> list[_Task]:
        """These tasks' starts did not fit. After memory comes the store, and then the first answer."""
        saved = self.cache.in_store(transaction, (t.student.number for t in tasks if t.source == "memory"))
        return [task.starting_from(saved.get(task.student.number, NO_ANSWERS), "store") for task in tasks]

    def _catch_up(
        self, fitted: Fitted, transaction: Transaction, tasks: list[_Task]
    ) -> tuple[dict[str, Prediction], list[_Task]]:
        """The predictions by student, and the tasks whose start is no beginning of the student's history."""
        unread = answers.after(transaction, {t.student.number: t.start.revision for t in tasks if t.unread})
        done, ready, misplaced = {}, [], []
        for task in tasks:
            start, arrived = task.start, unread.get(task.student.number, ())
            checksum = start.checksum + sum(answer.stamp for answer in arrived)
            if start is not NO_ANSWERS and checksum != task.student.checksum:  # an earlier answer has changed
                misplaced.append(task)
            elif start.profile and not task.unread and task.query.candidates is None:
                done[task.query.user_id] = self._kept(task, start, _NO_PROBABILITIES)
            elif (events := following(start.state, [answer.event for answer in arrived])) is None:
                misplaced.append(task)  # a late answer belongs among those that the state has taken in
            else:
                ready.append((task, events))
        results = advance(
            fitted, [(task.start.state, events, task.query.candidates) for task, events in ready]
        )
        for (task, events), state, probabilities in zip(ready, *results, strict=True):
            start, student = task.start, task.student
            profile = (
                _profile_after(fitted, start.profile, events) if task.needs_profile or start.profile else None
            )
            summary = Summary(state, profile, student.revision, student.checksum, start.saved_revision)
            done[task.query.user_id] = self._kept(task, summary, probabilities)
        for source, count in Counter(task.source for task in tasks if task.query.user_id in done).items():
            metrics.states_from(source).inc(count)
        return done, misplaced

    def _kept(self, task: _Task, summary: Summary, probabilities: np.ndarray) -> Prediction:
        if task.unread or task.source == "store":
            self.cache.keep(task.student.number, summary)
        return Prediction(task.student.number, summary, probabilities)


def _next_group(waiting: deque[_Task]) -> list[_Task]:
    group = [waiting.popleft()]
    cost = group[0].cost
    while waiting and (cost := cost + waiting[0].cost) <= MAX_ANSWERS_IN_A_PASS:
        group.append(waiting.popleft())
    return group


def _profile_after(fitted: Fitted, before: Profile | None, events: list[Event]) -> Profile:
    if before is not None and not events:
        return before
    profile = Profile() if before is None else copy(before)  # another thread may be reading `before`
    profile.add(fitted.catalogue, events)
    return profile
