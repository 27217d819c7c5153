"""Finds which of a log's answers a model was trained on, by comparing the log with the training record.

There are two witnesses: the questions that a history begins with, and its times. Where they disagree, or
neither fits, the answers that either could mean are unsure, and are left out like trained ones.
"""

import logging
from dataclasses import dataclass

import numpy as np

from goodfast.data.log import Log
from goodfast.errors import require_choice
from goodfast.record.histories import Histories
from goodfast.record.record import TrainingRecord

logger = logging.getLogger("goodfast")

TRAINED_ON = ("none", "start", "times", "all")  # what a user may say of the students whom the record knows
SECOND_MS, MINUTE_MS, DAY_MS = 1000, 60_000, 86_400_000


@dataclass(frozen=True, eq=False)
class Overlap:
    """Masks over a log's rows. Each answer is in just one of them."""

    new: np.ndarray
    trained: np.ndarray
    unsure: np.ndarray

    @property
    def note(self) -> str:
        """What to tell the user about the unsure answers. It is empty if there are none."""
        if not (count := np.count_nonzero(self.unsure)):
            return ""
        return (
            f"Answers left out because the model may have been trained on them: {count:,}. Their students' "
            "questions or times do not fit its record. To settle it, pass --trained-on (trained_on= in "
            "Python) with none if they are new, start if each history begins with the trained answers, times "
            "if the times are right, or all."
        )


def overlap_of(
    record: TrainingRecord, log: Log, trained_on: str | None = None, *, warn: bool = True
) -> Overlap:
    """Which of the log's answers are new to the model. `trained_on` is the user's word, from `TRAINED_ON`.

    With `warn`, the user is told how to settle the unsure answers.
    """
    if trained_on is not None:
        require_choice("value of trained_on", trained_on, TRAINED_ON)
    if not record.complete and trained_on != "none":
        logger.warning("This model was saved without its training record, so every answer counts as new.")
    entry = record.find(log.students)
    known = log.answered & (entry >= 0)[log.student] & (trained_on != "none")
    if trained_on == "all":
        return Overlap(log.answered & ~known, known, np.zeros(len(log), bool))

    trained, unsure, if_clock_moved = np.zeros((3, len(log)), bool)
    votes = 0
    for histories in Histories.in_pieces(log, known):
        rows, found = histories.rows, _Comparison(histories, record.entries[entry[histories.students]])
        trained[rows], unsure[rows] = found.verdict(trained_on)
        if trained_on is None:
            if_clock_moved[rows] = found.if_clock_moved
            votes += 2 * found.clock_may_have_moved.sum() - found.timed.sum()
    # One student cannot always show that the log has another time zone. Most of them together do.
    if votes > 0:
        unsure |= if_clock_moved & ~trained
    overlap = Overlap(log.answered & ~trained & ~unsure, trained, unsure)
    if warn and overlap.note:
        logger.warning(overlap.note)
    return overlap


class _Comparison:
    """What some students' histories have in common with their entries."""

    def __init__(self, histories: Histories, entries: np.ndarray) -> None:
        self._histories, self._entries = histories, entries
        each, first, time, count = histories.each, histories.first, histories.time, entries["count"]
        last = first + histories.length - 1

        # The questions. Only the first can be checked in a history that stops before the recorded one does.
        self._at_start = histories.position < each(count)
        same_first = histories.question[first] == entries["first_question"]
        checkable = (histories.length >= count) & (entries["questions"] != 0)
        same_questions = checkable & (histories.hash_in_order(self._at_start) == entries["questions"])
        self._begins_alike = np.where(checkable, same_questions, same_first)

        # The times. They may be whole days, so that later answers can share the last recorded one.
        self.timed = ~np.isnan(entries["last_time"] + time[first])
        at_end = time == self._recorded("last_time")
        ending = at_end & (histories.rank(at_end) < self._recorded("last_count"))
        has_end = (histories.count(ending) > 0) & (histories.hash_as_set(ending) == entries["last_questions"])
        opening = (time == self._recorded("first_time")) & (
            histories.question == self._recorded("first_question")
        )
        has_start = histories.count(opening) > 0
        self._in_period = self._within(0) & (ending | ~at_end | each(~has_end))
        self._same_clock = has_start | has_end

        # The same questions at other times were either asked again, or stamped by another clock.
        lead = time[first] - entries["first_time"]
        span = entries["last_time"] - entries["first_time"]
        ends_at = time[np.minimum(first + count - 1, last)]
        same_pace = (span > 0) & (abs(ends_at - time[first] - span) <= SECOND_MS)
        other_zone = _zones_apart(time[first], entries["first_time"])
        self._shifted = same_questions & same_pace & ~self._same_clock
        self._rezoned = self._shifted & other_zone
        not_asked_again = same_questions & (other_zone | (lead <= span))
        self._clashes = ~self._same_clock & (not_asked_again | (histories.count(self._in_period) > 0))
        # Summer time moves only part of a history.
        partly_moved = same_questions & (has_start | (ends_at == entries["last_time"]))
        self._in_order_too = each(partly_moved) & self._at_start

        same_last = histories.question[last] == entries["last_questions"]
        hints = (same_first & other_zone) | (same_last & _zones_apart(time[last], entries["last_time"]))
        self.clock_may_have_moved = self.timed & ~self._same_clock & (self._shifted | self._clashes | hints)
        near = self._within(DAY_MS - 1) | (each(self._begins_alike) & self._at_start)
        self.if_clock_moved = near & each(self.timed & ~self._same_clock & ~self._shifted)

    def verdict(self, trained_on: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Which answers were trained on, and which may have been."""
        each, nothing = self._histories.each, np.zeros_like(self._at_start)
        # An answer that arrived late, dated within the period, cannot be told from its neighbours.
        late = self._in_period & (self._histories.rank(self._in_period) >= self._recorded("count"))
        by_time = self._in_period & ~late
        cases = [
            (trained_on == "start", self._at_start, nothing),
            (~self.timed & self._begins_alike, self._at_start, nothing),
            (~self.timed, nothing, ~nothing),
            (trained_on == "times", self._in_period, nothing),
            (self._same_clock, by_time, late | (self._in_order_too & ~by_time)),
            (self._rezoned, self._at_start, nothing),
            (self._shifted, nothing, self._at_start),
            (self._clashes, nothing, self.if_clock_moved),
        ]
        students, trained, unsure = zip(*cases, strict=True)
        applies = [each(np.broadcast_to(chosen, len(self.timed))) for chosen in students]
        return np.select(applies, trained, False), np.select(applies, unsure, False)

    def _within(self, margin: int) -> np.ndarray:
        """Which answers lie in the recorded period and outside its pause, give or take this many ms."""
        time, recorded = self._histories.time, self._recorded
        paused = (recorded("pause_from") + margin < time) & (time < recorded("pause_until") - margin)
        return (recorded("first_time") - margin <= time) & (time <= recorded("last_time") + margin) & ~paused

    def _recorded(self, name: str) -> np.ndarray:
        """For each answer, this field of its student's entry."""
        return self._histories.each(self._entries[name])


def _zones_apart(time: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether two times are whole quarters of an hour apart, within a day. Seconds may have been cut off."""
    minutes = np.nan_to_num(np.floor(time / MINUTE_MS) - np.floor(other / MINUTE_MS), nan=1)
    return (minutes % 15 == 0) & (abs(minutes) < DAY_MS / MINUTE_MS)
