"""Numbers the bundles: runs of a student's adjacent rows that were given together."""

import numpy as np

from goodfast.data.blocks import student_blocks
from goodfast.io.parsed import ParsedRows, like_previous, run_numbers
from goodfast.io.repeats import Repeats, Search, same_bundle_at_one_time


def number_bundles(rows: ParsedRows, adjacent_only: bool) -> None:
    """Replace the source's bundle ids in `rows`, which are in order, with the numbers that a Log has.

    An id that comes back later starts a new bundle, since it may name a group of questions, not a sitting.
    Unless `adjacent_only`, the rows of one id and one time are one bundle whatever lies between them.
    """
    if rows.bundle is None:
        return
    continues = like_previous(rows.student, rows.bundle) & (rows.bundle >= 0)
    for block in () if adjacent_only else student_blocks(rows.student):
        search = Search(rows.part(block))
        if (search.at_one_time & ~continues[block]).any():
            continues[block] |= _spanned(same_bundle_at_one_time(search), len(search.rows))
    rows.bundle = None  # frees its memory first
    rows.bundle = run_numbers(continues)


def join_in_bundles(rows: ParsedRows, repeats: Repeats) -> None:
    """Put each group of `repeats` in one bundle, with any rows between its members."""
    continues = _spanned(repeats, len(rows))
    if rows.bundle is not None:
        continues |= like_previous(rows.bundle)
    rows.bundle = run_numbers(continues)


def _spanned(repeats: Repeats, size: int) -> np.ndarray:
    """Which of `size` rows lie after the first row of a group, and no later than its last."""
    open_groups = np.zeros(size + 1, np.int32)
    np.add.at(open_groups, repeats.first + 1, np.int32(1))
    np.add.at(open_groups, repeats.later + 1, np.int32(-1))
    return open_groups.cumsum(out=open_groups)[:-1] > 0
