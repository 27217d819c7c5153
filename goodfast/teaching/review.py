"""When a student should see each question again."""

from numbers import Real

import numpy as np
import pandas as pd

from goodfast.errors import ArgumentError
from goodfast.teaching import memory
from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.mastery import BREAK_MS, DAY_MS, as_dates
from goodfast.teaching.profile import ANSWER_MS, Card, Profile

# Seeing the answer to a missed question is taken to teach it with this chance.
TAUGHT_BY_A_MISS = 0.5


def due(catalogue: Catalogue, profile: Profile, retention: float = 0.9) -> pd.DataFrame:
    """`Student.due`, from a student's profile. Retired questions are left out."""
    if not isinstance(retention, Real) or not 0.5 <= retention <= 0.99:
        raise ArgumentError(f"retention is a chance, from 0.5 to 0.99, not {retention!r}.")
    cards = profile.card_columns()
    days = memory.days_until(retention, memory.own_stability(profile.reviews, cards.stability))
    due_ms = cards.last_seen + np.maximum(days * DAY_MS, BREAK_MS)
    order = np.lexsort([days, due_ms])
    order = order[np.array([name not in catalogue.retired for name in profile.cards], bool)[order]]
    return pd.DataFrame(
        {
            "question_id": pd.array(list(profile.cards), str)[order],
            "concept_id": pd.array(cards.topic[order], str),
            "due": as_dates(due_ms[order]),
            "last_seen": as_dates(cards.last_seen[order]),
            "answers": cards.answers[order].astype(np.int64),
        },
        copy=False,
    )


def chance_forgotten(profile: Profile, cards: Card, now_ms: float) -> np.ndarray:
    """For each of `Profile.card_columns`, the chance that the student does not know it at `now_ms`."""
    away_ms = np.clip(now_ms - cards.last_seen, 0, None)
    away_ms = np.where(np.isnan(away_ms), (profile.answers - cards.last_answer) * ANSWER_MS, away_ms)
    known = cards.last_credit + TAUGHT_BY_A_MISS * (1 - cards.last_credit)
    stability = memory.own_stability(profile.reviews, np.asarray(cards.stability))
    return 1 - known * memory.recall(away_ms / DAY_MS, stability)
