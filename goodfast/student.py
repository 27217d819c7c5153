"""A live student: take in answers one at a time, predict the next, recommend and show mastery."""

import json
import math
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from goodfast.batching.batch import Steps
from goodfast.checkpoint.fitted import Fitted
from goodfast.data.log import Log
from goodfast.errors import ArgumentError, DataError, OutputError
from goodfast.inference import events
from goodfast.inference.events import Candidates, Event
from goodfast.inference.live import Live, predict_together
from goodfast.io.single_values import parse_timestamp
from goodfast.io.write import atomic_output
from goodfast.json_values import json_ready
from goodfast.teaching.progress import Progress, mastery_over_time, mastery_table
from goodfast.teaching.recommend import recommend

STATE_FORMAT = "goodfast student 1"


class Student:
    """Made by `KnowledgeTracer.student`. Asking changes nothing; only `observe` does.

    It keeps the model that it was made with. Any number of students may share one, from any threads.
    """

    def __init__(self, fitted: Fitted, history: Log | None = None) -> None:
        self._fitted, self._live, self._vocabulary = fitted, Live(fitted.model), fitted.vocabulary
        self._lock = threading.RLock()
        self._progress = Progress()
        self._events: list[Event] = []
        if history is not None:
            if (students := len(np.unique(history.student))) > 1:
                raise DataError(
                    f"A history holds one student's rows, and this one holds {students:,} students."
                )
            fitted.check_timestamps(history)
            self._events = events.events_of(history, fitted.vocabulary)

    def __len__(self) -> int:
        return len(self._events)

    def __repr__(self) -> str:
        return f"Student({len(self)} answers, {self._fitted.model.plan.label})"

    def observe(
        self, question: Any, correct: Any, concepts: Any = None, timestamp: Any = None, elapsed_ms: Any = None
    ) -> None:
        """Add the student's next answer. Without `concepts`, a question has those that it had in training."""
        event = events.event(question, correct, concepts, timestamp, elapsed_ms, self._fitted.schema)
        with self._lock:
            self._events.append(event)

    def predict(self, questions: Any, concepts: Any = None, timestamp: Any = None) -> np.ndarray:
        """For each question, the chance of a right answer if it came next."""
        return self._predict(events.candidates(questions, concepts, timestamp, self._fitted.schema))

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

        A concept that is not attempted has its starting value, which is never above 0.75.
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
                    self._live, self._vocabulary = Live(after.model), after.vocabulary
                    self._progress = Progress()

    def _current_progress(self) -> Progress:
        """Mastery catches up only when it is asked for, so that it costs `observe` nothing."""
        self._progress.add(self._fitted.catalogue, self._events[self._progress.answers :])
        return self._progress

    def state(self) -> dict[str, Any]:
        """The student's answers, ready for JSON. Any model can restore them."""
        return {"format": STATE_FORMAT, "answers": json_ready(list(self._events))}

    def save(self, path: str | os.PathLike) -> None:
        """Write `state` to a file. It replaces an earlier state, and no other file."""
        if Path(path).expanduser().is_file():
            try:
                Student.restore(self._fitted, path)
            except DataError:
                raise OutputError(f"{path} is not a saved student, so it is left as it is.") from None
        with atomic_output(path) as temporary:
            temporary.write_text(json.dumps(self.state()), "utf-8")

    @classmethod
    def restore(cls, fitted: Fitted, saved: dict[str, Any] | str | os.PathLike) -> "Student":
        student = cls(fitted)
        try:
            state = saved if isinstance(saved, dict) else json.loads(Path(saved).expanduser().read_bytes())
            if state["format"] != STATE_FORMAT:
                raise ValueError(f"its format is {state['format']!r}")
            student._events = [
                Event(
                    question,
                    tuple(concepts),
                    correct,
                    *(math.nan if t is None else float(t) for t in (at, took)),
                )
                for question, concepts, correct, at, took in state["answers"]
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"This is not a saved student: {error}.") from error
        return student

    def _steps(self, asked: Candidates) -> Steps:
        """Catch up on the observed answers, and make the candidates' tokens."""
        pending = self._events[self._live.count :]
        answers, self._vocabulary = events.encode_events(
            self._vocabulary, pending, asked, self._fitted.timestamps_mark_start
        )
        return self._live.take(answers)

    def _predict(self, asked: Candidates) -> np.ndarray:
        if not asked.questions:
            return np.empty(0)
        with self._lock:
            return self._live.predict(self._steps(asked)).cpu().numpy().astype(np.float64)


def predict_for_class(
    fitted: Fitted, students: Sequence[Student], questions: Iterable[Any], concepts: Any, timestamp: Any
) -> np.ndarray:
    if any(student._fitted is not fitted for student in students):
        raise ArgumentError("Every student must come from this tracer, as it is now fitted.")
    asked = events.candidates(questions, concepts, timestamp, fitted.schema)
    if not students or not asked.questions:
        return np.empty((len(students), len(asked.questions)))

    def tokens(student: Student) -> tuple[Steps | None, Steps]:
        with student._lock:
            queries = student._steps(asked)
            return student._live.window, queries

    probability = predict_together(fitted.model, map(tokens, students))
    return probability.view(len(students), -1).cpu().numpy().astype(np.float64)
