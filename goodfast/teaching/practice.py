"""Follows the mastery of many students at once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers, opens_run, ranges
from goodfast.teaching.mastery import MasteryModel, allowance, faded, level_after, rows_of, share_forgotten


def concepts_of_sets(members: np.ndarray, concept_set: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One entry for each concept of each given set: the index into `concept_set`, and the concept's code."""
    size = np.count_nonzero(members, axis=1)[concept_set]
    row = np.repeat(np.arange(len(concept_set)), size)
    return row, members.take(ranges(concept_set.astype(np.intp) * members.shape[1], size))


@dataclass(frozen=True, eq=False)
class Practice:
    """A log's answers, arranged so that every student's mastery of every concept can advance in step.

    A *track* is one student's answers on one concept, and an answer with several concepts is an *entry* in
    several tracks. Tracks are sorted longest first. The entries hold every track's first answer, then every
    second answer, and so on. So each step is one contiguous slice, which belongs to the leading tracks.
    """

    # One value for each track.
    student: np.ndarray
    concept: np.ndarray
    length: np.ndarray
    last_seen: np.ndarray  # milliseconds, or NaN
    # The number of tracks that take part in each step.
    widths: np.ndarray
    # One value for each entry.
    track: np.ndarray
    row: np.ndarray  # of the answers
    correct: np.ndarray
    offset: np.ndarray  # the allowance for the question's easiness
    gap_ms: np.ndarray | None  # since the track's latest earlier time; None for a log with no times

    @staticmethod
    def of(answers: Answers, model: MasteryModel, longest: int | None = None) -> "Practice":
        """Arrange `answers`, all of which are answered. With `longest`, cut each track to that length."""
        row, concept = concepts_of_sets(answers.vocabulary.members, answers.concept_set)
        # Rows are already in order of student and time, and NumPy sorts 16-bit keys in linear time.
        order = np.argsort(concept.astype(np.min_scalar_type(concept.max(initial=0))), kind="stable")
        row, concept = row[order], concept[order]
        student = answers.student[row]
        opens = opens_run(concept) | opens_run(student)
        first, track = np.flatnonzero(opens), np.cumsum(opens) - 1
        length = np.diff(first, append=len(row)).clip(max=longest or len(row))

        by_length = np.argsort(-length, kind="stable")
        widths = np.cumsum(np.bincount(length)[:0:-1])[::-1]
        step, place = np.repeat(np.arange(len(widths)), widths), ranges(np.zeros_like(widths), widths)
        entry = first[by_length][place] + step

        gap_ms, last_seen = None, np.full(len(first), np.nan)
        if answers.timestamp is not None:
            latest = _latest_so_far(answers.timestamp[row], track)
            gap_ms = np.where(opens, 0, np.fmax(np.diff(latest, prepend=np.nan), 0))[entry]
            last_seen = latest[first + length - 1][by_length]
        row, heads = row[entry], first[by_length]
        easiness = rows_of(model.easiness, answers.question[row]).astype(np.float64)
        offset = np.nan_to_num(allowance(easiness, rows_of(model.typical, concept[entry])), copy=False)
        tracks = student[heads], concept[heads], length[by_length], last_seen
        return Practice(*tracks, widths, place, row, answers.correct[row], offset, gap_ms)

    def follow(self, model: MasteryModel) -> tuple[np.ndarray, np.ndarray]:
        """The faded level just before each entry's answer, and each track's level after its last answer."""
        _, start, right_gain, wrong_gain = model.of_concepts(self.concept)
        return self.follow_with(start, right_gain, wrong_gain, model.fade_rate)

    def follow_with(
        self, start: np.ndarray, right_gain: np.ndarray, wrong_gain: np.ndarray, fade_rate: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`follow` under the given parameters, whose last axis is the tracks.

        A leading axis tries several sets of parameters in one pass. The result has the type of `start`.
        """
        level = start.copy()
        before = np.empty((*start.shape[:-1], len(self.row)), start.dtype)
        offset, correct = self.offset.astype(start.dtype), self.correct.astype(start.dtype)
        end = 0
        for earlier, width in enumerate(self.widths.tolist()):
            entries, tracks = slice(end, end + width), np.s_[..., :width]
            end += width
            forgotten = 0.0
            if self.gap_ms is not None:
                forgotten = share_forgotten(self.gap_ms[entries].astype(start.dtype), fade_rate)
            before[..., entries] = faded(level[tracks], forgotten)
            answer = offset[entries], correct[entries]
            gains = right_gain[tracks], wrong_gain[tracks]
            level[tracks] = level_after(level[tracks], earlier, forgotten, *answer, *gains)
        return before, level


def _latest_so_far(timestamp: np.ndarray, track: np.ndarray) -> np.ndarray:
    """For entries grouped by track, the latest time up to and including each; NaN until there is one."""
    return pd.Series(timestamp).groupby(track).cummax().groupby(track).ffill().to_numpy()
