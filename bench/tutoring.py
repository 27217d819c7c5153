"""Simulated students for comparing tutoring policies.

They learn by laws that no policy is told, and that share no code with `goodfast.simulate`, on which the
default model is pretrained. A policy sees only a log of random practice, and its own student's answers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

CONCEPTS, QUESTIONS = 12, 240
START_MS, MINUTE_MS, DAY_MS = 1_700_000_000_000, 60_000, 86_400_000
LESSON = 20  # questions a day
CONCEPT_OF = np.arange(QUESTIONS) % CONCEPTS
QUESTION_IDS = [f"q{question}" for question in range(QUESTIONS)]


@dataclass(frozen=True)
class Laws:
    """How a school's students learn. By default every question teaches alike, until a skill levels off."""

    challenge: bool = False  # a question teaches most when the chance of success is even
    all_or_none: bool = False  # each question has a chance of teaching the whole concept, as in BKT
    prerequisites: bool = False  # a concept is learned only as fast as the one before it is known
    forgetting: bool = False  # part of what was learned is lost each night
    repeat_value: float = 0.8  # a question teaches this share of what it taught the time before


SCHOOLS = {
    "steady practice": Laws(),
    "right challenge": Laws(challenge=True),
    "all or none": Laws(all_or_none=True),
    "prerequisites": Laws(prerequisites=True),
    "forgetting": Laws(forgetting=True),
    "repeats teach as much": Laws(repeat_value=1),
}


class Pupil:
    """One student. The same number gives the same student and the same luck, whichever policy teaches."""

    def __init__(self, laws: Laws, number: int) -> None:
        bank, self._luck = np.random.default_rng(0), np.random.default_rng([1, number])
        self._laws, self._answers = laws, 0
        self._difficulty = bank.normal(0, 0.5, CONCEPTS)[CONCEPT_OF] + bank.normal(0, 0.8, QUESTIONS)
        # Each student already knows about a third of the concepts, and no policy is told which.
        known = self._luck.random(CONCEPTS) < 1 / 3
        self._first = np.where(known, 0.9, self._luck.uniform(0, 0.3, CONCEPTS))
        self._skill = self._first.copy()  # from 0 to 1
        self._aptitude, self._pace = self._luck.normal(0, 0.5), 0.1 * self._luck.lognormal(0, 0.3)
        self._times_asked = np.zeros(QUESTIONS)

    def chances(self) -> np.ndarray:
        """The true chance of success on each question."""
        return 0.1 + 0.87 * expit(self._aptitude + 4.5 * self._skill[CONCEPT_OF] - 1.5 - self._difficulty)

    @property
    def time_ms(self) -> int:
        return START_MS + self._answers // LESSON * DAY_MS + self._answers % LESSON * MINUTE_MS

    def answer(self, question: int) -> bool:
        """Answer a question, and learn from it."""
        laws, concept, chance = self._laws, CONCEPT_OF[question], self.chances()[question]
        right_draw, learning_draw = self._luck.random(2)
        gain = self._pace * laws.repeat_value ** self._times_asked[question]
        if laws.challenge:
            gain *= 5 * chance * (1 - chance)
        if laws.prerequisites and concept % 4:
            gain *= 0.4 + 1.2 * self._skill[concept - 1]
        if laws.all_or_none:
            gain = float(learning_draw < gain)
        self._skill[concept] += gain * (1 - self._skill[concept])
        self._times_asked[question] += 1
        self._answers += 1
        if laws.forgetting and self._answers % LESSON == 0:
            self._skill -= 0.08 * (self._skill - self._first)
        return bool(right_draw < chance)


def random_practice(laws: Laws, students: int, answers: int) -> pd.DataFrame:
    """A log to train on. Its students are none of those whom `teach` is given."""
    rng, rows = np.random.default_rng(2), []
    for number in range(10_000, 10_000 + students):
        pupil = Pupil(laws, number)
        for question in rng.integers(QUESTIONS, size=answers):
            asked = f"s{number}", QUESTION_IDS[question], f"c{CONCEPT_OF[question]}", pupil.time_ms
            rows.append((*asked, int(pupil.answer(question))))
    return pd.DataFrame(rows, columns=["user_id", "question_id", "concept_id", "timestamp", "correct"])


# Given a live student, the time and a source of randomness, a policy returns a question's index.
Policy = Callable[[object, int, np.random.Generator], int]


def _default(student, time_ms, rng):
    return QUESTION_IDS.index(student.recommend(1, timestamp=time_ms)["question_id"][0])


def _nearest_target(student, time_ms, rng):
    """The question whose chance of success is nearest 0.7."""
    return int(np.abs(student.predict(QUESTION_IDS, timestamp=time_ms) - 0.7).argmin())


POLICIES: dict[str, Policy] = {
    "default": _default,
    "random": lambda student, time_ms, rng: int(rng.integers(QUESTIONS)),
    "nearest target": _nearest_target,
}


def teach(tracer, laws: Laws, policy: Policy, numbers: range, answers: int) -> np.ndarray:
    """Each student's gain in their true mean chance of success over the whole bank, in percentage points."""
    gains = []
    for number in numbers:
        pupil, student, rng = Pupil(laws, number), tracer.student(), np.random.default_rng(number)
        before = pupil.chances().mean()
        for _ in range(answers):
            time_ms = pupil.time_ms
            question = policy(student, time_ms, rng)
            student.observe(QUESTION_IDS[question], pupil.answer(question), timestamp=time_ms)
        gains.append(100 * (pupil.chances().mean() - before))
    return np.array(gains)
