"""What `tally` knows of time. Of an answer's own timing, only a long break before it may reach it."""

import numpy as np

from goodfast.data.answers import Answers
from goodfast.features.scan import Scan, latest

SHORTEST_BREAK_MS = 30 * 60_000
# Where durations are unknown, a shorter gap could be one slow answer, which would hint at its mark.
NIGHT_MS = 16 * SHORTEST_BREAK_MS
# Timestamps need double precision, so they have a scan of their own. It keeps a moving sum of the times,
# the sum of its weights, the last time, and whether that was known.
TIME_DECAY = np.array([0.6, 0.6, 0, 0])
LOG_SCALE = 5  # a span's feature is the logarithm of its seconds over this
# Each unit of spaced wins takes this much off an age, so that a memory lasts about 2.7 times as long.
SPACING_GAIN = 0.2


def breaks(answers: Answers, previous: np.ndarray) -> np.ndarray:
    """The break before each row in milliseconds, rounded down to 30 minutes × a power of two, or else 0.

    The gap between two answers contains the second one's response time, which hints at its mark. A long
    break does not: it is over when the question is shown. So the answer's own duration is taken off where
    it is known, and the rounding hides what is left of it.

    Args:
        answers: the rows.
        previous: the timestamp of the last answer that each row may see, or NaN.
    """
    gap = answers.asked_at - previous
    if answers.elapsed_ms is not None and not answers.timestamps_mark_start:
        duration = np.fmax(answers.elapsed_ms, 0)
        # A bundle's later rows have the timestamp of its first, which their own durations are no part of.
        gap -= duration if answers.siblings is None else duration * (answers.siblings == 0)
    doublings = np.frexp(np.fmax(gap, 0) / SHORTEST_BREAK_MS)[1]
    return np.ldexp(SHORTEST_BREAK_MS / 2 * (doublings > 0), doublings)


class Clock:
    """When each row's earlier answers were given.

    Args:
        answers: the rows.
        scan: of those rows.
    """

    def __init__(self, answers: Answers, scan: Scan) -> None:
        self._answers, self._scan = answers, scan
        time = np.full(len(answers), np.nan) if answers.timestamp is None else answers.timestamp
        known, self._previous = time == time, latest(answers, "timestamp", time)
        inputs = np.array([np.where(known, time, 0), known] * 2)
        recent_sum, recent_weight, self._last, self._last_known = scan.before("times", inputs, TIME_DECAY)
        # From a key's earlier answers to its last. It says how widely practice was spaced.
        self._spacing = self._last - recent_sum / np.maximum(recent_weight, 1)

    def timing_and_ages(self, has_elapsed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `TIMING` and of `AGES`, for a model that was or was not trained with durations."""
        answers = self._answers
        if answers.timestamps_mark_start:
            away = np.fmax(answers.asked_at - self._previous, 0)
        else:
            away = breaks(answers, self._previous)
            # A question that is yet to be answered has no duration, so the last answer's says what is logged.
            if has_elapsed and answers.elapsed_ms is not None:
                duration = latest(answers, "duration", answers.elapsed_ms)
                away *= (away >= NIGHT_MS) | (duration == duration)
            else:
                away *= away >= NIGHT_MS
        spans = np.empty((3, len(self._last)), np.float32)
        spans[0], spans[1] = self._previous.take(self._scan.row) - self._last, self._spacing
        spans[2] = np.fmax(spans[0], 0) + away.take(self._scan.row)
        scaled = self._scan.per_row(self._scaled(spans))
        rested = away >= SHORTEST_BREAK_MS
        return np.concatenate([*scaled[:2], rested[None]]), scaled[2]

    def open_timing(self) -> np.ndarray:
        """The rows of `OPEN_TIMING`."""
        answers, row = self._answers, self._scan.row
        away = breaks(answers, self._previous)
        # Unless a timestamp marks the question's display, the latest known moment is the previous answer's.
        now, hidden = (
            (answers.asked_at, 0 * away) if answers.timestamps_mark_start else (self._previous, away)
        )
        spans = np.empty((3, len(row)), np.float32)
        spans[0] = now.take(row) - self._last
        spans[1], spans[2] = spans[0] + hidden.take(row), self._spacing
        scaled = self._scaled(spans)
        scaled[1] -= scaled[0]
        length = np.log1p(away * (2 / SHORTEST_BREAK_MS), dtype=np.float32) / 3
        return np.concatenate([*self._scan.per_row(scaled), length[None]])

    def _scaled(self, spans: np.ndarray) -> np.ndarray:
        """An unknown span, which is NaN, gives 0."""
        scaled = np.fmax(np.log(np.maximum(spans, 0) / 1000 + 2) / LOG_SCALE, 0)
        scaled *= self._last_known
        return scaled


def spacing_of(ages: np.ndarray) -> np.ndarray:
    """How much each row counts as spaced practice: nothing within one sitting, and about 0.5 after a day."""
    _, of_question, of_concepts = ages
    longer = np.maximum(of_question, of_concepts) * LOG_SCALE - float(np.log(SHORTEST_BREAK_MS / 1000))
    return np.maximum(longer, 0) / 8
