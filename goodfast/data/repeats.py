"""Finds the rows that could be a copy of an earlier one. They stay in the history, but are not scored.

No row's own mark decides whether it is a repeat, since its place in a score would then reveal the mark.
"""

from typing import NamedTuple

import numpy as np

from goodfast.data.answers import opens_run
from goodfast.data.blocks import count_codes
from goodfast.data.fields import MINUTE_MS, is_precise
from goodfast.data.groups import Pairs, earlier_alike, grouped, like_previous
from goodfast.data.log import Log
from goodfast.data.parsed import ParsedRows

SECOND_MS, BREAK_MS = 1000, 30 * MINUTE_MS
# Returns to a question are taken for hidden copies if chance would change this many times as many of their
# marks, and at least this many.
FAR_BEYOND_CHANCE, LEAST_EVIDENCE = 20, 12


class Repeats(NamedTuple):
    """A log's repeats, and the returns to a question by which copies that are not repeats would show."""

    repeat: np.ndarray
    # Each question's second try and its first, where neither's repeats have another mark. If one try is a
    # copy of any row of the other, their marks are then the same.
    returns: Pairs


def find_repeats(log: Log) -> np.ndarray:
    """Which of a log's rows are repeats, whatever the option `repeats` said."""
    question = log.question if log.has_questions else None
    return repeats_in(ParsedRows(log.student, question, log.concept_set, log.correct, log.timestamp)).repeat


def repeats_in(rows: ParsedRows) -> Repeats:
    """The repeats among a whole log's rows, which are in order."""
    rows = ParsedRows(rows.student, rows.question, rows.concept_set, rows.correct, rows.timestamp)
    repeat, returns = np.zeros(len(rows), bool), [np.empty((2, 0), np.int32)]
    for block, part in () if rows.question is None and dates_the_export(rows) else rows.in_parts():
        answered = np.flatnonzero(part.answered)
        if len(answered) < len(part):
            part.keep(answered)
        answered += block.start
        if part.question is None:
            repeat[answered] = _share_a_second(part)
        else:
            found = _repeat_a_question(part, part.question)
            repeat[answered] = found.repeat
            returns.append(answered[np.stack(found.returns)].astype(np.int32))
    return Repeats(repeat, Pairs(*np.concatenate(returns, 1)))


def dates_the_export(rows: ParsedRows) -> bool:
    """Whether several students' rows all have one time, which then says nothing about the answers."""
    if rows.timestamp is None or not len(rows) or rows.student[0] == rows.student[-1]:
        return False
    return bool(rows.timestamp.min() == rows.timestamp.max())


def _repeat_a_question(rows: ParsedRows, question: np.ndarray) -> Repeats:
    """The repeats among whole students' answers. Arrays here have an entry for each of `visits`."""
    visits, is_first = grouped(rows.student, question)
    step = opens_run(rows.times).cumsum()[visits]  # a row with no time is a step of its own
    steps_since, time_since = np.diff(step, prepend=0), np.diff(rows.times[visits], prepend=0)
    found = (steps_since == 0) | ((steps_since == 1) & ~(time_since >= BREAK_MS))
    no_later_time, concept_set = ~is_first & ~(time_since > 0), rows.concept_set[visits]
    if (no_later_time & opens_run(concept_set)).any():
        # In a log with a row for each concept, a question's nth row with each belongs to its nth answer.
        group = is_first.cumsum()
        found |= no_later_time & (earlier_alike(group, earlier_alike(group, concept_set)) > 0)
    found &= ~is_first
    repeat = np.empty(len(rows), bool)
    repeat[visits] = found

    # Each answer that is no repeat opens a try, which also holds its repeats.
    tries = np.flatnonzero(~found)
    changes = np.append(0, (opens_run(rows.correct[visits]) & found).cumsum())
    one_mark = np.diff(changes[tries], append=changes[-1]) == 0
    second = 1 + np.flatnonzero(is_first[tries[:-1]] & ~is_first[tries[1:]] & one_mark[:-1] & one_mark[1:])
    return Repeats(repeat, Pairs(visits[tries[second]], visits[tries[second - 1]]))


def _share_a_second(rows: ParsedRows) -> np.ndarray:
    """Without questions, the same concept comes again and again, so only a precise time shows a repeat."""
    close = like_previous(rows.student) & (np.diff(rows.times, prepend=np.nan) < SECOND_MS)
    return close & np.isin(rows.student, rows.student[is_precise(rows.times)]) if close.any() else close


def hidden_copies(rows: ParsedRows, found: Repeats) -> str | None:
    """The evidence, as a sentence, if the returns that are not repeats nearly always keep their mark."""
    later, first = found.returns
    marks = rows.correct[first]
    changed = int(np.count_nonzero(rows.correct[later] != marks))
    needed = max(FAR_BEYOND_CHANCE * changed, LEAST_EVIDENCE)
    if len(later) < needed or rows.question is None:
        return None
    # Each mark is set against the other returns, its student's other answers and its question's. The lowest
    # count stands, so that easy drills, able students and easy questions do not pass for copies.
    scored = rows.answered & ~found.repeat
    scored[later] = False
    rates = [(marks.sum() - marks) / (len(marks) - 1)]
    for key in (rows.student, rows.question):
        size = int(key.max()) + 1
        others = count_codes(key, size, scored)[key[first]] - 1
        right = count_codes(key, size, scored & (rows.correct == 1))[key[first]] - marks
        rates.append(np.where(others > 0, right / np.maximum(others, 1), rates[0]))
    if (by_chance := min(np.abs(marks - rate).sum() for rate in rates)) < needed:
        return None
    return (
        f"Students came back to a question {len(later):,} times, and only {changed:,} of those marks differ "
        f"from the first, where chance would change {by_chance:,.0f}."
    )
