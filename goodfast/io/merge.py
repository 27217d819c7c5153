"""Merges the rows that are copies of one answer. Left in, a copy would be predicted from its twin."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from goodfast.data.blocks import blocks, student_blocks
from goodfast.data.log import Repeated
from goodfast.data.schema import Schema
from goodfast.io.bundles import join_in_bundles
from goodfast.io.concepts import MAX_CONCEPTS, ConceptSets
from goodfast.io.parsed import ParsedRows, run_numbers
from goodfast.io.repeats import ANOTHER_CONCEPT, KINDS, SAME_SECOND, Kind, Repeats, Search
from goodfast.io.verdict import UNCLEAR, judge, unclear
from goodfast.progress import tracked

PER_CONCEPT = "repeated an answer for another concept"
DUPLICATE = "duplicated another row"


@dataclass
class Merged:
    """What merging did."""

    counts: dict[str, int] = field(default_factory=dict)  # reason -> rows
    repeated: list[Repeated] = field(default_factory=list)


def merge(
    rows: ParsedRows, sets: ConceptSets, answer_of_row: np.ndarray, stated: str | None, schema: Schema
) -> Merged:
    """Judge each kind of repeated row, and merge the copies.

    Args:
        rows: The whole log, in order. It is changed in place.
        sets: The sets of concepts that `rows` refers to.
        answer_of_row: For each row of the source, its position among `rows`, or -1. It is changed in place.
        stated: The option `repeats`.
        schema: That of a model's training log, or an empty one.
    """
    result, one_stamp = Merged(), _times_are_one_stamp(rows, schema)
    kinds, postponed = list(KINDS), set()
    for kind in tracked(kinds, "Looking for copies", len(kinds)):
        repeats, same_second = _find(kind, rows, sets, one_stamp)
        if not len(repeats.later):
            continue
        remembered = schema.verdicts.get(kind.name)
        said = stated or (remembered if remembered == schema.repeats else None)
        # Rows that are far apart may agree too often only because some are adjacent copies. So they are
        # judged again after those have been merged, and before the user's word is taken for them.
        may_wait = kind.far_apart and kind not in postponed
        found = judge(kind, rows, repeats, None if may_wait and said != "together" else said, remembered)
        if found.verdict == UNCLEAR:
            if not may_wait:
                raise unclear(found)
            kinds.append(kind)
            postponed.add(kind)
            continue
        result.repeated.append(found)
        if found.verdict == "copies":
            added = _unite_concepts(rows.concept_set, repeats, sets)
            for reason, count in ((PER_CONCEPT, added), (DUPLICATE, len(repeats.later) - added)):
                if count:
                    result.counts[reason] = result.counts.get(reason, 0) + count
            _drop(rows, repeats, answer_of_row)
        elif found.verdict == "together":
            join_in_bundles(rows, repeats)
        elif kind is ANOTHER_CONCEPT and rows.question is not None and said != "answers":
            join_in_bundles(rows, repeats)  # a retry keeps its concept, so these are the parts of a question
        elif same_second.any() and rows.question is not None and not kind.far_apart:
            # Nobody answers a question, sees the mark and answers again within one second.
            join_in_bundles(rows, Repeats(repeats.later[same_second], repeats.first[same_second]))
        elif kind is SAME_SECOND and found.differing < 2:
            # With one mark changed they could be copies, so they must not see each other either way.
            join_in_bundles(rows, repeats)
    return result


def _times_are_one_stamp(rows: ParsedRows, schema: Schema) -> bool:
    """Whether every row has the same time, which then dates the export and not the answers."""
    if rows.timestamp is None or len(rows) <= 2 or rows.timestamp.min() != rows.timestamp.max():
        return False
    # A few rows of one student may well share a second, if the training log had such rows.
    had_such_rows = SAME_SECOND.name in schema.verdicts or ANOTHER_CONCEPT.name in schema.verdicts
    return rows.student[0] != rows.student[-1] or not had_such_rows


def _find(kind: Kind, rows: ParsedRows, sets: ConceptSets, one_stamp: bool) -> tuple[Repeats, np.ndarray]:
    """The repeats of this kind in the whole log, and which of them share a second with their first row."""
    found = []
    for block in student_blocks(rows.student):
        search = Search(rows.part(block), sets, one_stamp)
        later, first = kind.find(search)
        same_second = search.to_the_second(later)
        if (times := search.rows.timestamp) is not None:
            same_second &= times[later] == times[first]
        later, first = ((positions + block.start).astype(np.int32) for positions in (later, first))
        found.append((later, first, same_second))
    later, first, same_second = map(np.concatenate, zip(*found, strict=True))
    return Repeats(later, first), same_second


def _drop(rows: ParsedRows, repeats: Repeats, answer_of_row: np.ndarray) -> None:
    """Remove the later rows, and point the source's rows that became them at their first rows."""
    later, firsts = repeats
    is_copy = np.zeros(len(rows), bool)
    is_copy[later] = True
    place = run_numbers(is_copy)
    place[later] = place[firsts]
    for block in blocks(len(answer_of_row)):
        answer_of_row[block] = np.where(answer_of_row[block] < 0, -1, place[answer_of_row[block]])
    del place
    rows.keep(~is_copy)


def _unite_concepts(concept_set: np.ndarray, repeats: Repeats, sets: ConceptSets) -> int:
    """Give each first row its copies' concepts too. Returns how many copies brought a new one."""
    later, firsts = repeats
    differ = concept_set[later] != concept_set[firsts]
    if not differ.any():
        return 0
    pairs = pd.DataFrame({"first": firsts[differ], "set": concept_set[later[differ]]}).drop_duplicates()
    added = 0
    # Every answer takes its first copy, then its second, and so on: few rounds, and few distinct unions.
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
