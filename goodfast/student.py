"""A live student: take in answers one at a time, predict the next, recommend and show mastery."""

import json
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data import events
from goodfast.data.events import Candidates, Event, Place
from goodfast.data.log import Log
from goodfast.data.single_values import parse_timestamp
from goodfast.errors import ArgumentError, DataError, OutputError
from goodfast.fitted import Fitted
from goodfast.inference.live import saved_student
from goodfast.inference.live.advance import EncodedWindow, advance
from goodfast.inference.live.state import StudentState, fingerprint
from goodfast.io.write import atomic_output
from goodfast.teaching.progress import Progress, mastery_over_time, mastery_table
from goodfast.teaching.recommend import recommend

logger = logging.getLogger("goodfast")


class Student:
    """One student's answers, and a model's view of them. `KnowledgeTracer.student` makes one.

    Only `observe` changes a student. It keeps the model that it was made with, which any number of students
    may share, from any threads. It can be pickled, and a copy goes on independently.

    Args:
        fitted: the trained model.
        history: one student's answers so far, if there are any.
    """

    _state: StudentState | None

    def __init__(self, fitted: Fitted, history: Log | None = None) -> None:
        self._fitted, self._lock = fitted, threading.RLock()
        self._start([] if history is None else _events_in(history, fitted), None)

    @classmethod
    def from_events(
        cls, fitted: Fitted, answers: Iterable[Event], state: StudentState | None = None
    ) -> "Student":
        """A student with these `answers`, given in order of arrival and without repeats.

        `state` saves replaying them. It is used if this model made it from that many answers.
        """
        student = cls(fitted)
        student._start(list(answers), state)
        return student

    def _start(self, answers: list[Event], state: StudentState | None) -> None:
        self._arrived, self._record_ids = answers, {answer.record_id for answer in answers}
        self._place = Place().after(answers)[0].at_the_end()  # an answer before this is late
        self._forget()
        if state is not None and (state.fingerprint, state.count) == (
            fingerprint(self._fitted),
            len(answers),
        ):
            self._state = state

    def _forget(self) -> None:
        """Drop all that was derived from the answers. It is rebuilt when it is next needed."""
        self._ordered: list[Event] | None = None
        self._state = None
        self._encoded, self._progress = EncodedWindow(), Progress()

    @property
    def _events(self) -> list[Event]:
        """The answers in the order of the history. Hold the lock while using them."""
        if self._ordered is None:
            self._ordered = events.in_order(self._arrived)
        return self._ordered

    def __len__(self) -> int:
        return len(self._arrived)

    def __repr__(self) -> str:
        return f"Student({len(self)} answers, {self._fitted.model.plan.label})"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Student.from_events, (self._fitted, list(self._arrived), self._caught_up())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Student":
        return copy(self)  # the model, the answers and the state never change, so a copy may share them

    def observe(
        self,
        question: Any,
        correct: Any,
        concepts: Any = None,
        timestamp: Any = None,
        elapsed_ms: Any = None,
        *,
        record_id: Any = None,
        bundle_id: Any = None,
        features: Mapping[str, Any] | None = None,
    ) -> None:
        """Add an answer. Each value is read as the training log's column was read.

        Args:
            question: the question's id.
            correct: 0, 1, False or True.
            concepts: a cell or a list. Without it, the question has the concepts that it had in training.
            timestamp: an answer that arrives late takes its place by this time.
            elapsed_ms: the milliseconds spent on the answer.
            record_id: an answer whose id has been observed before is ignored. So is an exact copy of
                an earlier answer that has no id, if their timestamp is precise to the second.
            bundle_id: adjacent answers with one id were given together, and do not see each other.
            features: the values of the model's extra features, by name.
        """
        values = question, correct, concepts, timestamp, elapsed_ms, record_id, bundle_id, features
        event = events.event(self._fitted.schema, *values)
        with self._lock:
            if event.record_id is not None and event.record_id in self._record_ids:
                return
            may_repeat = event.timestamp <= self._place.latest_time and events.merges_copies(
                self._fitted.schema
            )
            if may_repeat and events.is_copy(event, self._arrived):
                return
            self._record_ids.add(event.record_id)
            self._arrived.append(event)
            self._place, in_turn = self._place.after([event])
            if not in_turn:
                self._forget()
                self._place = self._place.at_the_end()
            elif self._ordered is not None:
                self._ordered.append(event)

    def predict(
        self,
        questions: Any,
        concepts: Any = None,
        timestamp: Any = None,
        *,
        bundle_id: Any = None,
        features: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """For each question, the chance of a right answer if it came next.

        Args:
            questions: an id, or several.
            concepts: one cell for all the questions, or a list with an entry for each.
            timestamp: when they would be asked.
            bundle_id: if the last answers have this id, the questions are predicted without those.
            features: the values of the extra features that are known before an answer, by name.

        Returns:
            A float64 array with one chance for each question.
        """
        asked = events.candidates(self._fitted.schema, questions, concepts, timestamp, bundle_id, features)
        with self._lock:
            self._warn_of_unknown(asked)
            (self._state,), (chances,) = advance(self._fitted, [self._request(asked)], self._encoded)
        return chances

    def recommend(
        self,
        count: int = 10,
        *,
        target: float = 0.7,
        concept: Any = None,
        exclude_seen: bool = False,
        timestamp: Any = None,
        goal: str = "learn",
        among: Any = None,
    ) -> pd.DataFrame:
        """The questions to practise next, best first. A recent one is offered only if no other is left.

        Args:
            count: The most questions to list.
            target: The chance of success to aim for.
            concept: Only questions on this concept, or on any of several.
            exclude_seen: Only questions that the student has never answered.
            timestamp: When the question would be asked. By default, at the student's latest answer.
            goal: "learn" prefers concepts that are started but not mastered, and "review" those fading.
            among: Only these questions.

        Returns:
            The columns question_id, concept_id, probability, seen and reason.
        """
        with self._lock:
            return recommend(
                self._fitted.catalogue,
                self._current_progress(),
                lambda questions: self.predict(questions, timestamp=timestamp),
                count,
                target=target,
                concept=concept,
                exclude_seen=exclude_seen,
                timestamp_ms=parse_timestamp(timestamp, self._fitted.schema),
                goal=goal,
                among=among,
            )

    def mastery(self, concepts: Any = None, timestamp: Any = None) -> pd.Series:
        """The `mastery` column of `mastery_table`, which takes the same arguments.

        A concept that is not attempted has its starting value, which is never above 0.79.
        """
        return self.mastery_table(concepts, timestamp)["mastery"]

    def mastery_table(self, concepts: Any = None, timestamp: Any = None) -> pd.DataFrame:
        """What the student has shown on each concept, judged by their answers on that concept alone.

        Args:
            concepts: One concept or several. By default, all that the model knows or the student has met.
            timestamp: The moment to which mastery has faded. By default it is as the student left it.

        Returns:
            A row for each concept: `mastery` (the chance of success on a typical question), its 90% interval
            from `low` to `high`, `answers`, `last_seen`, and a `status` such as "not attempted".
        """
        moment = parse_timestamp(timestamp, self._fitted.schema)
        with self._lock:
            return mastery_table(self._fitted.catalogue, self._current_progress(), concepts, moment)

    def mastery_over_time(self, concepts: Any = None, points: int = 50) -> pd.DataFrame:
        """`mastery` of `concepts` at up to `points` evenly spaced moments of the history.

        Returns:
            A column for each concept, indexed by the number of answers given.
        """
        with self._lock:
            names = self._current_progress().concepts(self._fitted.catalogue, concepts)
            return mastery_over_time(self._fitted.catalogue, self._events, names, points)

    def follow_catalogue(self, before: Fitted, after: Fitted) -> None:
        """Change to `after` if the student has the model `before`. The tracer calls this; users need not."""
        with self._lock:
            if self._fitted is before:
                self._fitted = after
                if after.vocabulary is not before.vocabulary:
                    self._forget()

    def _current_progress(self) -> Progress:
        """Mastery catches up only when it is asked for, so that it costs `observe` nothing."""
        self._progress.add(self._fitted.catalogue, self._events[self._progress.answers :])
        return self._progress

    def state(self) -> dict[str, Any]:
        """The student's answers and this model's summary of them, for JSON. Any model can restore it."""
        with self._lock:
            return saved_student.to_json(self._arrived, self._caught_up())

    def save(self, path: str | os.PathLike) -> None:
        """Write `state` to the file `path`. It replaces a saved student, but no other file."""
        if Path(path).expanduser().is_file():
            try:
                Student.restore(self._fitted, path)
            except DataError:
                raise OutputError(f"{path} is not a saved student, so it is left as it is.") from None
        with atomic_output(path) as temporary:
            temporary.write_text(json.dumps(self.state()), "utf-8")

    @classmethod
    def restore(cls, fitted: Fitted, saved: dict[str, Any] | str | os.PathLike) -> "Student":
        """The student in `saved`, which is a result of `state` or the path of a file that `save` wrote."""
        try:
            values = saved if isinstance(saved, dict) else json.loads(Path(saved).expanduser().read_bytes())
            return cls.from_events(fitted, *saved_student.from_json(values))
        except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise DataError(f"This is not a saved student: {error}.") from error

    def _request(
        self, asked: Candidates | None
    ) -> tuple[StudentState | None, list[Event], Candidates | None]:
        """The state, and the answers that it lacks. While there is a state, none of those has been late."""
        return (
            self._state,
            self._events[:] if self._state is None else self._arrived[self._state.count :],
            asked,
        )

    def _caught_up(self) -> StudentState:
        (self._state,), _ = advance(self._fitted, [self._request(None)])
        return self._state

    def _warn_of_unknown(self, asked: Candidates) -> None:
        known, sets = self._fitted.vocabulary.questions.code, asked.concepts or [()] * len(asked.questions)
        for question, concepts in zip(asked.questions, sets, strict=True):
            if question not in known and self._fitted.catalogue.is_unknown(question, concepts):
                logger.warning(
                    f"The model does not know the question {question!r}, so it predicts an average one. "
                    "Give its concepts, or make it known with add_questions."
                )
                return


def _events_in(history: Log, fitted: Fitted) -> list[Event]:
    if (students := len(np.unique(history.student))) > 1:
        raise DataError(f"A history holds one student's rows, and this one holds {students:,} students.")
    fitted.check_timestamps(history)
    answers = events.events_of(history, fitted.vocabulary)
    return answers if history.record_id is None else events.keeping_their_order(answers)


def predict_for_class(
    fitted: Fitted, students: Sequence[Student], questions: Iterable[Any], concepts: Any, timestamp: Any
) -> np.ndarray:
    """What `Student.predict` gives for each of `students`, who share the model `fitted`, in few passes.

    `questions`, `concepts` and `timestamp` are as for that method. The result is [students, questions].
    """
    if any(student._fitted.fingerprint != fitted.fingerprint for student in students):
        raise ArgumentError("Every student must come from this tracer, as it is now fitted.")
    asked = events.candidates(fitted.schema, questions, concepts, timestamp)
    requests, caches = [], []
    for student in students:
        with student._lock:
            requests.append(student._request(asked))
            caches.append(student._encoded)
    states, chances = advance(fitted, requests)
    for student, state, cache in zip(students, states, caches, strict=True):
        with student._lock:
            # Meanwhile another thread may have gone further, or met a late answer and replaced the cache.
            if student._encoded is cache and (student._state is None or student._state.count < state.count):
                student._state = state
    return np.array(chances).reshape(len(students), len(asked.questions))
