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

from goodfast.data.arrivals import Arrivals
from goodfast.data.events import Candidates, Event, merges_copies
from goodfast.data.log import Log
from goodfast.data.log_events import events_of
from goodfast.data.schema import Schema
from goodfast.errors import ArgumentError, DataError, OutputError, require_choice
from goodfast.fitted import Fitted
from goodfast.inference import explanations
from goodfast.inference.live import saved_student
from goodfast.inference.live.advance import advance
from goodfast.inference.live.state import EncodedWindow, StudentState, fingerprint
from goodfast.io.single_values import candidates, correction, event
from goodfast.io.write import atomic_output
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.learner import Learner

logger = logging.getLogger("goodfast")


class Student(Learner):
    """One student's answers, and a model's view of them. `KnowledgeTracer.student` makes one.

    Only `observe` and `amend` change a student. It keeps the model that it was made with, which any number of
    students may share, from any threads. It can be pickled, and a copy goes on independently.

    Args:
        fitted: the trained model.
        history: one student's answers so far, if there are any.
    """

    _state: StudentState | None

    def __init__(self, fitted: Fitted, history: Log | None = None) -> None:
        self._fitted, self._lock = fitted, threading.RLock()
        self._merges_copies = merges_copies(fitted.schema)
        self._start([] if history is None else _events_in(history, fitted), None)

    @classmethod
    def from_events(
        cls, fitted: Fitted, answers: Iterable[Event], state: StudentState | None = None
    ) -> "Student":
        """A student with these distinct `answers`, given in order of arrival.

        `state` saves replaying them. It is used if this model made it from that many answers.
        """
        student = cls(fitted)
        student._start(answers, state)
        return student

    def _start(self, answers: Iterable[Event], state: StudentState | None) -> None:
        self._arrivals = Arrivals(answers)
        self._forget()
        if state and (state.fingerprint, state.count) == (fingerprint(self._fitted), len(self)):
            self._state = state

    def _forget(self) -> None:
        """Drop all that was derived from the history. It is rebuilt when it is next needed."""
        self._state, self._encoded = None, EncodedWindow()
        self._forget_profile()

    @property
    def _events(self) -> list[Event]:
        return self._arrivals.history

    @property
    def _catalogue(self) -> Catalogue:
        return self._fitted.catalogue

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    def __len__(self) -> int:
        with self._lock:
            return len(self._events)

    def __repr__(self) -> str:
        return f"Student({len(self)} answers, {self._fitted.plan.label})"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Student.from_events, (self._fitted, list(self._arrivals.events), self._caught_up())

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
        credit: Any = None,
    ) -> None:
        """Add an answer. Each value is read as the training log's column was read.

        Args:
            question: the question's id.
            correct: 0, 1, False or True.
            concepts: a cell or a list. Without it, the question has the concepts that it had in training.
            timestamp: an answer that arrives late takes its place by this time.
            elapsed_ms: the milliseconds spent on the answer.
            record_id: an answer to this question that has been observed with this id counts once. So does
                an exact copy of an answer that has no id, if their timestamp is precise to the second.
            bundle_id: answers with one id were given together if they are adjacent or have one time. They
                do not see each other.
            features: the values of the model's extra features, by name.
            credit: the share of full marks, from 0 to 1.
        """
        values = question, correct, concepts, timestamp, elapsed_ms, record_id, bundle_id, features, credit
        answer = event(self._schema, *values)
        with self._lock:
            if self._arrivals.add(answer, self._merges_copies):
                self._forget()

    def amend(self, changes: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Correct earlier answers. Either every change is made, or none is.

        Args:
            changes: one change or several. Each has a `record_id`, and either a new `correct` or `credit`,
                or `void=True`. Where the answers to several questions share the id, `question` picks one.
        """
        corrections = []
        one = isinstance(changes, Mapping) or not isinstance(changes, Iterable)
        for change in [changes] if one else changes:
            if not isinstance(change, Mapping):
                raise ArgumentError("A change must be a mapping, such as {'record_id': 7, 'correct': 1}.")
            for key in change:
                require_choice("key", key, ("record_id", "correct", "credit", "void", "question"))
            corrections.append(correction(**{"record_id": None, **change}))
        with self._lock:
            if self._arrivals.amend(corrections):
                self._forget()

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
        asked = candidates(self._fitted.schema, questions, concepts, timestamp, bundle_id, features)
        with self._lock:
            self._warn_of_unknown(asked)
            (self._state,), (chances,) = advance(self._fitted, [self._request(asked)], self._encoded)
        return chances

    def explain(
        self,
        question: Any,
        concepts: Any = None,
        timestamp: Any = None,
        *,
        count: int = 5,
        last: int = 1000,
        bundle_id: Any = None,
        features: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The `count` earlier answers that move the prediction for this question most.

        Their `effect` is the prediction less what it would be without that answer. Only the `last` answers
        are tried. The other arguments are those of `predict`.
        """
        asked = candidates(self._schema, question, concepts, timestamp, bundle_id, features)
        with self._lock:
            return explanations.explain(self._fitted, self._events, asked, count, last)

    def knowledge_over_time(self, concepts: Any = None) -> pd.DataFrame:
        """The predicted chance on a new question of each concept, at the start and after each answer.

        `goodfast.plot_knowledge` draws it.
        """
        with self._lock:
            names = None if concepts is None else list(self.mastery_table(concepts).index)
            return explanations.knowledge_over_time(self._fitted, self._events, names)

    def follow_catalogue(self, before: Fitted, after: Fitted) -> None:
        """Change to `after` if the student has the model `before`. The tracer calls this; users need not."""
        with self._lock:
            if self._fitted is before:
                self._fitted = after
                if after.vocabulary is not before.vocabulary:
                    self._forget()

    def state(self) -> dict[str, Any]:
        """The student's answers and this model's summary of them, for JSON. Any model can restore it."""
        with self._lock:
            return saved_student.to_json(self._arrivals.events, self._caught_up())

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
        """The state, and the answers that it lacks."""
        return self._state, self._events[self._state.count if self._state else 0 :], asked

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
    # A row with no answer only asks for a prediction, so its record id stays free for the answer.
    return events_of(history.select(history.answered), fitted.vocabulary)


def predict_for_class(
    fitted: Fitted, students: Sequence[Student], questions: Iterable[Any], concepts: Any, timestamp: Any
) -> np.ndarray:
    """What `Student.predict` gives for each of `students`, who share the model `fitted`, in few passes.

    `questions`, `concepts` and `timestamp` are as for that method. The result is [students, questions].
    """
    if any(student._fitted.fingerprint != fitted.fingerprint for student in students):
        raise ArgumentError("Every student must come from this tracer, as it is now fitted.")
    asked = candidates(fitted.schema, questions, concepts, timestamp)
    requests, caches = [], []
    for student in students:
        with student._lock:
            requests.append(student._request(asked))
            caches.append(student._encoded)
    states, chances = advance(fitted, requests, every_core=True)
    for student, state, cache in zip(students, states, caches, strict=True):
        with student._lock:
            # Meanwhile another thread may have gone further, or met a late answer and replaced the cache.
            if student._encoded is cache and (student._state is None or student._state.count < state.count):
                student._state = state
    return np.array(chances).reshape(len(students), len(asked.questions))
