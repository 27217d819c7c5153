"""Merges the rows that are copies of one answer. Left in, a copy would be predicted from its twin."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from goodfast.data.blocks import blocks, student_blocks
from goodfast.data.log import Repeated
from goodfast.data.schema import Schema
from goodfast.io.concepts import MAX_CONCEPTS, ConceptSets
from goodfast.io.parsed import ParsedRows, run_numbers
from goodfast.io.repeats import ANOTHER_CONCEPT, KINDS, SAME_SECOND, Context, Kind, Repeats, to_the_second
from goodfast.io.verdict import judge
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
    """Judge each kind of repeated row among `rows`, which are in order, and merge the copies in place.

    `answer_of_row` holds positions among `rows`, or -1, and is updated in place. `stated` is the option
    `repeats`, and `schema` that of a model's training log.
    """
    result, context = Merged(), Context(sets, _times_are_one_stamp(rows, schema))
    for kind in tracked(KINDS, "Looking for copies", len(KINDS)):
        later, firsts, same_second = _find(kind, rows, context)
        if not len(later):
            continue
        remembered = schema.verdicts.get(kind.name)
        said = stated or (remembered if remembered == schema.repeats else None)
        result.repeated.append(found := judge(kind, rows, (later, firsts), said, remembered))
        if found.verdict == "copies":
            added = _unite_concepts(rows.concept_set, (later, firsts), sets)
            for reason, count in ((PER_CONCEPT, added), (DUPLICATE, len(later) - added)):
                if count:
                    result.counts[reason] = result.counts.get(reason, 0) + count
            _drop(rows, (later, firsts), answer_of_row)
        elif found.verdict == "together":
            _bundle(rows, (later, firsts))
        elif same_second.any() and rows.question is not None and not kind.far_apart:
            _bundle(rows, (later[same_second], firsts[same_second]))  # the parts of one question
        elif kind is SAME_SECOND and found.differing < 2:
            _bundle(rows, (later, firsts))
    return result


def _times_are_one_stamp(rows: ParsedRows, schema: Schema) -> bool:
    if rows.timestamp is None or len(rows) <= 2 or rows.timestamp.min() != rows.timestamp.max():
        return False
    # A few rows of one student may well share a second, if the training log had such rows.
    return rows.student[0] != rows.student[-1] or not {SAME_SECOND.name, ANOTHER_CONCEPT.name} & {
        *schema.verdicts
    }


def _find(kind: Kind, rows: ParsedRows, context: Context) -> tuple[np.ndarray, ...]:
    """The Repeats of this kind in the whole log, and which of them share a second with their first row."""
    found = []
    for block in student_blocks(rows.student):
        part = rows.part(block)
        later, firsts = kind.find(part, context)
        same_second = to_the_second(part, context, later)
        if part.timestamp is not None:
            same_second &= part.timestamp[later] == part.timestamp[firsts]
        found.append((later + block.start, firsts + block.start, same_second))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _drop(rows: ParsedRows, repeats: Repeats, answer_of_row: np.ndarray) -> None:
    later, firsts = repeats
    is_copy = np.zeros(len(rows), bool)
    is_copy[later] = True
    place = run_numbers(is_copy)
    place[later] = place[firsts]
    for block in blocks(len(answer_of_row)):
        answer_of_row[block] = np.where(answer_of_row[block] < 0, -1, place[answer_of_row[block]])
    del place
    rows.keep(~is_copy)


def _bundle(rows: ParsedRows, repeats: Repeats) -> None:
    """Put each group in one bundle, with any rows between its members, since a bundle is a run of rows."""
    later, firsts = repeats
    open_groups = np.zeros(len(rows) + 1, np.int32)
    np.add.at(open_groups, firsts + 1, 1)
    np.add.at(open_groups, later + 1, -1)
    continues = open_groups.cumsum(out=open_groups)[:-1] > 0
    del open_groups
    if rows.bundle is not None:
        continues[1:] |= rows.bundle[1:] == rows.bundle[:-1]
    rows.bundle = run_numbers(continues)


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
