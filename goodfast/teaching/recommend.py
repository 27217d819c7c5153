"""Chooses what a student should practise next, and says why. goals.py ranks the questions."""

import math
import zlib
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from goodfast.errors import ArgumentError, require_choice
from goodfast.teaching import goals
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.outlook import Outlook
from goodfast.teaching.profile import Profile

_RANKINGS = {"learn": goals.learn, "review": goals.review, "assess": goals.assess}
GOALS = tuple(_RANKINGS)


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
    seed: Any = None,
) -> pd.DataFrame:
    """`Student.recommend`, from a student's profile.

    `predict` gives the student's chance of success on each of a list of questions. It is called at most once.
    """
    require_choice("goal", goal, GOALS)
    if not isinstance(target, Real) or not 0 <= target <= 1:
        raise ArgumentError(f"target is a chance, from 0 to 1, not {target!r}.")
    if not isinstance(count, Integral) or count < 1:
        raise ArgumentError(f"count must be at least 1, and a whole number, not {count!r}.")
    if not isinstance(seed, Integral | str | None):
        raise ArgumentError(f"seed must be a whole number or text, not {seed!r}.")
    outlook = Outlook(catalogue, profile, timestamp_ms)
    allowed = catalogue.offered & ~(outlook.seen & bool(exclude_seen))
    concepts = np.full(len(catalogue.concept_names), concept is None)
    if concept is not None:
        wanted = catalogue.vocabulary.concepts.codes(profile.concepts(catalogue, concept))
        concepts[wanted[wanted > 0]] = True
        allowed &= concepts[outlook.focus(concepts)]
    if among is not None:
        allowed &= np.isin(np.arange(len(allowed)), catalogue.question_codes(among))
    if course is not None:
        allowed &= catalogue.in_course(course)

    def chances(questions: np.ndarray) -> np.ndarray:
        return predict(catalogue.question_names[questions].tolist()) if len(questions) else np.empty(0)

    # Chance is seeded by the history too, so asking twice gives one answer, and students' lists differ.
    recent = np.flatnonzero(outlook.recency).tolist()
    random = np.random.default_rng([zlib.crc32(ascii(str(seed)).encode()), profile.answers, *recent])
    request = goals.Request(outlook, np.flatnonzero(allowed), concepts, count, target, chances, random)
    chosen, chance, reasons = _RANKINGS[goal](request)
    last_resort = "asked recently, but no other question is left"
    sets = catalogue.vocabulary.usual_set[chosen]
    return pd.DataFrame(
        {
            "question_id": pd.array(catalogue.question_names[chosen], str),
            "concept_id": pd.array([";".join(catalogue.concept_sets[code]) for code in sets], str),
            "probability": chance,
            "seen": outlook.seen[chosen],
            "reason": pd.array(np.where(outlook.recency[chosen], last_resort, reasons).tolist(), str),
        },
        copy=False,
    )
