"""Finds the rows that could be a copy of an earlier one. They stay in the history, but are not scored.

Finding them reads no mark, since a row's place in a score must not depend on its own answer. Every function
here takes the answered rows of whole students, in order.
"""

import numpy as np

from goodfast.data.answers import first_of_run, opens_run
from goodfast.data.blocks import student_blocks
from goodfast.data.log import Log

SECOND_MS, MINUTE_MS = 1000, 60_000
BREAK_MS = 30 * MINUTE_MS
_BLOCK_ROWS = 1 << 16  # small enough to stay in the cache


def find_repeats(log: Log) -> np.ndarray:
    """Which of a log's rows are repeats, whatever the option `repeats` said."""
    repeat = np.zeros(len(log), bool)
    times = log.timestamp
    # One time throughout a log dates the export, and not the answers.
    one_stamp = times is not None and len(log) > 2 and times.min() == times.max()
    for block in student_blocks(log.student, _BLOCK_ROWS):
        rows = block.start + np.flatnonzero(log.correct[block] >= 0)
        student = log.student[rows]
        time = np.full(len(rows), np.nan) if times is None else times[rows]
        if log.has_questions:
            repeat[rows] = _repeat_a_question(student, log.question[rows], log.concept_set[rows], time)
        elif not one_stamp:
            repeat[rows] = _share_a_second(student, time)
    return repeat


def visits(student: np.ndarray, question: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows, listed so that a student's visits to one question are adjacent; and which are the first."""
    # With the row in its low half, a plain sort is stable, and many times as fast as an argsort.
    keys = np.sort(question.astype(np.int64) << 32 | np.arange(len(question)))
    rows = keys & 0xFFFFFFFF
    return rows, opens_run(keys >> 32) | opens_run(student[rows])


def _repeat_a_question(
    student: np.ndarray, question: np.ndarray, concept_set: np.ndarray, time: np.ndarray
) -> np.ndarray:
    rows, is_first = visits(student, question)
    again = np.flatnonzero(~is_first)
    later, earlier = rows[again], rows[again - 1]
    step = opens_run(time).cumsum()  # a row with no time is a step of its own
    steps_since, time_since = step[later] - step[earlier], time[later] - time[earlier]
    found = (steps_since == 0) | ((steps_since == 1) & ~(time_since >= BREAK_MS))
    no_later_time = ~(time_since > 0)
    if (no_later_time & (concept_set[later] != concept_set[earlier])).any():
        found |= no_later_time & _for_another_concept(is_first.cumsum(), concept_set[rows])[again]
    repeat = np.zeros(len(rows), bool)
    repeat[later[found]] = True
    return repeat


def _for_another_concept(group: np.ndarray, concept_set: np.ndarray) -> np.ndarray:
    """In a log with a row for each concept, a question's nth row with each belongs to its nth answer."""
    rows, is_first = visits(group, concept_set)
    nth = np.empty(len(rows), np.int64)
    nth[rows] = np.arange(len(rows)) - first_of_run(is_first)
    rows, is_first = visits(group, nth)
    found = np.empty(len(rows), bool)
    found[rows] = ~is_first
    return found


def _share_a_second(student: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Without questions, the same concept comes again and again, so only a precise time shows a repeat."""
    has_precise_times = np.isin(student, student[time % MINUTE_MS > 0])
    return ~opens_run(student) & has_precise_times & (np.abs(np.diff(time, prepend=np.nan)) < SECOND_MS)
