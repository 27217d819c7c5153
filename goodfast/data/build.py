"""From a source's parsed rows to a Log: check, order, merge, bundle, and find the repeats."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.data import fields, merge
from goodfast.data.blocks import blocks, count_codes, occurring
from goodfast.data.bundles import continue_a_bundle, spanned
from goodfast.data.concepts import ConceptSets
from goodfast.data.events import merges_copies
from goodfast.data.groups import Pairs, run_numbers
from goodfast.data.log import Log
from goodfast.data.order import grouped_by_student, runs_newest_first, sorted_rows
from goodfast.data.parsed import NO_ID, ParsedRows
from goodfast.data.repeats import dates_the_export, hidden_copies, repeats_in
from goodfast.data.schema import Schema
from goodfast.errors import DataError
from goodfast.progress import progress_bar

# Why rows were merged. Each follows the words "rows that".
PER_CONCEPT = "repeated an answer for another concept"
DUPLICATE = "duplicated another row"
CONFLICTING = "repeated an answer with another mark"

_KEPT_AS_THEY_ARE = (
    "correct",
    "timestamp",
    "elapsed_ms",
    "credit",
    "bundle",
    "extra",
    "record_id",
    "bundle_id",
)


def build_log(
    rows: ParsedRows, students: pa.Array, questions: pa.Array, sets: ConceptSets, schema: Schema
) -> Log:
    """The Log of `rows`, whose codes stand for these `students`, `questions` and `sets` of concepts.

    `schema` says how the source is read. `rows` is changed in place, so that no column is held twice.
    """
    _check(rows, students)
    with progress_bar("Ordering the answers", 4) as advance:
        builder = _Builder(rows, len(students), sets, schema)
        for stage in (builder.put_in_order, builder.settle_repeats, builder.number_bundles):
            advance(1)
            stage()
    if builder.merged[PER_CONCEPT] and (large := sets.too_large(rows.concept_set)).any():
        raise DataError(
            f"Merged rows {fields.TOO_MANY_CONCEPTS}, but those of {_student(rows, students, large)} name "
            "more. If they are separate answers, use --no-merge (merge=False in Python)."
        )
    concepts, concept_sets = sets.table(rows.concept_set)
    if rows.question is None:
        question, question_names = _stand_in_questions(concepts, concept_sets, rows.concept_set)
    else:
        question, question_names = rows.question, _renumber_used(rows.question, questions)
    reasons = PER_CONCEPT, DUPLICATE, CONFLICTING
    marks_start = schema.column("timestamp").timestamps == "start"
    return Log(
        _renumber_used(rows.student, students),
        question_names,
        concepts,
        concept_sets,
        rows.student,
        _narrowed(question, len(question_names)),
        _narrowed(rows.concept_set, len(concept_sets)),
        **{name: getattr(rows, name) for name in _KEPT_AS_THEY_ARE},
        repeat=builder.repeat,
        schema=builder.schema,
        answer_of_row=builder.answer_of_row,
        timestamps_mark_start=marks_start and rows.timestamp is not None,
        has_questions=rows.question is not None,
        merged={reason: builder.merged[reason] for reason in reasons if builder.merged[reason]},
        ordered_by=builder.ordered_by,
        notes=builder.notes,
    )


def _check(rows: ParsedRows, students: pa.Array) -> None:
    for role, values, fails, problem in (
        ("timestamp", rows.timestamp, fields.outside_calendar, fields.OUTSIDE_CALENDAR),
        ("credit", rows.credit, fields.not_a_share, fields.NOT_A_SHARE),
    ):
        if values is not None and (bad := fails(values)).any():
            raise DataError(f"A {role} {problem}, but one of {_student(rows, students, bad)} does not.")
    if rows.elapsed_ms is not None and (unknown := fields.not_a_duration(rows.elapsed_ms)).any():
        rows.elapsed_ms = np.where(unknown, np.float32(np.nan), rows.elapsed_ms)
    # A cell like "NA" is no id.
    if rows.record_id is not None:
        rows.record_id = np.where(rows.record == NO_ID, "", rows.record_id)
    if rows.bundle_id is not None:
        rows.bundle_id = np.where(rows.bundle == NO_ID, "", rows.bundle_id)


def _student(rows: ParsedRows, students: pa.Array, where: np.ndarray) -> str:
    return f"the student {students[rows.student[where.argmax()]].as_py()[:60]!r}"


class _Builder:
    """Groups `rows` by student, and keeps track of each source row while the later stages move them."""

    def __init__(self, rows: ParsedRows, students: int, sets: ConceptSets, schema: Schema) -> None:
        self.rows, self.sets, self.schema = rows, sets, schema
        self.merged: Counter[str] = Counter()
        self.notes: tuple[str, ...] = ()
        counts = count_codes(rows.student, students)
        order = grouped_by_student(rows.student, counts)
        rows.student = np.empty(0, np.int32)  # it follows from the counts, and memory is scarcest now
        rows.keep(order, but="student")
        self.answer_of_row = _inverse(order)
        del order
        rows.student = np.arange(students, dtype=np.int32).repeat(counts)

    def put_in_order(self) -> None:
        """Of the rows with one record id, the first to arrive stands, so they are merged before the sort."""
        rows, known = self.rows, self.schema.column("timestamp")
        keys = ["timestamp"] if rows.timestamp is not None else []
        newest_first = False
        if rows.order is not None:
            keys.append("order")
        elif rows.record is not None and rows.record.max() >= 0 and rows.record.min() >= NO_ID:
            keys.append("record_id")
        elif keys:
            shown = runs_newest_first(rows)
            newest_first = bool(known.newest_first if shown is None else shown)
            known = replace(known, newest_first=newest_first or None)
            self.schema = replace(self.schema, columns=self.schema.columns | {"timestamp": known})
        names = [self.schema.column(role).name or role for role in keys]
        self.ordered_by = (*names, "the order of the rows" + ", newest first" * newest_first)
        if newest_first:
            self._move(lambda part: np.lexsort((-np.arange(len(part)), part.student)))
        if self.schema.merge is not False:
            self._merge(merge.same_record)
        self._move(sorted_rows)
        rows.order = None
        if merges_copies(self.schema) and not dates_the_export(rows):
            self._merge(merge.exact_copies)
        rows.record = None

    def settle_repeats(self) -> None:
        """Find the repeats, and do with them what the option `repeats` says."""
        rows, stated, may_merge = self.rows, self.schema.repeats, self.schema.merge is not False
        if stated == "answers":
            self.repeat = np.zeros(len(rows), bool)
            return
        found = repeats_in(rows)
        evidence, before = hidden_copies(rows, found), len(rows)
        # One student's history is not refused, since the same answers would be taken in one at a time.
        if evidence and may_merge and not stated and rows.student[0] != rows.student[-1]:
            raise DataError(
                f"{evidence} If those rows are copies, merge them with --repeats copies (repeats= in "
                "Python). If they are separate answers, use --repeats answers. If there are some of each, "
                "--repeats together keeps them all, and scores none."
            )
        if may_merge and stated in ("copies", "concepts"):
            self._merge(merge.for_each_concept)
        if may_merge and stated == "copies":
            self._merge(merge.every_return if evidence else merge.at_one_moment)
        self.repeat = (found if len(rows) == before else repeats_in(rows)).repeat
        if evidence and len(returns := self._find(merge.every_return).later):
            self.repeat[returns] = rows.answered[returns]
            self.notes = (f"{evidence} So every return to a question counts as a repeat.",)

    def number_bundles(self) -> None:
        """Replace the source's bundle ids with the numbers that a Log has."""
        rows, together = self.rows, self.schema.repeats == "together"
        if rows.bundle is None and not together:
            return
        continues = np.empty(len(rows), bool)
        for block, part in rows.in_parts():
            continues[block] = continue_a_bundle(part)
            if together:
                continues[block] |= spanned(merge.at_one_moment(part), len(part))
        del part
        rows.bundle = None  # frees its memory first
        rows.bundle = run_numbers(continues)

    def _move(self, arrange: Callable[[ParsedRows], np.ndarray | None]) -> None:
        """Rearrange each student's rows. `arrange` gives their new order, or None to leave them."""
        new_place = None
        for block, part in self.rows.in_parts():
            if (order := arrange(part)) is not None:
                new_place = np.arange(len(self.rows), dtype=np.int32) if new_place is None else new_place
                new_place[block] = block.start + _inverse(order)
                part.rearrange(order)
        if new_place is not None:
            self._follow(new_place)

    def _find(self, find: Callable[[ParsedRows], Pairs]) -> Pairs:
        found = [
            (np.stack(find(part)) + block.start).astype(np.int32) for block, part in self.rows.in_parts()
        ]
        return Pairs(*np.concatenate(found, 1))

    def _merge(self, find: Callable[[ParsedRows], Pairs]) -> None:
        """Remove the later rows of the pairs that `find` gives. The first rows gain their concepts."""
        rows, (later, first) = self.rows, self._find(find)
        if not len(later):
            return
        conflicting = rows.correct[later] != rows.correct[first]
        per_concept = merge.unite_concepts(rows.concept_set, Pairs(later, first), self.sets)
        self.merged[PER_CONCEPT] += int(np.count_nonzero(per_concept & ~conflicting))
        self.merged[DUPLICATE] += int(np.count_nonzero(~per_concept & ~conflicting))
        self.merged[CONFLICTING] += int(np.count_nonzero(conflicting))
        is_copy = np.zeros(len(rows), bool)
        is_copy[later] = True
        new_place = run_numbers(is_copy)
        new_place[later] = new_place[first]
        self._follow(new_place)
        del new_place
        rows.keep(~is_copy)

    def _follow(self, new_place: np.ndarray) -> None:
        for block in blocks(len(self.answer_of_row)):
            self.answer_of_row[block] = new_place[self.answer_of_row[block]]


def _inverse(order: np.ndarray) -> np.ndarray:
    """Where each row stands in `order`."""
    places = np.empty(len(order), np.int32)
    for block in blocks(len(order)):
        places[order[block]] = np.arange(block.start, block.stop, dtype=np.int32)
    return places


def _narrowed(codes: np.ndarray, count: int) -> np.ndarray:
    """Codes below `count`, in half the memory if they fit in 16 bits."""
    return codes.astype(np.int16) if count <= np.iinfo(np.int16).max else codes


def _renumber_used(codes: np.ndarray, names: pa.Array) -> pd.Index:
    """The names that `codes` uses. The codes are changed in place to index those alone."""
    used = occurring(codes, len(names))
    if not used.all():
        codes[:] = (used.cumsum(dtype=np.int32) - 1)[codes]
    return pd.Index(names.filter(used).to_pandas(), dtype=str)


def _stand_in_questions(
    concepts: pd.Index, sets: np.ndarray, concept_set: np.ndarray
) -> tuple[np.ndarray, pd.Index]:
    """In a log without questions, each distinct set of concepts stands as one."""
    names = concepts.tolist()
    joined = pd.Index([";".join(names[c] for c in row if c >= 0) for row in sets.tolist()], dtype=str)
    codes, questions = joined.factorize(sort=True)
    return codes.astype(np.int32)[concept_set], pd.Index(questions)
