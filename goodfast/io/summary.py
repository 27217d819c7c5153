"""What a log holds, and what reading did to it."""

import logging
from typing import Any

import numpy as np

from goodfast.data.log import Log


def summarise(log: Log) -> dict[str, Any]:
    """Counts, ready for JSON. `rows` is the sum of answers, unanswered, and the merged and skipped rows."""
    answers = int(log.answered.sum())
    lengths = np.diff(log.offsets)
    lengths = lengths[lengths > 0]
    members = log.concept_sets[np.flatnonzero(np.bincount(log.concept_set))]
    return {
        "students": len(lengths),
        "questions": int(np.count_nonzero(np.bincount(log.question))),
        "concepts": len(np.unique(members[members >= 0])),
        "answers": answers,
        "correct_rate": int((log.correct == 1).sum()) / answers if answers else None,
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
    }


def reading_notes(log: Log) -> list[str]:
    """A sentence for each thing that reading merged, left out or assumed."""
    notes = [f"Merged {_rows(count)} that {reason}." for reason, count in log.merged.items()]
    if notes:
        notes[-1] += " --no-merge keeps every row."
    notes += [f"Skipped {_rows(count)} that {reason}." for reason, count in log.skipped.items()]
    if log.blank_rows:
        notes.append(f"Ignored {_rows(log.blank_rows)} with no student, question, concept or answer.")
    if unanswered := len(log) - int(log.answered.sum()):
        notes.append(f"{_rows(unanswered)} had no answer: predicted, but neither scored nor used as history.")
    if log.timestamp is not None and (untimed := int(np.isnan(log.timestamp).sum())):
        notes.append(f"{_rows(untimed)} had no time: placed after the same student's earlier rows.")
    if not log.has_questions:
        notes.append(
            "This log has no questions to merge by. If it stores an answer once for each concept, "
            "those rows stay apart and scores will be too high."
        )
    return notes + list(log.notes)


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def log_reading_notes(log: Log) -> Log:
    """Send `reading_notes` to the "goodfast" logger: as warnings if any row was merged or skipped."""
    level = logging.WARNING if log.merged or log.skipped else logging.INFO
    for note in reading_notes(log):
        logging.getLogger("goodfast").log(level, note)
    return log
