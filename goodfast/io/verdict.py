"""Decides, once for a whole log, whether one kind of repeated row holds copies or separate answers.

Copies of an answer have the same mark. Separate answers disagree now and then, though in a drill that
nearly everyone gets right they rarely do. So the groups that disagree are counted against the number that
would disagree by chance.
"""

import math

import numpy as np

from goodfast.data.blocks import blocks
from goodfast.data.log import UNANSWERED, Repeated
from goodfast.errors import DataError
from goodfast.io.options import flag
from goodfast.io.parsed import ParsedRows, like_previous
from goodfast.io.repeats import EQUAL, SAME_SECOND, Kind, Repeats

UNCLEAR = "unclear"
# Disagreements as a share of those that chance predicts. Real retries give 0.7 or more.
_COPIES_IF_SUGGESTED, _COPIES, _ANSWERS = 1 / 20, 1 / 50, 1 / 4
# How many disagreements chance must predict before their absence shows anything; and before it outweighs
# what a model's training log showed.
_SOME_EVIDENCE, _MUCH_EVIDENCE = 3, 18


def judge(
    kind: Kind, rows: ParsedRows, repeats: Repeats, stated: str | None, remembered: str | None
) -> Repeated:
    """The verdict on `repeats`, which may be UNCLEAR, with the counts behind it.

    Args:
        kind: How the rows repeat.
        rows: The whole log.
        repeats: All of its repeats of this kind.
        stated: The option `repeats`, which settles what the marks do not.
        remembered: The verdict on a model's training log. It holds unless this log clearly differs, so
            that a part of a log is read as the whole was.
    """
    later, first = repeats
    groups = _distinct(first[rows.correct[first] != UNANSWERED])
    differing = len(_distinct(first[rows.correct[first] != rows.correct[later]]))
    chance = _disagreements_by_chance(rows, groups, later)

    def verdict(name: str, reason: str) -> Repeated:
        return Repeated(
            kind.name, kind.rows_that, len(later), len(groups), differing, round(chance, 1), name, reason
        )

    expects_copies = remembered == "copies" if remembered else kind.suggests_copies(rows, repeats)
    nearly_all_agree = differing <= chance * (_COPIES_IF_SUGGESTED if expects_copies else _COPIES)
    evidence_needed = _MUCH_EVIDENCE if remembered and not expects_copies else _SOME_EVIDENCE
    if nearly_all_agree and chance >= evidence_needed:
        return verdict("copies", "their marks nearly always agree")
    # No marks can show that answers were given one after the other, so they never overrule "together".
    at_one_time = not kind.far_apart or (kind is EQUAL and rows.timestamp is not None)
    if stated == "together" and at_one_time:
        return verdict("together", "--repeats says so")
    # It takes two, so that no single mark turns copies into answers.
    if differing >= 2 and differing > chance * _ANSWERS:
        return verdict("together" if remembered == "together" else "answers", "their marks often differ")
    agree_too_often = differing < chance / 2 - 3 * math.sqrt(chance / 2)
    if stated and (agree_too_often or not kind.far_apart):
        return verdict(stated, "--repeats says so")
    if remembered and (not expects_copies or not differing):
        return verdict(remembered, "the training log's were")
    if expects_copies and not differing:
        return verdict("copies", "their marks agree")
    # Such rows get the same prediction whether they are merged or given together, so either is safe.
    if kind is SAME_SECOND:
        return verdict("answers", "their marks do not always agree")
    if expects_copies or agree_too_often:
        return verdict(UNCLEAR, "their marks agree too often for separate answers, and too seldom for copies")
    return verdict("answers", "nothing shows that they are copies")


def unclear(found: Repeated) -> DataError:
    """The error that asks the user for the verdict on these rows."""
    return DataError(
        f"{found.rows:,} row(s) {found.rows_that}. Their marks differ in {found.differing:,} of "
        f"{found.groups:,} groups, which does not show whether they are copies of one answer or separate "
        f"answers. Say which with {flag('repeats', 'copies or answers')}. If there are some of each, "
        "--repeats together keeps them all and hides them from each other."
    )


def _distinct(grouped: np.ndarray) -> np.ndarray:
    """The distinct values of an array in which equal values are adjacent."""
    return grouped[~like_previous(grouped)]


def _disagreements_by_chance(rows: ParsedRows, groups: np.ndarray, later: np.ndarray) -> float:
    """How many of the groups, given by their first rows, would disagree if they held separate answers.

    Each group's first mark is set against the other marks of its student, of its question, and of the other
    groups. The lowest count stands, so able students, easy questions and easy drills do not pass for copies.
    """
    if len(groups) < 2:
        return 0.0
    marks = rows.correct.copy()
    marks[later] = UNANSWERED  # a copy would count its answer twice
    own = marks[groups].astype(np.float64)
    overall = np.count_nonzero(marks == 1) / np.count_nonzero(marks != UNANSWERED)
    right_rates = [(own.sum() - own) / (len(groups) - 1)]
    for key in (rows.student, rows.concept_set if rows.question is None else rows.question):
        size = 3 * (int(key.max()) + 1)
        counts = sum(
            np.bincount(key[b] * np.int64(3) + (marks[b] + 1), None, size) for b in blocks(len(rows))
        )
        _, wrong, right = np.reshape(counts, (-1, 3))[key[groups]].T
        others = wrong + right - 1
        right_rates.append(np.where(others > 0, (right - own) / np.maximum(others, 1), overall))
    return min(float(np.abs(own - rate).sum()) for rate in right_rates)
