"""One answer is one answer: find the rows that repeat one. Left in, they would leak its label."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from goodfast.io.concepts import MAX_CONCEPTS, ConceptSets

PER_CONCEPT = "repeated an answer for another concept"
DUPLICATE = "duplicated another row"


@dataclass
class Answers:
    """Parsed rows. A column that the source lacks is None."""

    row: np.ndarray  # position in the source
    student: np.ndarray
    question: np.ndarray | None
    concept_set: np.ndarray
    correct: np.ndarray
    timestamp: np.ndarray | None = None
    to_the_second: np.ndarray | None = None
    elapsed_ms: np.ndarray | None = None
    record: np.ndarray | None = None  # -1 where a row has no id of its own

    def keep(self, chosen: np.ndarray) -> None:
        """In place and a column at a time, which keeps the peak of memory low."""
        for column in fields(self):
            if (values := getattr(self, column.name)) is not None:
                setattr(self, column.name, values[chosen])


def merge(answers: Answers, sets: ConceptSets) -> tuple[np.ndarray, dict[str, int]]:
    """Merge ordered rows in place. Gives the answer that each row became, and counts by reason."""
    became = np.arange(len(answers.row), dtype=np.int32)
    counts = {PER_CONCEPT: 0, DUPLICATE: 0}
    for rule in (_same_record, _same_second, _concept_runs):
        repeats, firsts = rule(answers, sets)
        if len(repeats):
            added = _unite(answers.concept_set, repeats, firsts, sets)
            counts[PER_CONCEPT] += added
            counts[DUPLICATE] += len(repeats) - added
            stays = np.ones(len(answers.row), bool)
            stays[repeats] = False
            place = stays.cumsum(dtype=np.int32) - 1
            place[repeats] = place[firsts]
            became = place[became]
            answers.keep(stays)
    return became, {reason: count for reason, count in counts.items() if count}


# Each rule gives the rows that repeat an answer, ascending, and for each the answer's first row.
Repeats = tuple[np.ndarray, np.ndarray]
_NONE: Repeats = (np.empty(0, np.int64), np.empty(0, np.int64))


def _same_record(a: Answers, _: ConceptSets) -> Repeats:
    if a.record is None:
        return _NONE
    shared = (a.record >= 0) & (np.bincount(a.record + 1)[a.record + 1] > 1)
    # An id that recurs at another time names a sitting, not an answer.
    return _equal_rows(np.flatnonzero(shared), a.record, a.student, a.question, a.correct, a.timestamp)


def _same_second(a: Answers, _: ConceptSets) -> Repeats:
    if a.timestamp is None or a.to_the_second is None:
        return _NONE
    tied = _like_previous(a.student, a.timestamp)
    moment = (~tied).cumsum(dtype=np.int32)
    tied[:-1] |= tied[1:]
    asked = a.concept_set if a.question is None else a.question
    return _equal_rows(
        np.flatnonzero(tied & a.to_the_second), moment, asked, a.correct, a.elapsed_ms, a.record
    )


def _concept_runs(a: Answers, sets: ConceptSets) -> Repeats:
    """Consecutive rows of one student, question and answer, each with concepts that are new to the run."""
    if a.question is None:
        return _NONE
    # Rows with ids of their own are different answers, unless they also share a second.
    record = (
        a.record if a.record is None or a.to_the_second is None else np.where(a.to_the_second, -1, a.record)
    )
    follows = _like_previous(a.student, a.question, a.correct, a.timestamp, record)
    rows = np.flatnonzero(follows & ~_like_previous(a.concept_set) & (a.concept_set != 0))
    repeats, firsts = [], []
    first, last, seen = -1, -2, frozenset[str]()
    for row, before, own in zip(
        rows.tolist(), a.concept_set[rows - 1].tolist(), a.concept_set[rows].tolist(), strict=True
    ):
        if row != last + 1:
            first, seen = row - 1, sets.sets[before]
        if seen.isdisjoint(sets.sets[own]):
            last = row
            repeats.append(row)
            firsts.append(first)
            if len(seen) <= MAX_CONCEPTS:  # past the limit the log is refused anyway
                seen |= sets.sets[own]
    return np.array(repeats, np.int64), np.array(firsts, np.int64)


def _like_previous(*columns: np.ndarray | None) -> np.ndarray:
    present = [column for column in columns if column is not None]
    same = np.ones(len(present[0]), bool)
    same[0] = False
    for column in present:
        now, before = column[1:], column[:-1]
        same[1:] &= (now == before) | ((now != now) & (before != before))
    return same


def _equal_rows(rows: np.ndarray, *columns: np.ndarray | None) -> Repeats:
    """Among `rows`, those that agree with an earlier one in every column."""
    if not len(rows):
        return _NONE
    keys = [column[rows] for column in columns if column is not None]
    order = np.lexsort(keys[::-1])
    repeated = _like_previous(*(key[order] for key in keys))
    first = np.empty_like(rows)
    first[order] = rows[order[~repeated]][(~repeated).cumsum() - 1]
    return rows[first != rows], first[first != rows]


def _unite(concept_set: np.ndarray, repeats: np.ndarray, firsts: np.ndarray, sets: ConceptSets) -> int:
    """Give each first row its repeats' concepts too. Returns how many repeats brought a new one."""
    differ = concept_set[repeats] != concept_set[firsts]
    pairs = pd.DataFrame({"first": firsts[differ], "set": concept_set[repeats[differ]]}).drop_duplicates()
    added = 0
    # Every answer takes its first repeat, then its second, and so on: few rounds, and few distinct unions.
    for turn, group in pairs.groupby(pairs.groupby("first").cumcount()):
        if turn > 2 * MAX_CONCEPTS and sets.too_large(concept_set[group["first"]]).any():
            break
        rows = group["first"].to_numpy()
        codes, both = pd.factorize(concept_set[rows].astype(np.int64) << 32 | group["set"].to_numpy())
        unions = [sets.number(sets.sets[pair >> 32] | sets.sets[pair & 0xFFFFFFFF]) for pair in both.tolist()]
        united = np.array(unions, np.int32)[codes]
        added += int((united != concept_set[rows]).sum())
        concept_set[rows] = united
    return added
