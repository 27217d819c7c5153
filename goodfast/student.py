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
from goodfast.io.write import atomic_output
from goodfast.json_values import json_ready
from goodfast.teaching.catalogue import mastery_probe, questions_of

STATE_FORMAT = "goodfast student 1"


class Student:
    """Made by `KnowledgeTracer.student`. Asking changes nothing; only `observe` does.

    It keeps the model that it was made with. Any number of students may share one, from any threads.
    """

    def __init__(self, fitted: Fitted, history: Log | None = None) -> None:
        self._fitted, self._live, self._vocabulary = fitted, Live(fitted.model), fitted.vocabulary
        self._lock = threading.Lock()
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
    ) -> pd.DataFrame:
        """The questions whose chance of success is nearest `target`. `concept` is a name or several."""
        if not 0 <= target <= 1:
            raise ArgumentError(f"target is a chance, from 0 to 1, not {target!r}.")
        if count < 1:
            raise ArgumentError(f"count must be at least 1, not {count!r}.")
        vocabulary = self._fitted.vocabulary
        questions = questions_of(vocabulary, concept)
        seen = {event.question for event in self._events}
        if exclude_seen:
            questions = [question for question in questions if question not in seen]
        probability = self.predict(questions, timestamp=timestamp)
        nearest = np.argsort(np.abs(probability - target), kind="stable")[:count]
        chosen = [questions[i] for i in nearest]
        sets = [(), *vocabulary.sets.names]
        concepts = [";".join(sets[code]) for code in vocabulary.usual_set[vocabulary.questions.codes(chosen)]]
        columns = {"question_id": chosen, "concept_id": concepts, "probability": probability[nearest]}
        return pd.DataFrame(columns | {"seen": [question in seen for question in chosen]})

    def mastery(self, concepts: Any = None) -> pd.Series:
        """For each concept, the mean chance of success on a fixed sample of its questions."""
        probe = mastery_probe(self._fitted.vocabulary, concepts)
        return probe.means(self._predict(probe.asked))

    def mastery_over_time(self, concepts: Any = None, points: int = 50) -> pd.DataFrame:
        """`mastery` at up to `points` evenly spaced moments, indexed by the number of answers given."""
        if points < 2:
            raise ArgumentError(f"points must be at least 2, not {points!r}.")
        probe, replay, rows = mastery_probe(self._fitted.vocabulary, concepts), Student(self._fitted), {}
        for moment in np.unique(np.linspace(0, len(self), points).round().astype(int)).tolist():
            replay._events += self._events[len(replay) : moment]
            rows[moment] = probe.means(replay._predict(probe.asked))
        return pd.DataFrame(rows).T.rename_axis("answers")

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
