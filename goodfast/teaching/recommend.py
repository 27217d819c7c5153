"""Chooses what a student should practise next, and says why.

Each concept gets a priority from the student's mastery of it. A question scores its best concept's priority,
less a penalty if its chance of success is far from the target. Scores are in arbitrary points.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from goodfast.errors import ArgumentError, require_choice
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.mastery import MASTERED, STATUSES, faded, forgotten_by, share_forgotten, status_codes
from goodfast.teaching.profile import Profile

GOALS = ("learn", "review")
# Priorities when learning: a concept that is started but not mastered comes before a new one.
STARTED, NEW, FINISHED = 1.0, 0.85, -0.5
# Among started concepts the weaker come first, by this much for each unit of mastery still to gain.
WEAKNESS = 1.0
# The current concept is preferred until it has had RUN answers in a row. Then it rests for REST answers.
RUN, STAYING, REST, RESTING = 4, 0.6, 20, -0.8
# A chance of success within SUITABLE of the target costs almost nothing. Beyond that, it costs by distance.
SUITABLE = 0.1
UNSUITABLE = {"learn": 4.0, "review": 1.0}
# A question that the student has answered before is worth less, above all for learning.
SEEN_BEFORE = {"learn": 0.4, "review": 0.1}
# Each further question on one concept costs SAME_CONCEPT more, and near ties are shuffled by up to SHUFFLE.
SAME_CONCEPT, SHUFFLE = 0.3, 0.08
# The network predicts at least this many candidates, which mastery alone picks from a larger catalogue.
SHORTLIST = 256
# To review a history that has no times, each later answer stands for this much time away.
ANSWER_MS = 60_000.0


@dataclass(frozen=True)
class Outlook:
    """A student's standing on each concept in the catalogue, by code. Code 0 stands for having no concept."""

    peak: np.ndarray  # mastery just after the latest answer
    level: np.ndarray  # faded to now
    answers: np.ndarray
    away_ms: np.ndarray  # NaN where the time is unknown
    answers_since: np.ndarray
    run: np.ndarray
    mastered: np.ndarray

    @staticmethod
    def of(catalogue: Catalogue, profile: Profile, timestamp_ms: float) -> "Outlook":
        """The outlook at `timestamp_ms`, or at the student's latest answer if that is NaN."""
        peak, answers, last_seen, last_answer, run = profile.standing_on(catalogue, catalogue.concept_names)
        now = np.fmax.reduce(last_seen) if math.isnan(timestamp_ms) else timestamp_ms
        level = faded(peak, forgotten_by(now, last_seen, catalogue.mastery.fade_rate))
        mastered = status_codes(expit(level), answers) == STATUSES.index("mastered")
        since = profile.answers - last_answer
        return Outlook(expit(peak), level, answers, (now - last_seen).clip(0), since, run, mastered)

    @property
    def staying(self) -> np.ndarray:
        """Whether the student is in the middle of a short run on the concept."""
        return (self.answers > 0) & (self.answers_since == 0) & (self.run < RUN) & ~self.mastered

    def learning_priority(self) -> np.ndarray:
        """Each concept's priority when the goal is to learn."""
        rest = np.where(self.run >= RUN, RESTING * (1 - self.answers_since / REST).clip(0), 0)
        started = np.where(self.mastered, FINISHED, STARTED + np.where(self.staying, STAYING, rest))
        return np.where(self.answers > 0, started + WEAKNESS * (MASTERED - expit(self.level)), NEW)

    def review_priority(self, fade_rate: float) -> np.ndarray:
        """Each concept's loss of mastery, as a share of the largest; -inf for one not attempted."""
        untimed = faded(self.level, share_forgotten(self.answers_since * ANSWER_MS, fade_rate))
        lost = self.peak - expit(np.where(np.isnan(self.away_ms), untimed, self.level))
        return np.where(self.answers > 0, lost / (lost[self.answers > 0].max(initial=0) or 1), -np.inf)

    def reason(self, concept: int, goal: str) -> str:
        """Why a question on this concept was chosen."""
        mastery, away_ms = expit(self.level[concept]), self.away_ms[concept]
        if goal == "review" and round(100 * mastery) < round(100 * self.peak[concept]):
            return f"fading: mastery {self.peak[concept]:.0%} to {mastery:.0%} in {_duration(away_ms)}"
        if goal == "review" and self.answers_since[concept] == 0 and not away_ms > 0:
            return "just practised"
        if goal == "review":
            away = _duration(away_ms) if away_ms > 0 else _counted(self.answers_since[concept], "answer")
            return f"last practised {away} ago"
        if self.answers[concept] == 0:
            return "a new concept" if concept else "a question with no concept"
        if self.mastered[concept]:
            return f"keeps up a mastered concept ({mastery:.0%})"
        if self.staying[concept]:
            return f"continues the current concept ({mastery:.0%})"
        return f"started, not yet mastered ({mastery:.0%})"


def recommend(
    catalogue: Catalogue,
    profile: Profile,
    predict: Callable[[list[str]], np.ndarray],
    count: int = 10,
    *,
    target: float = 0.7,
    concept: Any = None,
    exclude_seen: bool = False,
    timestamp_ms: float = math.nan,
    goal: str = "learn",
    among: Any = None,
    course: Any = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """`Student.recommend`, from a student's profile.

    `predict` gives the student's chance of success on each of a list of questions. It is called at most once.
    """
    require_choice("goal", goal, GOALS)
    if not isinstance(target, Real) or not 0 <= target <= 1:
        raise ArgumentError(f"target is a chance, from 0 to 1, not {target!r}.")
    if not isinstance(count, Integral) or count < 1:
        raise ArgumentError(f"count must be at least 1, and a whole number, not {count!r}.")
    outlook = Outlook.of(catalogue, profile, timestamp_ms)
    learning = goal == "learn"
    priority = (
        outlook.learning_priority() if learning else outlook.review_priority(catalogue.mastery.fade_rate)
    )
    if concept is not None:
        wanted = catalogue.vocabulary.concepts.codes(profile.concepts(catalogue, concept))
        priority[~np.isin(np.arange(len(priority)), wanted[wanted > 0])] = -np.inf

    # A question is judged by its focus, which is its concept of the highest priority.
    focus = _focus_of_sets(catalogue, priority)[catalogue.vocabulary.usual_set]
    seen, recency = np.zeros(len(focus), bool), np.zeros(len(focus), int)
    seen[list(profile.seen)] = True
    recency[list(profile.recent)] = np.arange(1, len(profile.recent) + 1)
    allowed = catalogue.offered & (priority[focus] > -np.inf) & ~(seen & bool(exclude_seen))
    if among is not None:
        allowed &= np.isin(np.arange(len(focus)), catalogue.question_codes(among))
    if course is not None:
        allowed &= catalogue.in_course(course)

    # The shuffle is seeded by the history, so asking twice gives one answer, and students' lists differ.
    shuffle = np.random.default_rng([seed or 0, profile.answers, *profile.recent]).random(len(focus))
    merit = priority[focus] - SEEN_BEFORE[goal] * seen + SHUFFLE * shuffle

    def best_first(questions: np.ndarray, chance: np.ndarray, same_concept: float) -> np.ndarray:
        distance = np.abs(chance - target)
        score = merit[questions] - 0.2 * distance - UNSUITABLE[goal] * (distance - SUITABLE).clip(0)
        # A recent question comes after every other, and the one asked longest ago comes first among them.
        score -= 1e6 * recency[questions]
        return np.argsort(same_concept * _rank_in_group(score, focus[questions]) - score)

    questions = np.flatnonzero(allowed)
    if len(questions) > (shortlist := max(SHORTLIST, 4 * count)):
        offset = np.nan_to_num(catalogue.easiness - catalogue.concept_parameters[0, focus])
        # The network will judge the student better than this guess, so it gets a spread of difficulties.
        spread = np.random.default_rng(profile.answers).uniform(-1, 1, len(questions))
        guess = expit((outlook.level[focus] + offset)[questions] + spread)
        questions = questions[best_first(questions, guess, SAME_CONCEPT / 8)[:shortlist]]
    chance = predict(catalogue.question_names[questions].tolist()) if len(questions) else np.empty(0)
    best = best_first(questions, chance, SAME_CONCEPT)[:count]
    chosen, chance = questions[best], chance[best]

    def reason(question: int, chance: float) -> str:
        if recency[question]:
            return "asked recently, but no other question is left"
        side = "easier" if chance > target else "harder"
        aside = f"; {side} than the target" if abs(chance - target) > SUITABLE else ""
        return outlook.reason(focus[question], goal) + aside

    sets = catalogue.vocabulary.usual_set[chosen]
    return pd.DataFrame(
        {
            "question_id": pd.array(catalogue.question_names[chosen], str),
            "concept_id": pd.array([";".join(catalogue.concept_sets[code]) for code in sets], str),
            "probability": chance,
            "seen": seen[chosen],
            "reason": pd.array(list(map(reason, chosen, chance)), str),
        },
        copy=False,
    )


def _focus_of_sets(catalogue: Catalogue, priority: np.ndarray) -> np.ndarray:
    """For each set of concepts, the member of the highest priority; 0 for the empty set."""
    concept_set, concept = catalogue.set_members
    ascending = np.argsort(priority[concept], kind="stable")
    focus = np.zeros(len(catalogue.concept_sets), np.min_scalar_type(len(priority)))
    focus[concept_set[ascending]] = concept[ascending]  # the last assignment to each set stands
    return focus


def _rank_in_group(score: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each score, how many in its group are higher."""
    order = np.argsort(-score)
    order = order[np.argsort(group[order], kind="stable")]
    size = np.bincount(group)
    rank = np.empty(len(score), int)
    rank[order] = np.arange(len(score)) - (np.cumsum(size) - size)[group[order]]
    return rank


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def _duration(milliseconds: float) -> str:
    for unit, length in (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)):
        if milliseconds >= length:
            return _counted(milliseconds / length, unit)
    return _counted(milliseconds / 1000, "second")
