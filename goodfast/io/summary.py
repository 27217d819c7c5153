"""What a log holds, and how it was read."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from goodfast.data.blocks import occurring
from goodfast.data.build import CONFLICTING
from goodfast.data.copied_students import find_copied_students
from goodfast.data.log import UNANSWERED, Log
from goodfast.data.schema import ColumnSchema

_FIRST_ANSWERS = 5
_UNITS = {
    "days": "a spreadsheet's days",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}


def summarise(log: Log) -> dict[str, Any]:
    """Counts, ready for JSON. `rows` is the sum of answers, unanswered, and the merged and skipped rows."""
    answers = int(np.count_nonzero(log.answered))
    lengths = np.diff(log.offsets)
    lengths = lengths[lengths > 0]
    members = log.concept_sets[occurring(log.concept_set, len(log.concept_sets))]
    return {
        "students": len(lengths),
        "questions": int(occurring(log.question, len(log.questions)).sum()),
        "concepts": len(np.unique(members[members >= 0])),
        "answers": answers,
        "correct_rate": int(np.count_nonzero(log.correct == 1)) / answers if answers else None,
        "repeats": int(np.count_nonzero(log.repeat)),
        "rows": len(log.answer_of_row) or len(log),
        "unanswered": len(log) - answers,
        "format": log.format,
        "merged": dict(log.merged),
        "skipped": dict(log.skipped),
        "median_length": float(np.median(lengths)) if len(lengths) else 0.0,
        "max_length": int(lengths.max(initial=0)),
        "has_questions": log.has_questions,
        "has_timestamps": log.timestamp is not None,
        "has_elapsed": log.elapsed_ms is not None,
        "has_credit": log.credit is not None,
    }


def reading_details(log: Log) -> dict[str, Any]:
    """How the log was read, ready for JSON.

    It has the column for each role and its unit, the columns that were ignored, what decided the order,
    and the first answers as read.
    """
    columns = {**log.schema.columns, **{f"feature {name}": c for name, c in log.schema.features.items()}}
    return {
        "columns": {
            role: {"column": column.name, "read_as": _read_as(role, column), **column.settings()}
            for role, column in columns.items()
            if column.name
        },
        "ignored_columns": list(log.ignored_columns),
        "ordered_by": list(log.ordered_by),
        "first_answers": [_answer(log, i) for i in range(min(len(log), _FIRST_ANSWERS))],
    }


def describe_reading(log: Log) -> list[str]:
    """`reading_details` as lines for people."""
    details = reading_details(log)
    roles = [[role, repr(found["column"]), found["read_as"]] for role, found in details["columns"].items()]
    read_as = [f"Read in the format {log.format}, with these columns:", *_aligned(roles)]
    ignored, answers = details["ignored_columns"], details["first_answers"]
    ignored = [name[:40] for name in ignored]
    more = f" and {len(ignored) - 20:,} more" if len(ignored) > 20 else ""
    cells = [["" if value is None else str(value)[:40] for value in answer.values()] for answer in answers]
    return [
        *(["Read each file in its own format."] if log.format == "mixed" else read_as),
        *([f"Ignored columns: {', '.join(map(repr, ignored[:20]))}{more}."] if ignored else []),
        f"Each student's answers are sorted by {', then by '.join(details['ordered_by'])}.",
        "The first answers, as read:",
        *_aligned([list(answers[0]), *cells] if answers else []),
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _read_as(role: str, column: ColumnSchema) -> str:
    """A column's unit, scale and date order, in words."""
    unit = column.time_unit or column.unit_by_size or column.elapsed_unit
    marks = "the question's display" if column.timestamps == "start" else "the answer"
    facts = [
        (unit, _UNITS.get(unit or "")),
        (column.date_order, "day first" if column.date_order == "dmy" else "month first"),
        (role == "timestamp", f"marks {marks}"),
        (column.pass_mark is not None, f"correct from {column.pass_mark or 0:g}"),
        (column.full_marks is not None, f"out of {column.full_marks or 0:g}"),
        (column.right_answer is not None, f"correct if {column.right_answer!r}"),
        (column.concept_separator, f"split on {column.concept_separator!r}"),
        (column.decimal == ",", "decimal comma"),
        (column.holds_text is not None, "categories" if column.holds_text else "numbers"),
    ]
    return ", ".join(str(words) for applies, words in facts if applies)


def _answer(log: Log, i: int) -> dict[str, Any]:
    answer = {
        "user_id": log.students[log.student[i]],
        "question_id": log.questions[log.question[i]],
        "concept_id": ";".join(log.concepts[c] for c in log.concept_sets[log.concept_set[i]] if c >= 0),
        "correct": None if log.correct[i] == UNANSWERED else int(log.correct[i]),
    }
    if log.timestamp is not None:
        answer["timestamp"] = None
        with suppress(ValueError, OverflowError, OSError):  # absent, or outside the calendar
            answer["timestamp"] = datetime.fromtimestamp(log.timestamp[i] / 1000, UTC).isoformat(" ")
    if log.elapsed_ms is not None:
        answer["elapsed_ms"] = None if np.isnan(log.elapsed_ms[i]) else round(float(log.elapsed_ms[i]), 3)
    if log.credit is not None:
        answer["credit"] = None if np.isnan(log.credit[i]) else round(float(log.credit[i]), 3)
    return answer


def reading_notes(log: Log) -> list[str]:
    """A sentence for each thing that reading merged, left out or assumed."""
    notes = [f"Merged {_rows(count)} that {reason}." for reason, count in log.merged.items()]
    if CONFLICTING in log.merged:
        notes[-1] += " The first mark stands. If the record ids name sittings, use --columns record_id=."
    if notes:
        notes[-1] += " --no-merge keeps every row."
    if repeats := np.count_nonzero(log.repeat):
        notes.append(
            f"{_rows(repeats)} could be a copy of an earlier one: used as history, but left out of scores. "
            "--repeats answers scores every row."
        )
    # A teacher's sheet has many marks in each of its rows, and a submission is always a bundle.
    is_sheet = bool(log.schema.by_quiz) or log.format == "wide"
    siblings = 0 if log.bundle is None else np.count_nonzero(log.bundle[1:] == log.bundle[:-1])
    if siblings and not is_sheet:
        notes.append(f"{_rows(siblings)} came in a bundle with the row before, and cannot see its answer.")
    unit, place = ("mark", " in rows") if is_sheet else ("row", "")
    notes += [f"Skipped {_rows(count, unit)}{place} that {reason}." for reason, count in log.skipped.items()]
    if unanswered := np.count_nonzero(log.correct == UNANSWERED):
        notes.append(f"{_rows(unanswered)} had no answer: predicted, but neither scored nor used as history.")
    if log.timestamp is not None and (untimed := np.count_nonzero(np.isnan(log.timestamp))):
        notes.append(f"{_rows(untimed, unit)} had no time: placed after the same student's earlier {unit}s.")
    if not log.has_questions and log.timestamp is None:
        notes.append(
            "This log has neither questions nor times, so it cannot show a repeat. If it stores an answer "
            "once for each concept, scores will be too high."
        )
    return notes + list(log.notes)


def describe_copied_students(log: Log) -> tuple[dict[str, str], str | None]:
    """The id of each copied student with that of their original, and a note if there are any."""
    copies = find_copied_students(log)
    if not (pairs := copies.pairs(log)):
        return {}, None
    (copy, original), share = next(iter(pairs.items())), np.diff(log.offsets)[copies.is_copy].sum() / len(log)
    return pairs, (
        f"{len(pairs):,} student(s) repeat another student's questions and marks under a new id, as {copy!r} "
        f"does {original!r}. They hold {share:.0%} of the rows. A split keeps each with its original."
    )


def _rows(count: int | np.integer, unit: str = "row") -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def log_reading_notes(log: Log, describe: bool = True) -> Log:
    """Send `reading_notes` to the "goodfast" logger, after `describe_reading` if `describe`. Returns `log`.

    The notes are warnings if any row was merged or skipped.
    """
    logger = logging.getLogger("goodfast")
    for line in describe_reading(log) if describe and logger.isEnabledFor(logging.INFO) else ():
        logger.info(line)
    level = logging.WARNING if log.merged or log.skipped else logging.INFO
    for note in reading_notes(log) if logger.isEnabledFor(level) else ():
        logger.log(level, note)
    return log
