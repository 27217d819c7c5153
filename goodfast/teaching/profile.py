"""All that teaching needs to know of one student, kept up to date answer by answer."""

import math
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from goodfast.data.events import Event
from goodfast.errors import DataError, unknown
from goodfast.features.rasch import chance_of
from goodfast.teaching import mastery, memory
from goodfast.teaching.belief import (
    LEVELS,
    bell,
    drifted,
    likelihood,
    mean_mastery,
    normalised,
    odds_at_levels,
)
from goodfast.teaching.catalogue import Catalogue, id_list
from goodfast.teaching.mastery import DAY_MS, Standings

# Raise this whenever a profile's fields or rules change. Stored profiles are then rebuilt from their answers.
LAYOUT = 2
# Where times are missing, each later answer stands for this much time away from a question.
ANSWER_MS = 60_000.0


class Standing(NamedTuple):
    """Where a student stands on one concept. The first fields are those of `Standings`."""

    belief: np.ndarray
    peak: float
    answers: int = 0
    evidence: float = 0.0
    last_seen: float = math.nan
    unrecalled_ms: float = 0.0
    last_answer: int = 0  # how many answers they had given, on any concept, with the latest on this one
    run: int = 0  # how many consecutive answers, ending with that one, were on this concept
    # The step of that answer: the mastery before it, and its answers' credit gained and lost, and evidence.
    before_step: float = 0.0
    earned: float = 0.0
    missed: float = 0.0
    practised: float = 0.0


class Card(NamedTuple):
    """A student's history with one question."""

    topic: str  # its concepts, joined by semicolons
    easiness: float  # its own, or else its concepts'
    answers: int = 0
    evidence: float = 0.0  # the answers, with repeats discounted
    earned: float = 0.0  # their credit, discounted alike
    best_credit: float = 0.0
    last_credit: float = 0.0
    last_seen: float = math.nan  # milliseconds
    last_answer: int = 0  # how many answers they had given, to any question, with the latest to this one
    repeats: int = 0  # since the last break
    stability: float = 0.0
    lapses: float = 0.0


@dataclass(eq=False)
class Profile:
    """A student's standings and cards, under one model's vocabulary and mastery tables.

    Its size is bounded by the numbers of concepts and questions, however many answers it has taken in.
    """

    answers: int = 0
    standings: dict[str, Standing] = field(default_factory=dict)  # by concept, for those attempted
    cards: dict[str, Card] = field(default_factory=dict)  # by question
    reviews: np.ndarray = field(default_factory=lambda: memory.NO_REVIEWS)
    # The sums behind `ability_so_far`.
    surprise: float = 0.0
    information: float = 0.0
    # The latest answer's time and bundle, and the number of answers and the ability before its step.
    timestamp: float = math.nan
    bundle_id: str | None = None
    before_step: int = 0
    ability_before_step: float = 0.0

    def __copy__(self) -> "Profile":
        return replace(self, standings=self.standings.copy(), cards=self.cards.copy())

    @property
    def nbytes(self) -> int:
        """About how much memory this takes."""
        return 2000 + 800 * len(self.standings) + 400 * len(self.cards)

    def add(self, catalogue: Catalogue, answers: Iterable[Event]) -> None:
        """Take in the student's next answers, in order."""
        concept_code, parameters = catalogue.vocabulary.concepts.code, catalogue.concept_parameters
        for answer in answers:
            bundled = answer.bundle_id is not None and answer.bundle_id == self.bundle_id
            if not bundled and answer.timestamp != self.timestamp:
                self.before_step, self.ability_before_step = self.answers, self.quick_ability
            self.timestamp, self.bundle_id = answer.timestamp, answer.bundle_id

            question, code, concepts = catalogue.identify(answer.question, answer.concepts)
            own = [parameters[concept_code.get(name, 0)].tolist() for name in concepts]
            easiness = catalogue.easiness.item(code)
            typical = [each[0] for each in own or parameters[:1].tolist()]
            expected = sum(typical) / len(typical) if math.isnan(easiness) else easiness
            credit = answer.correct if math.isnan(answer.credit) else answer.credit
            weight = 1.0
            if question:
                weight = self._add_to_card(catalogue, question, ";".join(concepts), expected, credit)
            for name, (usual, *learning) in zip(concepts, own, strict=True):
                offset = 0.0 if math.isnan(easiness) else easiness - usual
                self._add_to_standing(name, catalogue.mastery.pace, learning, offset, credit, weight)
            chance = float(chance_of(expected))
            self.surprise += weight * (credit - chance)
            self.information += weight * chance * (1 - chance)
            self.answers += 1

    @property
    def quick_ability(self) -> float:
        """The estimate of ability that sets where a concept starts."""
        return mastery.ability_so_far(self.surprise, self.information)

    def _add_to_card(
        self, catalogue: Catalogue, question: str, topic: str, easiness: float, credit: float
    ) -> float:
        """Returns how much the answer counts. Where a log names no questions, none is seen to come again."""
        old = self.cards.get(question) or Card(topic, easiness)
        gap_ms, between = self.timestamp - old.last_seen, self.answers - old.last_answer
        rested = not old.answers or mastery.is_break(gap_ms, between)
        repeats = 0 if rested else old.repeats + 1
        weight = mastery.answer_weight(repeats * catalogue.vocabulary.has_questions)
        stability = memory.first_stability(credit)
        if old.answers:
            days = (between * ANSWER_MS if math.isnan(gap_ms) else max(gap_ms, 0)) / DAY_MS
            stability = memory.stability_after(old.stability, old.lapses, days, credit)
            if gap_ms >= mastery.BREAK_MS:
                self.reviews = memory.after_review(self.reviews, old.stability, days, credit)
        self.cards[question] = Card(
            topic,
            easiness,
            old.answers + 1,
            old.evidence + weight,
            old.earned + weight * credit,
            max(old.best_credit, credit),
            credit,
            self.timestamp,
            self.answers + 1,
            repeats,
            stability,
            old.lapses + rested * (1 - credit),
        )
        return weight

    def _add_to_standing(
        self,
        name: str,
        pace: mastery.Pace,
        learning: list[float],
        offset: float,
        credit: float,
        weight: float,
    ) -> None:
        usual_start, change = learning
        if (old := self.standings.get(name)) is None:
            level = mastery.starting_level(usual_start, self.ability_before_step, pace)
            old = Standing(bell(level, pace.spread), float(mastery.starting_mastery(level, pace)))
        belief, (before, earned, missed, practised) = old.belief, old[-4:]
        if old.last_answer <= self.before_step:
            belief = drifted(belief, mastery.chance_of_moving(pace.change * change, practised), pace.growth)
            before, earned, missed, practised = old.peak, 0.0, 0.0, 0.0
        belief = normalised(belief * likelihood(odds_at_levels(offset), credit, weight))
        step = before, earned + credit, missed + (1 - credit)
        # A comparison with NaN is false, so a missing time makes no gap and moves no clock.
        time, later = self.timestamp, self.timestamp > old.last_seen
        self.standings[name] = Standing(
            belief,
            mastery.bounded(float(mean_mastery(belief)), *step),
            old.answers + 1,
            old.evidence + weight,
            time if later or math.isnan(old.last_seen) else old.last_seen,
            mastery.unrecalled_after(old.unrecalled_ms, time - old.last_seen if later else 0.0, credit),
            self.answers + 1,
            old.run + 1 if old.last_answer == self.answers else 1,
            *step,
            practised + weight,
        )

    def to_json(self) -> dict[str, Any]:
        """JSON values from which `from_json` restores it, for use under the same model."""
        beliefs = [standing.belief for standing in self.standings.values()]
        tables = {
            "beliefs": beliefs,
            "standings": [standing[1:] for standing in self.standings.values()],
            "cards": [card[1:] for card in self.cards.values()],
            "reviews": self.reviews,
            "numbers": [getattr(self, name) for name in _NUMBERS],
        }
        return {
            "layout": LAYOUT,
            "concepts": list(self.standings),
            "topics": {question: card.topic for question, card in self.cards.items()},
            "bundle_id": self.bundle_id,
            **{name: b64encode(np.array(table, "<f8").tobytes()).decode() for name, table in tables.items()},
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Profile":
        """The profile that `to_json` described. It raises `DataError` for one of another layout."""
        if saved.get("layout") != LAYOUT:
            raise DataError("This profile has another layout. Build it again from the student's answers.")

        def table(name: str, width: int) -> np.ndarray:
            return np.frombuffer(b64decode(saved[name]), "<f8").reshape(-1, width)

        answers, before_step, *numbers = table("numbers", len(_NUMBERS))[0].tolist()
        named: Any = dict(zip(_NUMBERS, [int(answers), int(before_step), *numbers], strict=True))
        profile = Profile(reviews=table("reviews", 1)[:, 0], bundle_id=saved["bundle_id"], **named)
        rows = table("standings", len(Standing._fields) - 1).tolist()
        for name, belief, row in zip(saved["concepts"], table("beliefs", len(LEVELS)), rows, strict=True):
            profile.standings[name] = Standing(belief, *row)
        rows = table("cards", len(Card._fields) - 1).tolist()
        for (question, topic), row in zip(saved["topics"].items(), rows, strict=True):
            profile.cards[question] = Card(topic, *row)
        return profile

    def concepts(self, catalogue: Catalogue, chosen: Any = None) -> list[str]:
        """The sorted names of the `chosen` concepts, or of all that the model or the student knows."""
        known = catalogue.vocabulary.concepts.code
        names = [*known, *self.standings] if chosen is None else id_list(chosen, "concept")
        for name in names:
            if name not in known and name not in self.standings:
                raise unknown("concept", name, self.concepts(catalogue))
        return sorted(set(names))

    def standing_on(self, catalogue: Catalogue, concepts: Sequence[str]) -> Standings:
        """The standings on these concepts. One that is not attempted stands where it would now start."""
        usual_start = catalogue.concept_parameters[catalogue.vocabulary.concepts.codes(concepts), 1]
        pace = catalogue.mastery.pace
        peak = mastery.starting_mastery(mastery.starting_level(usual_start, self.quick_ability, pace), pace)
        answers, evidence, unrecalled_ms = np.zeros((3, len(concepts)))
        columns = peak, answers, evidence, np.full(len(concepts), np.nan), unrecalled_ms
        attempted = [i for i, name in enumerate(concepts) if name in self.standings]
        belief, *shown = stacked([self.standings[concepts[i]] for i in attempted])
        for column, own in zip(columns, shown, strict=True):
            column[attempted] = own
        return Standings(belief, *columns)

    def card_columns(self) -> Any:
        """A `Card` whose fields are arrays, with an entry for each of `cards`."""
        topics, *numbers = zip(*self.cards.values(), strict=True) if self.cards else [()] * len(Card._fields)
        return Card._make([np.array(topics, object), *np.array(numbers, np.float64)])


_NUMBERS = ("answers", "before_step", "surprise", "information", "timestamp", "ability_before_step")


def stacked(standings: Sequence[Standing]) -> Standings:
    """Single standings as columns."""
    beliefs = np.array([each.belief for each in standings]).reshape(-1, len(LEVELS)).T
    width = len(Standings._fields)
    return Standings(beliefs, *np.array([each[1:width] for each in standings]).reshape(-1, width - 1).T)
