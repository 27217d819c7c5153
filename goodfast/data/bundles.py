"""Bundles: runs of a student's adjacent rows that were given together."""

from collections.abc import Sequence

import numpy as np

from goodfast.data.events import Event
from goodfast.data.groups import Pairs, alike, in_runs, like_previous, run_numbers
from goodfast.data.parsed import NO_ID, ParsedRows


def continue_a_bundle(rows: ParsedRows) -> np.ndarray:
    """Which of these rows, which are in order, were given together with the row before.

    Rows with one bundle id are a bundle if they are adjacent, or if they have one time. An id that comes back
    later starts a new bundle, since it may name a group of questions and not a sitting.
    """
    if rows.bundle is None:
        return np.zeros(len(rows), bool)
    named = rows.bundle != NO_ID
    continues = like_previous(rows.student, rows.bundle) & named
    at_one_time = like_previous(rows.student, rows.times)
    if (at_one_time & ~continues).any():
        among = named & in_runs(at_one_time)
        continues |= spanned(alike(run_numbers(at_one_time), among, rows.bundle), len(rows))
    if not (answered := rows.answered).all():  # a row with no answer does not divide the answers round it
        kept = np.flatnonzero(answered)
        later = np.flatnonzero(continue_a_bundle(rows.part(kept)))
        continues |= spanned(Pairs(kept[later], kept[later - 1]), len(rows))
    return continues


def spanned(pairs: Pairs, size: int) -> np.ndarray:
    """Which of `size` rows lie after the first row of a pair, and no later than its second."""
    opened, closed = (np.bincount(rows + 1, minlength=size + 1) for rows in (pairs.first, pairs.later))
    return (opened - closed).cumsum()[:-1] > 0


def bundle_numbers(events: Sequence[Event]) -> np.ndarray:
    """Numbers the bundles in one live student's answers, which are in order, from 0."""
    codes: dict[str | None, int] = {None: NO_ID}
    bundle = np.array([codes.setdefault(event.bundle_id, len(codes)) for event in events], np.int32)
    if len(codes) == 2 and NO_ID not in bundle:  # the usual case, which is worth the saving
        return np.zeros(len(events), np.int32)
    times, nothing = np.array([event.timestamp for event in events], float), np.zeros(len(events), np.int32)
    return run_numbers(continue_a_bundle(ParsedRows(nothing, None, nothing, nothing, times, bundle=bundle)))


def start_of_bundle(events: Sequence[Event], index: int) -> int:
    """The first of a live student's answers that was given together with the one at `index`."""
    numbers = bundle_numbers(events)
    return int(numbers.searchsorted(numbers[index]))


def closed_answers(events: Sequence[Event]) -> int:
    """How many of a live student's answers come before every bundle that a later answer could still join."""
    first_open = None
    for index in reversed(range(len(events))):
        if index < len(events) - 1 and events[index].timestamp != events[-1].timestamp:
            break
        if events[index].bundle_id is not None:
            first_open = index
    return len(events) if first_open is None else first_open and start_of_bundle(events, first_open)
