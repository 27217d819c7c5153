"""Finds the rows that are one answer. Each finder takes the rows of whole students.

A log shows that rows are one answer in two ways: by a record id, or by an exact copy. `events.py` has the
same two rules for an answer that arrives alone. Any other row that could be a copy is a repeat, unless the
option `repeats` says more. A row that waits for its answer is never one with a row that has been answered.
"""

import numpy as np
import pandas as pd

from goodfast.data.concepts import ConceptSets
from goodfast.data.fields import MAX_CONCEPTS, is_precise
from goodfast.data.groups import NO_PAIRS, Pairs, alike, earlier_alike, in_runs, like_previous, run_numbers
from goodfast.data.parsed import NO_ID, ParsedRows


def same_record(rows: ParsedRows) -> Pairs:
    """Rows with one record id and one question. The questions of a submission may share an id."""
    if rows.record is None:
        return NO_PAIRS
    ids = np.abs(rows.record)
    if not (like_previous(rows.student)[1:] & (ids[1:] <= ids[:-1])).any():  # the usual log needs no sort
        return NO_PAIRS
    return alike(rows.student, rows.record != NO_ID, rows.record, rows.question, rows.answered)


def exact_copies(rows: ParsedRows) -> Pairs:
    """Rows in order that have no record id, and agree in a precise time and in everything else.

    Marks take part, but only to choose between two safe readings: with another mark, the row is a repeat.
    """
    if rows.timestamp is None or rows.question is None:
        return NO_PAIRS
    unnamed = True if rows.record is None else rows.record == NO_ID
    timed = np.flatnonzero(is_precise(rows.timestamp) & unnamed)
    tied = like_previous(rows.student[timed], rows.timestamp[timed])
    if not tied.any():
        return NO_PAIRS
    among, moment = np.zeros(len(rows), bool), np.zeros(len(rows), np.int32)
    among[timed], moment[timed] = in_runs(tied), run_numbers(tied)
    fields = rows.question, rows.concept_set, rows.correct, rows.credit, rows.elapsed_ms, rows.bundle
    return alike(moment, among, *fields, *rows.extra.values())


def at_one_moment(rows: ParsedRows) -> Pairs:
    """Rows in order that ask one question at one time or, with no time, one after the other."""
    moment = _moments(rows)
    return alike(run_numbers(moment), in_runs(moment), rows.question, rows.answered)


def for_each_concept(rows: ParsedRows) -> Pairs:
    """In a log with a row for each concept, a question's nth row with each belongs to its nth answer."""
    everything = np.ones(len(rows), bool)
    if rows.question is None:
        later, first = at_one_moment(rows)
    else:  # with no times, a file may list each concept's rows apart
        later, first = alike(rows.student, everything, rows.question, rows.timestamp, rows.answered)
    group = np.arange(len(rows))
    group[later] = first
    order = group.argsort(kind="stable")
    nth = earlier_alike(group[order], rows.concept_set[order])
    return Pairs(*(order[found] for found in alike(group[order], everything, nth)))


def every_return(rows: ParsedRows) -> Pairs:
    """Rows that ask a question which their student has met before."""
    return alike(rows.student, np.ones(len(rows), bool), rows.question, rows.answered)


def _moments(rows: ParsedRows) -> np.ndarray:
    """Which rows share a moment with the row before."""
    times, asked = rows.times, rows.concept_set if rows.question is None else rows.question
    tied = like_previous(rows.student, times)
    no_time_between = tied | (like_previous(rows.student, np.isnan(times)) & np.isnan(times))
    if rows.question is None:  # nothing but a precise time ties different concepts together
        tied &= is_precise(times)
    return tied | (no_time_between & like_previous(asked))


def unite_concepts(concept_set: np.ndarray, copies: Pairs, sets: ConceptSets) -> np.ndarray:
    """Give each first row its copies' concepts too. Returns which of the copies brought a new one."""
    brought = np.zeros(len(copies.later), bool)
    differ = np.flatnonzero(concept_set[copies.later] != concept_set[copies.first])
    pairs = pd.DataFrame({"first": copies.first[differ], "set": concept_set[copies.later[differ]]}, differ)
    pairs = pairs.drop_duplicates()
    # Every answer takes its first copy, then its second, and so on: few rounds, and few distinct unions.
    for turn, group in pairs.groupby(pairs.groupby("first").cumcount()):
        rows = group["first"].to_numpy()
        if turn > MAX_CONCEPTS and sets.too_large(concept_set[rows]).any():
            break  # the log will be refused
        codes, both = pd.factorize(concept_set[rows].astype(np.int64) << 32 | group["set"].to_numpy())
        unions = [sets.number(sets.sets[pair >> 32] | sets.sets[pair & 0xFFFFFFFF]) for pair in both.tolist()]
        united = np.array(unions, np.int32)[codes]
        brought[group.index] = united != concept_set[rows]
        concept_set[rows] = united
    return brought
