"""Simulated learners of flashcards, for comparing schedules of review.

They forget by laws that no scheduler is told, and that share no code with goodfast's.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.special import expit

CARDS, NEW_EACH_DAY, DAYS = 200, 4, 240
START = datetime(2026, 1, 1, tzinfo=UTC)


class HalfLife:
    """Exponential forgetting, whose half-life grows with each recall and shrinks with each lapse."""

    def __init__(self, rng, pace):
        self.half_life, self.last = 8 * pace * rng.lognormal(0, 0.6), 0
        self.growth = 1 + rng.lognormal(0.4, 0.3)

    def chance(self, day):
        return 2 ** (-(day - self.last) / self.half_life)

    def study(self, day, recalled):
        if recalled is not None:
            self.half_life *= self.growth if recalled else 0.8
        self.last = day


class Traces:
    """Pavlik and Anderson's model: each study leaves a trace, which fades faster if it came too soon."""

    def __init__(self, rng, pace):
        self.ease, self.traces = 0.35 + 0.2 * np.log(pace) + rng.normal(0, 0.2), []

    def _strength(self, day):
        return sum((day - when) ** -decay for when, decay in self.traces)

    def chance(self, day):
        return expit((np.log(self._strength(day)) + self.ease) / 0.25)

    def study(self, day, recalled):
        self.traces.append((day, 0.25 + 0.2 * self._strength(day)))


class Spacing:
    """A power law whose scale grows with the gap that was bridged, and which a lapse halves."""

    def __init__(self, rng, pace):
        self.scale, self.last = 12 * pace * rng.lognormal(0, 0.7), 0

    def chance(self, day):
        return (1 + (day - self.last) / self.scale) ** -0.7

    def study(self, day, recalled):
        if recalled is not None:
            self.scale = self.scale + 12 * (day - self.last) ** 0.9 if recalled else max(self.scale / 2, 3)
        self.last = day


LAWS = {"half-life": HalfLife, "traces": Traces, "spacing": Spacing}


class Goodfast:
    def __init__(self, tracer, retention):
        self.student, self.retention = tracer.student(), retention

    def due(self, now):
        table = self.student.due(self.retention)
        return table.question_id[table.due <= now].astype(int).tolist()

    def observe(self, card, recalled, now):
        self.student.observe(card, recalled, "words", timestamp=now)


class Fsrs:
    """py-fsrs with its default parameters. There is one sitting a day, so it has no steps of minutes."""

    def __init__(self, retention):
        import fsrs

        steps = {"learning_steps": (), "relearning_steps": (), "enable_fuzzing": False}
        self.fsrs, self.scheduler, self.cards = fsrs, fsrs.Scheduler(desired_retention=retention, **steps), {}

    def due(self, now):
        return [number for number, card in self.cards.items() if card.due <= now]

    def observe(self, card, recalled, now):
        rating = self.fsrs.Rating.Good if recalled else self.fsrs.Rating.Again
        before = self.cards.get(card) or self.fsrs.Card(card, due=now)
        self.cards[card], _ = self.scheduler.review_card(before, rating, now)


def follow(law, scheduler, number):
    """One learner's reviews for each card, and their mean true chance of recall over all cards and days.

    Each morning they review what will be due by the evening, and meet a few new cards. They get about 60% of
    those right at first, and remember those better.
    """
    rng = np.random.default_rng([7, number])
    pace, known = rng.lognormal(0, 0.5), rng.random(CARDS) < 0.6
    memories, reviews, kept = [law(rng, pace * (2 if each else 0.5)) for each in known], 0, []
    for day in range(DAYS):
        now, met = START + timedelta(day), min(day * NEW_EACH_DAY, CARDS)
        chances = [memory.chance(day) for memory in memories[:met]]
        kept += chances
        for card in scheduler.due(now + timedelta(hours=12)) if met else ():
            recalled = bool(rng.random() < chances[card])
            memories[card].study(day, recalled)
            scheduler.observe(card, recalled, now)
            reviews += 1
        for card in range(met, min(met + NEW_EACH_DAY, CARDS)):
            memories[card].study(day, None)
            scheduler.observe(card, bool(known[card]), now)
    return reviews / CARDS, np.mean(kept)
