"""A student's standing on each of a catalogue's concepts and questions, at one moment."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.teaching.catalogue import Catalogue
from goodfast.teaching.mastery import BREAK_ANSWERS, STATUSES, is_break
from goodfast.teaching.profile import Profile


class Outlook:
    """A profile as arrays, by the catalogue's codes. Concept 0 stands for having no concept.

    Args:
        catalogue: The questions on offer.
        profile: The student.
        timestamp_ms: The moment, or NaN for that of the student's latest answer.
    """

    def __init__(self, catalogue: Catalogue, profile: Profile, timestamp_ms: float) -> None:
        self.catalogue, self.profile, self.cards = catalogue, profile, _dated(profile.card_columns())
        latest = np.fmax.reduce(self.cards.last_seen, initial=profile.timestamp)
        self.now_ms = latest if math.isnan(timestamp_ms) else timestamp_ms
        self._card_codes = catalogue.vocabulary.questions.codes(list(profile.cards))

        self.standings = profile.standing_on(catalogue, catalogue.concept_names)
        self.attempted = self.standings.answers > 0
        self.mastery = self.standings.mastery(catalogue.mastery.pace, self.now_ms)
        self.mastered = self.standings.status_codes(self.mastery) == STATUSES.index("mastered")

    def by_question(self, of_cards: np.ndarray, unseen: float = 0) -> np.ndarray:
        """A value for each card, as one for each question."""
        values = np.full(len(self.catalogue.question_names), unseen, of_cards.dtype)
        values[self._card_codes] = of_cards
        return values

    def by_concept(self, field: str) -> np.ndarray:
        """A field of `Standing`, with 0 for a concept that is not attempted."""
        values, standings = np.zeros(len(self.mastery)), self.profile.standings
        codes = self.catalogue.vocabulary.concepts.codes(list(standings))
        values[codes] = [getattr(standing, field) for standing in standings.values()]
        values[0] = 0
        return values

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether the student has answered each question."""
        return self.by_question(self.cards.answers > 0)

    @cached_property
    def solved(self) -> np.ndarray:
        """Whether they have ever earned full marks on it."""
        return self.by_question(self.cards.best_credit == 1)

    @cached_property
    def recency(self) -> np.ndarray:
        """Above 0 for a question among the last few answers with no break since, and highest for the last."""
        between = self.profile.answers - self.cards.last_answer
        rested = is_break(self.now_ms - self.cards.last_seen, between)
        return self.by_question((BREAK_ANSWERS - between).clip(0) * ~rested)

    def focus(self, priority: np.ndarray) -> np.ndarray:
        """For each question, its concept of the highest `priority`; 0 if it has none."""
        concept_set, concept = self.catalogue.set_members
        ascending = np.argsort(priority[concept], kind="stable")
        focus = np.zeros(len(self.catalogue.concept_sets), np.min_scalar_type(len(priority)))
        focus[concept_set[ascending]] = concept[ascending]  # the last assignment to each set stands
        return focus[self.catalogue.vocabulary.usual_set]


def _dated(cards: Any) -> Any:
    """An answer with no time is at least as old as those that follow it, so it takes the next one's time."""
    if not (untimed := np.isnan(cards.last_seen)).any():
        return cards
    newest_first = np.argsort(cards.last_answer)[::-1]
    next_time = np.empty(len(newest_first))
    next_time[newest_first] = np.fmin.accumulate(cards.last_seen[newest_first])
    return cards._replace(last_seen=np.where(untimed, next_time, cards.last_seen))
