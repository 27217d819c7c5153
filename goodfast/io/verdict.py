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
from goodfast.io.parsed import ParsedRows
from goodfast.io.repeats import SAME_SECOND, Kind, Repeats

# Disagreements as a share of chance. Real retries lie well above the last (docs/data.md has the figures).
_COPIES_IF_SUGGESTED, _COPIES, _ANSWERS = 1 / 20, 1 / 50, 1 / 4
# How many disagreements chance must predict before their absence shows anything; and before it outweighs
# what a model's training log showed.
_SOME_EVIDENCE, _MUCH_EVIDENCE = 3, 18


def judge(
    kind: Kind, rows: ParsedRows, repeats: Repeats, stated: str | None, remembered: str | None
) -> Repeated:
    """The verdict on `repeats`, with the counts behind it.

    `stated` is the user's word, which settles what the marks do not. `remembered` is the verdict on a
    model's training log. It holds unless this log clearly differs, so that a part of a log is read as the
    whole was.
    """
    later, firsts = repeats
    groups = np.unique(firsts[rows.correct[firsts] != UNANSWERED])
    differing = len(np.unique(firsts[rows.correct[firsts] != rows.correct[later]]))
    chance = _disagreements_by_chance(rows, groups, later)

    def verdict(name: str, reason: str) -> Repeated:
        return Repeated(
            kind.name, kind.rows_that, len(later), len(groups), differing, round(chance, 1), name, reason
        )

    expects_copies = remembered == "copies" if remembered else kind.suggests_copies(rows, repeats)
    nearly_all_agree = differing <= chance * (_COPIES_IF_SUGGESTED if expects_copies else _COPIES)
    if nearly_all_agree and chance >= (
        _MUCH_EVIDENCE if remembered and not expects_copies else _SOME_EVIDENCE
    ):
        return verdict("copies", "their marks nearly always agree")
    # It takes two, so that no single mark turns copies into answers.
    if differing >= 2 and differing > chance * _ANSWERS:
        return verdict("together" if remembered == "together" else "answers", "their marks often differ")
    if stated and not kind.far_apart:
        return verdict(stated, "--repeats says so")
    if remembered and (not expects_copies or not differing):
        return verdict(remembered, "the training log's were")
    if expects_copies and not differing:
        return verdict("copies", "their marks agree")
    # Such rows get the same prediction whether they are merged or given together, so either is safe.
    if kind is SAME_SECOND:
        return verdict("answers", "their marks do not always agree")
    agree_too_often = differing < chance / 2 - 3 * math.sqrt(chance / 2)
    if expects_copies or (agree_too_often and not kind.far_apart):
        raise DataError(
            f"{len(later):,} row(s) {kind.rows_that}. Their marks differ in {differing:,} of {len(groups):,} "
            "groups, which does not show whether they are copies of one answer or separate answers. "
            f"Say which with {flag('repeats', 'copies or answers')}. If there are some of each, "
            "--repeats together keeps them all and hides them from each other."
        )
    return verdict("answers", "nothing shows that they are copies")


def _disagreements_by_chance(rows: ParsedRows, groups: np.ndarray, later: np.ndarray) -> float:
    """How many of the groups, given by their first rows, would disagree if they held separate answers.

    Each group's first mark is set against the other marks of its student, of its question, and of the other
    groups. The lowest count stands, so able students, easy questions and easy drills do not pass for copies.
    """
    if len(groups) < 2:
        return 0.0
    counted = rows.correct != UNANSWERED
    counted[later] = False
    own = rows.correct[groups].astype(np.float64)
    overall = np.count_nonzero(counted & (rows.correct == 1)) / np.count_nonzero(counted)
    right_rates = [(own.sum() - own) / (len(groups) - 1)]
    for key in (rows.student, rows.concept_set if rows.question is None else rows.question):
        right, answers = np.zeros((2, key.max() + 1))
        for block in blocks(len(rows)):
            right += np.bincount(key[block], counted[block] & (rows.correct[block] == 1), len(right))
            answers += np.bincount(key[block], counted[block], len(right))
        others = answers[key[groups]] - 1
        right_rates.append(np.where(others > 0, (right[key[groups]] - own) / np.maximum(others, 1), overall))
    return min(float(np.abs(own - rate).sum()) for rate in right_rates)
