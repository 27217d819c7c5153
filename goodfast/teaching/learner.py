"""The part of a live student that teaches: mastery, ability, reviews and what to practise next."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.events import Event
from goodfast.data.schema import Schema
from goodfast.io.single_values import parse_timestamp
from goodfast.teaching.ability import Ability, ability
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.profile import Profile
from goodfast.teaching.recommend import recommend
from goodfast.teaching.review import due
from goodfast.teaching.tables import mastery_over_time, mastery_table


class Learner(ABC):
    """The methods of `Student` that follow from their answers and a catalogue.

    A subclass holds `_lock` whenever it changes the answers. It calls `_forget_profile` at the start, and
    after any change but a new answer at the end of `_events`.
    """

    _lock: AbstractContextManager

    @property
    @abstractmethod
    def _catalogue(self) -> Catalogue: ...

    @property
    @abstractmethod
    def _schema(self) -> Schema: ...

    @property
    @abstractmethod
    def _events(self) -> list[Event]:
        """The answers in the order of the history."""

    @abstractmethod
    def predict(self, questions: Any, concepts: Any = None, timestamp: Any = None) -> np.ndarray:
        """For each question, the chance of a right answer if it came next."""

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
        course: Any = None,
        seed: Any = None,
    ) -> pd.DataFrame:
        """The questions to practise next, best first. A recent one is offered only if no other is left.

        Args:
            count: The most questions to list.
            target: The chance of success to aim for.
            concept: Only questions on this concept, or on any of several.
            exclude_seen: Only questions that the student has never answered.
            timestamp: When the question would be asked. By default, at the student's latest answer.
            goal: "learn" prefers concepts that are started but not mastered, "review" the questions that are
                likeliest to be forgotten, and "assess" those that tell most about `ability`.
            among: Only these questions.
            course: Only the questions of this course, or of any of several.
            seed: A number or text, such as the student's id, that picks among choices that are about as good.

        Returns:
            The columns question_id, concept_id, probability, seen and reason.
        """
        with self._lock:
            return recommend(
                self._catalogue,
                self._current_profile(),
                lambda questions: self.predict(questions, timestamp=timestamp),
                count,
                target=target,
                concept=concept,
                exclude_seen=exclude_seen,
                timestamp_ms=parse_timestamp(timestamp, self._schema),
                goal=goal,
                among=among,
                course=course,
                seed=seed,
            )

    def mastery(self, concepts: Any = None, timestamp: Any = None) -> pd.Series:
        """The `mastery` column of `mastery_table`, which takes the same arguments.

        A concept that is not attempted has its starting value, which is never above 0.79.
        """
        return self.mastery_table(concepts, timestamp)["mastery"]

    def mastery_table(self, concepts: Any = None, timestamp: Any = None) -> pd.DataFrame:
        """What the student has shown on each concept. Their other work sets only where a concept starts.

        Args:
            concepts: One concept or several. By default, all that the model knows or the student has met.
            timestamp: The moment to which mastery has faded. By default it is as the student left it.

        Returns:
            A row for each concept: `mastery` (the chance of success on a typical question), its 90% interval
            from `low` to `high`, `answers`, `last_seen`, and a `status` such as "not attempted".
        """
        moment = parse_timestamp(timestamp, self._schema)
        with self._lock:
            return mastery_table(self._catalogue, self._current_profile(), concepts, moment)

    def mastery_over_time(self, concepts: Any = None, points: int = 50) -> pd.DataFrame:
        """`mastery` of `concepts` at up to `points` evenly spaced moments of the history.

        Returns:
            A column for each concept, indexed by the number of answers given.
        """
        with self._lock:
            names = self._current_profile().concepts(self._catalogue, concepts)
            return mastery_over_time(self._catalogue, self._events, names, points)

    def ability(self) -> Ability:
        """The student's overall ability, in log-odds above an average student's, with its 90% interval."""
        with self._lock:
            return ability(self._catalogue, self._current_profile())

    def due(self, retention: float = 0.9) -> pd.DataFrame:
        """When each question that the student has answered should be reviewed, soonest first.

        Args:
            retention: A question is due once the chance of remembering it has fallen to this.

        Returns:
            The columns question_id, concept_id, due, last_seen and answers. Dates need timestamps.
        """
        with self._lock:
            return due(self._catalogue, self._current_profile(), retention)

    def _forget_profile(self) -> None:
        self._profile = Profile()

    def _current_profile(self) -> Profile:
        """The profile catches up only when it is asked for, so that it costs `observe` nothing."""
        self._profile.add(self._catalogue, self._events[self._profile.answers :])
        return self._profile
