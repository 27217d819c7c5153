"""Live students' mastery, as tables."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.events import Event
from goodfast.errors import ArgumentError
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.profile import Profile, Standing, stacked


def mastery_table(
    catalogue: Catalogue, profile: Profile, concepts: Any = None, timestamp_ms: float = math.nan
) -> pd.DataFrame:
    """`Student.mastery_table`, from a student's profile. A `timestamp_ms` of NaN means no more fading."""
    names = profile.concepts(catalogue, concepts)
    columns = profile.standing_on(catalogue, names).columns(catalogue.mastery.pace, timestamp_ms)
    return pd.DataFrame(columns, pd.Index(names, dtype=str, name="concept_id"), copy=False)


def group_mastery(
    catalogue: Catalogue,
    profiles: Mapping[str, Profile],
    concepts: Any = None,
    timestamp_ms: float = math.nan,
) -> pd.DataFrame:
    """`KnowledgeTracer.class_mastery`, from students' profiles by id. The students keep their order."""
    wanted = None
    if concepts is not None:
        anyone = Profile(
            standings={n: s for profile in profiles.values() for n, s in profile.standings.items()}
        )
        wanted = set(anyone.concepts(catalogue, concepts))
    students, names = [], []
    standings: list[Standing] = []
    for student, profile in profiles.items():
        attempted = sorted(profile.standings if wanted is None else wanted.intersection(profile.standings))
        students += [student] * len(attempted)
        names += attempted
        standings += map(profile.standings.__getitem__, attempted)
    ids = {"user_id": pd.array(students, str), "concept_id": pd.array(names, str)}
    return pd.DataFrame(ids | stacked(standings).columns(catalogue.mastery.pace, timestamp_ms), copy=False)


def mastery_over_time(
    catalogue: Catalogue, answers: Sequence[Event], concepts: Sequence[str], points: int
) -> pd.DataFrame:
    """`Student.mastery_over_time`, for concepts that have been checked."""
    if not isinstance(points, Integral) or points < 2:
        raise ArgumentError(f"points must be at least 2, and a whole number, not {points!r}.")
    moments = np.unique(np.linspace(0, len(answers), min(points, len(answers) + 1)).round().astype(int))
    labels = pd.Index(moments, name="answers"), pd.Index(concepts, dtype=str, name="concept_id")
    return pd.DataFrame(mastery_after(catalogue, answers, concepts, moments)[0], *labels)


def mastery_after(
    catalogue: Catalogue, answers: Sequence[Event], concepts: Sequence[str], counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[counts, concepts]: mastery after each rising number of answers, and whether it was attempted."""
    profile, moments = Profile(), []
    for count in counts.tolist():
        profile.add(catalogue, answers[profile.answers : count])
        moments.append(profile.standing_on(catalogue, concepts))
    mastery = [standings.mastery(catalogue.mastery.pace, math.nan) for standings in moments]
    return np.array(mastery), np.array([standings.answers > 0 for standings in moments])
