"""From a source's cells to parsed columns, leaving out the rows that are not answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from goodfast.data.build import build_log
from goodfast.data.concepts import ConceptSets
from goodfast.data.log import Log
from goodfast.data.parsed import ParsedRows
from goodfast.data.schema import Schema
from goodfast.errors import DataError
from goodfast.io.cells import Column
from goodfast.io.concepts import read_concepts
from goodfast.io.marks import credit, matches_key, read_marks
from goodfast.io.options import flag
from goodfast.io.plan import Plan
from goodfast.io.rows import Rows
from goodfast.io.timestamps import timestamps
from goodfast.io.values import durations, feature, required_numbers
from goodfast.progress import progress_bar

ONLY_STUDENT = "learner"  # the id in a log that has no column for the student


@dataclass
class Parsed:
    """The answers of a source, in its order, and what became of its other rows."""

    answers: ParsedRows
    students: pa.Array  # the ids that the answers' codes stand for, sorted
    questions: pa.Array
    schema: Schema
    # What a cell of these means depends on the other files of the log too, so they are parsed last.
    ids: dict[str, Column]  # record_id and bundle_id
    features: dict[str, Column]
    is_answer: np.ndarray | None  # for each row of the source, unless all are
    skipped: dict[str, int]
    skipped_rows: pd.DataFrame | None
    ignored: list[str]
    notes: list[str]


def parse(rows: Rows, plan: Plan, sets: ConceptSets) -> Parsed:
    """Parse `rows`. They are emptied on the way, so that a large source is never held twice."""
    with progress_bar("Reading the columns", len(rows.columns)) as advance:
        return _Parser(rows, plan, advance).parse(sets)


def to_log(parsed: Parsed, plan: Plan, sets: ConceptSets, keep_ids: bool) -> Log:
    """The Log of `parsed`, which is used up. `keep_ids` is as in `read_log`."""
    answers, features = parsed.answers, {}
    for name in list(parsed.features):
        before = plan.settle_feature(name, parsed.features[name])
        answers.extra[name], found = feature(parsed.features.pop(name), before)
        if name in plan.features:  # a format may bring others
            features[name] = found
    if "bundle_id" in parsed.ids:
        answers.bundle, answers.bundle_id = _identities(parsed.ids.pop("bundle_id"), False, keep_ids)
    if "record_id" in parsed.ids:
        answers.record, answers.record_id = _identities(parsed.ids.pop("record_id"), True, keep_ids)
    pa.default_memory_pool().release_unused()

    # A quiz's questions stand in order, even if the files or the submissions are listed newest first.
    keeps_order = parsed.schema.by_quiz and answers.order is None
    answers.order = np.arange(len(answers), dtype=float) if keeps_order else answers.order
    repeats = plan.options.repeats or plan.remembered.repeats
    schema = replace(parsed.schema, features=features, repeats=repeats)
    merge = plan.options.merge and schema.merge is not False  # a format may rule it out, for its log alone
    log = build_log(answers, parsed.students, parsed.questions, sets, replace(schema, merge=merge))
    answer_of_row = log.answer_of_row
    if parsed.is_answer is not None:
        answer_of_row = np.full(len(parsed.is_answer), -1, np.int32)
        answer_of_row[parsed.is_answer] = log.answer_of_row
    return replace(
        log,
        schema=replace(log.schema, merge=plan.options.merge),
        answer_of_row=answer_of_row,
        ordered_by=log.ordered_by[:-2] + log.ordered_by[-1:] if keeps_order else log.ordered_by,
        skipped=parsed.skipped,
        skipped_rows=parsed.skipped_rows,
        ignored_columns=tuple(parsed.ignored),
        notes=(*parsed.notes, *log.notes),
    )


def _identities(
    column: Column, text_below_zero: bool, keep_ids: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    texts = column.text().to_numpy(zero_copy_only=False) if keep_ids else None
    return column.identities(text_below_zero), texts


class _Parser:
    """Takes a source's columns one at a time, and records how each was read in `known`."""

    def __init__(self, rows: Rows, plan: Plan, advance: Callable[[float], None]):
        self.rows, self.plan, self.advance = rows, plan, advance
        self.known = plan.settle(rows.columns, rows.own, rows.maxima is not None)
        self.usable: np.ndarray | None = None  # the positions of the rows that are answers, unless all are

    def take(self, role: str) -> Column:
        """Remove a column from the source's, and give its usable rows."""
        pa.default_memory_pool().release_unused()
        self.advance(1)
        return self.usable_of(self.rows.columns.pop(role))

    def usable_of(self, column: Column) -> Column:
        return column if self.usable is None else column.take(self.usable)

    def parse(self, sets: ConceptSets) -> Parsed:
        parsed = self._parse_ids_and_marks(sets)
        answers, columns, known = parsed.answers, self.rows.columns, self.known
        if "credit" in columns:
            answers.credit = credit(self.take("credit"), known["credit"].full_marks)
            answers.credit[~answers.answered] = np.nan
        if "elapsed_ms" in columns:
            answers.elapsed_ms = self._durations()
        if "timestamp" in columns:
            answers.timestamp = self._times()
        if "order" in columns:
            advice = f"To ignore that column, use {flag('columns', 'order=')}."
            answers.order, known["order"] = required_numbers(self.take("order"), known["order"], advice)
        parsed.ids = {role: self.take(role) for role in ("record_id", "bundle_id") if role in columns}
        parsed.features = {n: self.usable_of(self.rows.features.pop(n)) for n in list(self.rows.features)}
        return parsed

    def _parse_ids_and_marks(self, sets: ConceptSets) -> Parsed:
        rows, known, marks = self.rows, self.known, self.take("correct")
        if not (size := len(marks)):
            raise DataError("The log has a header but no rows.")
        student_header = known["user_id"].name if "user_id" in rows.columns else None
        if student_header is not None:
            student, students = self.take("user_id").ids()
        else:
            student, students = np.zeros(size, np.int32), pa.array([ONLY_STUDENT])
            rows.notes.append("No column names a student, so every row is taken as one learner's.")
        question, questions = np.broadcast_to(np.int32(-1), size), pa.array([], pa.string())
        if "question_id" in rows.columns:
            question, questions = self.take("question_id").ids()
        concept_set = np.zeros(size, np.int32)
        if "concept_id" in rows.columns:
            column = known["concept_id"]
            concept_set, separator = read_concepts(self.take("concept_id"), column.concept_separator, sets)
            known["concept_id"] = replace(column, concept_separator=separator)
        has_questions = bool((question >= 0).any())

        # In a file that people made, a row with nothing in it is only spacing, and is not even counted.
        no_student = student < 0
        blank = (question < 0) & (concept_set == 0) & rows.spaced
        blank &= no_student | (student_header is None)
        if blank.any():
            blank[blank] = marks.take(np.flatnonzero(blank)).is_among([""])
        reasons = {
            "had no student": no_student,
            "repeated the header": _headers(student_header, student, students, marks),
        }
        reasons |= (
            {"had no question": question < 0}
            if has_questions
            else {"had no question or concept": concept_set == 0}
        )
        usable, skipped = _usable(~blank, rows.skip | reasons)
        del reasons, no_student
        if "answer_key" in rows.columns:
            marks = matches_key(marks, self.take("answer_key"))
        skipped_rows = is_answer = None
        if skipped:  # the table of predictions shows them as they were written
            is_answer, unused = usable[~blank], np.flatnonzero(~usable & ~blank)
            skipped_rows = pd.DataFrame(
                {
                    "user_id": _ids_of(student[unused], students),
                    "question_id": _ids_of(question[unused], questions),
                    "correct": self._marks(marks, unused, strict=False)[0],
                }
            )
        if not usable.all():
            self.usable = np.flatnonzero(usable).astype(np.int32)
            student, question, concept_set = student[usable], question[usable], concept_set[usable]
        del usable, blank
        correct, share = self._marks(marks, self.usable)
        answers = ParsedRows(student, question if has_questions else None, concept_set, correct, credit=share)
        schema = Schema(known, encoding=self.plan.encoding, **rows.source)
        outcome = is_answer, skipped, skipped_rows, rows.ignored, rows.notes
        return Parsed(answers, students, questions, schema, {}, {}, *outcome)

    def _marks(
        self, marks: Column, chosen: np.ndarray | None, strict: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        maxima = self.rows.maxima
        if chosen is not None:
            marks, maxima = marks.take(chosen), None if maxima is None else maxima[chosen]
        return read_marks(marks, self.known["correct"], maxima, strict)

    def _durations(self) -> np.ndarray | None:
        before = self.known["elapsed_ms"]
        elapsed, after, unreadable = durations(self.take("elapsed_ms"), before)
        self.known["elapsed_ms"] = after
        if after.elapsed_unit and not before.elapsed_unit:
            advice = f"If not, use {flag('elapsed_unit', 's')}."
            self.rows.notes.append(f"Numbers in {after.name!r} were read as milliseconds. {advice}")
        if unreadable:
            self.rows.notes.append(
                f"{after.name!r} is no duration in {unreadable:,} of the rows, so they have none."
            )
        return None if np.isnan(elapsed).all() else elapsed

    def _times(self) -> np.ndarray | None:
        times, known = timestamps(self.take("timestamp"), self.known["timestamp"])
        # A column of zeros stands for no times, except in the first rows of a log whose times count from
        # each student's start.
        counts_from_start = known.time_unit or self.plan.remembered.column("timestamp").unit_by_size
        keep = (times > 0).any() or (times < 0).any() or (counts_from_start and (times == 0).any())
        self.known["timestamp"] = known if keep else replace(known, unit_by_size=None)
        return times if keep else None


def _headers(name: str | None, student: np.ndarray, students: pa.Array, marks: Column) -> np.ndarray:
    """Which rows repeat the header, as in files that were joined end to end. `name` heads the students."""
    if not name or marks.name.isdecimal() or (code := students.index(name).as_py()) < 0:
        return np.zeros(len(student), bool)  # columns that are named by position have no header
    found = student == code
    found[found] = marks.take(np.flatnonzero(found)).is_among([marks.name.lower()])
    return found


def _usable(usable: np.ndarray, reasons: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int]]:
    """Which of the `usable` rows are answers, and how many of the others fell to each reason first."""
    skipped = {}
    for reason, rows in reasons.items():
        if count := np.count_nonzero(usable & rows):
            skipped[reason] = int(count)
            usable &= ~rows
    if not usable.any():
        why = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        raise DataError(f"No row can be used: {why}." if why else "The log has a header but no rows.")
    return usable, skipped


def _ids_of(codes: np.ndarray, names: pa.Array) -> pd.Series:
    return names.take(pa.array(codes, mask=codes < 0)).to_pandas()
