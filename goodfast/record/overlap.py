"""Finds which of a log's answers a model was trained on, by comparing the log with the training record."""

import logging

import numpy as np

from goodfast.data.log import Log
from goodfast.errors import DataError, require_choice
from goodfast.record.hashing import Histories
from goodfast.record.record import TrainingRecord, rows_of

logger = logging.getLogger("goodfast")

# What a user may say about the answers of students whom the record knows.
TRAINED_ON = {
    "none": "they are all new, or belong to other students with the same ids",
    "start": "each history begins with the answers that were trained on",
    "times": "those within the period that was trained on",
    "all": "every one",
}

# What comparing one student's rows with their entry shows.
_EVIDENCE = np.dtype(
    [
        ("known", bool),
        ("starts_alike", bool),  # the history starts as the recorded one does
        ("timed", bool),  # both have times
        ("times_agree", bool),  # a recorded end is there at its time, or every answer is later
        ("times_clash", bool),  # the rows reach over a recorded end that is not among them
        ("tie_unclear", bool),  # rows at the last recorded time may be some of those recorded, or more
        ("late", np.int64),  # how many more answers lie within the recorded period than were trained on
    ]
)


def trained_answers(record: TrainingRecord, log: Log, trained_on: str | None = None) -> np.ndarray:
    """For each row of the log, whether it is an answer that the model was trained on.

    Times settle it where the log and the record both have them. Otherwise the history's start does.

    Args:
        record: the model's training record.
        log: the answers in question.
        trained_on: a key of `TRAINED_ON`, which settles it for every student whom the record knows.

    Raises:
        DataError: if a known id fits the record in neither way, and `trained_on` does not say what to do.
    """
    if trained_on is not None:
        require_choice("value of trained_on", trained_on, TRAINED_ON)
    trained = np.zeros(len(log), bool)
    if trained_on == "none":
        return trained
    if not record.complete:
        logger.warning("This model was saved without its training record, so every answer counts as new.")
    entry = record.find(log.students)
    known = log.answered & rows_of(log, entry >= 0)
    if trained_on == "all":
        return known

    evidence = np.zeros(len(log.students), _EVIDENCE)
    for histories in Histories.in_pieces(log, known):
        entries = record.entries[entry[histories.students]]
        trained[histories.rows], evidence[histories.students] = _compare(histories, entries)
    by_time = _settled_by_time(evidence, trained_on)
    by_start = evidence["known"] & ~by_time
    if trained_on != "start" and (misfits := np.flatnonzero(by_start & ~evidence["starts_alike"])).size:
        raise _cannot_tell(log.students[misfits[0]], len(misfits))
    for histories in Histories.in_pieces(log, known & rows_of(log, by_start)):
        count = record.entries["count"][entry[histories.students]]
        trained[histories.rows] = histories.position < histories.each(count)
    if late := evidence["late"][by_time].sum():
        logger.info(
            f"Answers that arrived late, dated within what was trained on, count as trained on: {late:,}."
        )
    return trained


def _compare(histories: Histories, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which answers were trained on if their times are to be believed, and each student's `_EVIDENCE`."""
    evidence, count = np.zeros(len(entries), _EVIDENCE), entries["count"]
    evidence["known"] = True
    # Only the first question can be checked in a history that stops before the recorded one does.
    evidence["starts_alike"] = np.where(
        entries["has_hash"] & (histories.length >= count),
        histories.hash_in_order(histories.position < histories.each(count)) == entries["questions"],
        histories.question[histories.first] == entries["first_question"],
    )
    time = histories.time
    evidence["timed"] = ~np.isnan(entries["last_time"] + time[histories.first])
    if not evidence["timed"].any():
        return np.zeros(len(time), bool), evidence

    first, last = histories.each(entries["first_time"]), histories.each(entries["last_time"])
    within, at_end = (first <= time) & (time < last), time == last
    # Times may be whole days, so later answers can share the last recorded time.
    ending = at_end & (histories.rank(at_end) < histories.each(entries["last_count"]))
    has_end = histories.hash_as_set(ending) == entries["last_questions"]
    reaches_end = has_end | (histories.count(within) > 0)
    trained = within | (ending & histories.each(reaches_end))

    opening = (time == first) & (histories.question == histories.each(entries["first_question"]))
    inside, later = histories.count(trained), histories.count(~trained & (time >= last))
    agree = has_end | (histories.count(opening) > 0) | (later == histories.length)
    evidence["times_agree"] = agree
    evidence["times_clash"] = ~agree & (inside > 0) & ((inside < histories.length) | (inside >= count))
    evidence["tie_unclear"] = ~reaches_end & (histories.count(at_end) > 0) & (entries["last_count"] > 1)
    evidence["late"] = (inside - count).clip(min=0)
    return trained | (ending & histories.each(evidence["tie_unclear"])), evidence


def _settled_by_time(evidence: np.ndarray, trained_on: str | None) -> np.ndarray:
    if trained_on == "times":
        return evidence["timed"]
    # One student's times may clash through a deleted or a late answer. If most students' do, the log has
    # another time zone or comes from another school, and its times say nothing about the record.
    if trained_on == "start" or evidence["times_clash"].sum() > evidence["times_agree"].sum():
        return np.zeros(len(evidence), bool)
    return evidence["timed"] & ~evidence["tie_unclear"]


def _cannot_tell(example: str, students: int) -> DataError:
    choices = "".join(f"\n  {name}: {meaning}" for name, meaning in TRAINED_ON.items())
    return DataError(
        f"Cannot tell which answers the model was trained on. Students with a training student's id whose "
        f"times and first questions do not fit that student's: {students:,}, such as {example!r}. "
        f"Say which of these students' answers were trained on, with --trained-on (trained_on= in Python):"
        f"{choices}"
    )
