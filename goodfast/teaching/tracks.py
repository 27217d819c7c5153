"""Follows the mastery of many students at once. profile.py does the same for one, answer by answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers, first_of_run, opens_run, ranges
from goodfast.features.rasch import chance_of
from goodfast.teaching.belief import bell, drifted, likelihood, mean_mastery, normalised, odds_at_levels
from goodfast.teaching.mastery import (
    MasteryModel,
    Pace,
    Standings,
    ability_so_far,
    answer_weight,
    bounded,
    chance_of_moving,
    is_break,
    lookup,
    starting_level,
    starting_mastery,
    unrecalled_after,
)

TRACKS_AT_ONCE = 1024  # their beliefs stay in the cache


def concepts_of_sets(members: np.ndarray, concept_set: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One entry for each concept of each given set: the index into `concept_set`, and the concept's code."""
    size = np.count_nonzero(members, axis=1)[concept_set]
    row = np.repeat(np.arange(len(concept_set)), size)
    return row, members.take(ranges(concept_set.astype(np.intp) * members.shape[1], size))


def typical_of_sets(members: np.ndarray, model: MasteryModel) -> np.ndarray:
    """The easiness that is expected of an unknown question with each set of concepts."""
    concept_set, concept = concepts_of_sets(members, np.arange(len(members)))
    size = np.bincount(concept_set, None, len(members))
    total = np.bincount(concept_set, lookup(model.typical, concept), len(members))
    return np.where(size > 0, total / size.clip(1), model.typical[0])


def credit_of(correct: np.ndarray, credit: np.ndarray | None) -> np.ndarray:
    """Each answer's share of full marks, which is `correct` where no credit is given."""
    return (correct if credit is None else np.where(np.isnan(credit), correct, credit)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Tracks:
    """A log's answers, arranged so that every student's mastery of every concept can advance together.

    A *track* is one student's answers on one concept, and an answer with several concepts is an *entry* in
    several tracks. Tracks are sorted longest first. The entries hold every track's first answer, then every
    second answer, and so on. So each *turn* is one contiguous slice, which belongs to the leading tracks.
    """

    # One value for each track.
    student: np.ndarray
    concept: np.ndarray
    length: np.ndarray
    last_seen: np.ndarray  # milliseconds, or NaN
    ability: np.ndarray  # the student's, before the step in which they met the concept
    # The number of tracks that take part in each turn.
    widths: np.ndarray
    # One value for each entry.
    track: np.ndarray
    row: np.ndarray  # of the answers
    credit: np.ndarray
    weight: np.ndarray
    offset: np.ndarray  # how much easier than a typical one the question is, in log-odds
    # If the entry opens a step, the evidence in the track's step before; otherwise 0.
    practised: np.ndarray
    gap_ms: np.ndarray  # since the track's latest earlier time

    @staticmethod
    def of(
        answers: Answers, model: MasteryModel, longest: int | None = None, easiness: np.ndarray | None = None
    ) -> "Tracks":
        """Arrange `answers`, all of which are answered.

        With `longest`, each track is cut to that length. `easiness` replaces the model's, for each answer.
        """
        members = answers.vocabulary.members
        easiness = lookup(model.easiness, answers.question) if easiness is None else easiness
        expected = np.where(
            np.isnan(easiness), typical_of_sets(members, model)[answers.concept_set], easiness
        )
        credit, weight = credit_of(answers.correct, answers.credit), answer_weights(answers)
        step = _first_of_step(answers)
        ability = _abilities(answers.student, step, credit, weight, chance_of(expected))

        row, concept = concepts_of_sets(members, answers.concept_set)
        order = _stable_order(concept)
        row, concept = row[order], concept[order]
        student = answers.student[row]
        opens = opens_run(concept) | opens_run(student)
        first = np.flatnonzero(opens)
        length = np.diff(first, append=len(row)).clip(max=longest or len(row))
        steps = np.flatnonzero(opens_run(step[row]) | opens)
        practised = np.zeros(len(row))
        practised[steps[1:]] = np.add.reduceat(weight[row], steps)[:-1] * ~opens[steps[1:]]
        latest = _latest_so_far(answers.timestamp, row, opens)
        gap_ms = np.where(opens, 0, np.fmax(np.diff(latest, prepend=np.nan), 0))

        by_length = np.argsort(-length, kind="stable")
        first, length = first[by_length], length[by_length]
        widths = np.cumsum(np.bincount(length)[:0:-1])[::-1]
        turn, track = np.repeat(np.arange(len(widths)), widths), ranges(np.zeros_like(widths), widths)
        entry = first[track] + turn
        tracks = student[first], concept[first], length, latest[first + length - 1], ability[row[first]]
        row = row[entry]
        offset = np.nan_to_num(easiness[row] - lookup(model.typical, concept[entry]), copy=False)
        entries = track, row, credit[row], weight[row], offset, practised[entry], gap_ms[entry]
        return Tracks(*tracks, widths, *entries)

    def standings(self, model: MasteryModel, before: np.ndarray | None = None) -> Standings:
        """Where each track stands after its last answer.

        `before`, if given, is filled with the mastery before each entry's step, without fading.
        """
        _, usual_start, change = model.of_concepts(self.concept)
        level = starting_level(usual_start, self.ability, model.pace)
        beliefs = bell(level, model.pace.spread)
        peak, unbounded = starting_mastery(level, model.pace), np.empty(len(self.row))
        for entries, belief, *_ in self._follow(beliefs, change, model.pace):
            unbounded[entries] = mean_mastery(belief)

        start, earned, missed = peak.copy(), np.zeros(len(peak)), np.zeros(len(peak))
        for entries, tracks in self._turns():
            same_step = self.practised[entries] == 0
            start[tracks] = np.where(same_step, start[tracks], peak[tracks])
            earned[tracks] = earned[tracks] * same_step + self.credit[entries]
            missed[tracks] = missed[tracks] * same_step + (1 - self.credit[entries])
            peak[tracks] = bounded(unbounded[entries], start[tracks], earned[tracks], missed[tracks])
            if before is not None:
                before[entries] = start[tracks]
        evidence = np.bincount(self.track, self.weight, len(peak))
        return Standings(beliefs, peak, self.length, evidence, self.last_seen, self.unrecalled()[1])

    def unrecalled(self) -> tuple[np.ndarray, np.ndarray]:
        """The time for which the concept has been fading, just before each entry and after each track."""
        before, after = np.zeros(len(self.row)), np.zeros(len(self.length))
        for entries, tracks in self._turns() if self.gap_ms.any() else ():
            before[entries] = after[tracks] + self.gap_ms[entries]
            after[tracks] = unrecalled_after(after[tracks], self.gap_ms[entries], self.credit[entries])
        return before, after

    def chances(self, usual_start: np.ndarray, change: np.ndarray, pace: Pace) -> np.ndarray:
        """The filter's chance of each entry's answer being right, without fading, in float32 for speed."""
        beliefs = bell(starting_level(usual_start, self.ability, pace).astype(np.float32), pace.spread)
        chances = np.empty(len(self.row), np.float32)
        for entries, _, prior, odds in self._follow(beliefs, change, pace):
            chances[entries] = 1 - (prior / (1 + odds)).sum(0)
        return chances.clip(1e-4, 1 - 1e-4)

    def _follow(
        self, beliefs: np.ndarray, change: np.ndarray, pace: Pace
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Advance `beliefs` in place. Yields runs of entries, with beliefs after and before, and odds."""
        moving = chance_of_moving(pace.change * change[self.track], self.practised)
        columns = self.offset, self.credit, self.weight, moving
        offset, credit, weight, moving = (column.astype(beliefs.dtype, copy=False) for column in columns)
        for first in range(0, len(self.length), TRACKS_AT_ONCE):
            for entries, tracks in self._turns(first, TRACKS_AT_ONCE):
                prior = drifted(beliefs[:, tracks], moving[entries], pace.growth)
                odds = odds_at_levels(offset[entries])
                after = normalised(prior * likelihood(odds, credit[entries], weight[entries]))
                beliefs[:, tracks] = after
                yield entries, after, prior, odds

    def _turns(self, first: int = 0, most: int | None = None) -> Iterator[tuple[slice, slice]]:
        """Each turn's entries and their tracks, for at most `most` tracks from `first` on."""
        start = 0
        for width in self.widths[self.widths > first].tolist():
            stop = width if most is None else min(width, first + most)
            yield slice(start + first, start + stop), slice(first, stop)
            start += width


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """Rows are already in order of student and time, and NumPy sorts 16-bit keys in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def _first_of_step(answers: Answers) -> np.ndarray:
    """For each answer, the first of those that were given together with it."""
    opens = np.ones(len(answers), bool)
    for shared in (answers.timestamp, answers.bundle):
        if shared is not None:
            opens &= opens_run(shared)
    return first_of_run(opens | opens_run(answers.student))


def answer_weights(answers: Answers) -> np.ndarray:
    """How much each answer counts. Where a log names no questions, none can be seen to come again."""
    if not answers.vocabulary.has_questions:
        return np.ones(len(answers))
    row = _stable_order(answers.question)
    question = answers.question[row]
    gap_ms = np.nan if answers.timestamp is None else np.diff(answers.timestamp[row], prepend=np.nan)
    rested = is_break(gap_ms, np.diff(row, prepend=0) - 1)
    is_first = opens_run(question) | opens_run(answers.student[row]) | (question == 0) | rested
    weight = np.empty(len(row))
    weight[row] = answer_weight(np.arange(len(row)) - first_of_run(is_first))
    return weight


def _abilities(
    student: np.ndarray, step: np.ndarray, credit: np.ndarray, weight: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Each student's ability before each answer's step."""
    first = first_of_run(opens_run(student))
    terms = weight * (credit - chance), weight * chance * (1 - chance)
    return ability_so_far(*(sums[step] - sums[first] for sums in (term.cumsum() - term for term in terms)))


def _latest_so_far(timestamp: np.ndarray | None, row: np.ndarray, opens: np.ndarray) -> np.ndarray:
    """For entries grouped by track, the latest time up to and including each; NaN until there is one."""
    if timestamp is None:
        return np.full(len(row), np.nan)
    times, track = timestamp[row], opens.cumsum()
    if (opens[1:] | (times[1:] >= times[:-1])).all():
        return times
    return pd.Series(times).groupby(track).cummax().groupby(track).ffill().to_numpy()
