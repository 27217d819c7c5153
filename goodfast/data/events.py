"""Live answers as plain records under the user's own names: which are the same, and how one is corrected."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from goodfast.data.fields import MAX_CONCEPTS, TOO_MANY_CONCEPTS, FieldError, is_precise
from goodfast.data.log import UNANSWERED
from goodfast.data.schema import Schema
from goodfast.data.vocabulary import ConceptSet


class Event(NamedTuple):
    """One answer of one student. It does not depend on any model."""

    question: str
    concepts: ConceptSet  # sorted. If empty, the question has the concepts that it had in training
    correct: int  # UNANSWERED once the answer is void. It is then no part of the history, but keeps its id
    timestamp: float = math.nan  # milliseconds since 1970
    elapsed_ms: float = math.nan
    record_id: str | None = None  # a second answer to this question with this id is the same answer again
    bundle_id: str | None = None
    features: dict[str, float | str] | None = None  # the values of the model's extra features, by name
    credit: float = math.nan  # the share of full marks
    keeps_order: bool = False  # it came from a log whose order overrules its record ids


class Candidates(NamedTuple):
    """The questions to predict for one student, each as if it came next."""

    questions: list[str]
    concepts: list[ConceptSet] | None = None
    timestamp: float = math.nan
    bundle_id: str | None = None  # if it is that of the last answers, the questions do not see those
    features: dict[str, float | str] | None = None


class Correction(NamedTuple):
    """A change to the answer with this record id. What is None or NaN is not given."""

    record_id: str
    correct: int | None = None  # UNANSWERED makes the answer void
    credit: float = math.nan
    question: str | None = None  # needed only if the answers to several questions share the id


def merges_copies(schema: Schema) -> bool:
    """Whether exact copies are one answer. Without questions, equal rows may well be different answers."""
    only_concepts = schema.column("concept_id").name and not schema.column("question_id").name
    return schema.merge is not False and schema.repeats not in ("answers", "together") and not only_concepts


def copy_key(event: Event) -> str | None:
    """Text that only an exact copy of this answer shares, if it has a precise timestamp and no record id."""
    if event.record_id is not None or not is_precise(event.timestamp):
        return None
    # Stores keep a hash of this text, so it must never change. A Log rounds to float32, and so does this.
    credit = "" if math.isnan(event.credit) else f", credit={_rounded(event.credit)}"
    return (
        f"(Event(question={event.question!r}, concepts={event.concepts!r}, correct={event.correct}, "
        f"timestamp={event.timestamp!r}, elapsed_ms={_rounded(event.elapsed_ms)}, record_id=None, "
        f"bundle_id={event.bundle_id!r}, features=None{credit}), {sorted((event.features or {}).items())})"
    )


def _rounded(number: float) -> float:
    return float(str(np.float32(number)))


def conflicts(first: Event, again: Event) -> bool:
    """Whether an answer that came again under its record id has another mark. The first one stands."""
    return first.correct != again.correct or abs(first.credit - again.credit) > 1e-6


def merged(first: Event, again: Event) -> Event:
    """`first`, with any concepts that came when its record id came again. If none did, it is that object."""
    if set(again.concepts) <= set(first.concepts):
        return first
    if len(concepts := sorted({*first.concepts, *again.concepts})) > MAX_CONCEPTS:
        raise FieldError("concepts", TOO_MANY_CONCEPTS)
    return first._replace(concepts=tuple(concepts))


def corrected(answers: Sequence[Event], correction: Correction) -> tuple[int, Event]:
    """Which of the `answers` that have the correction's record id it changes, and that answer afterwards.

    A mark and a credit never contradict each other: a changed mark drops the old credit, and a credit of 0
    or 1 sets the mark.
    """
    named = [index for index, answer in enumerate(answers) if correction.question in (None, answer.question)]
    if not named:
        raise FieldError("record_id", "must be that of one of the student's answers")
    if len(named) > 1:
        raise FieldError("question", "must be given, since answers to several questions have this record id")
    answer, correct, credit = answers[named[0]], correction.correct, correction.credit
    if correct is None:
        correct = int(credit) if credit in (0, 1) else answer.correct
        if correct == UNANSWERED:
            raise FieldError("correct", "must be given, since the answer is void")
    elif math.isnan(credit) and correct == answer.correct:
        credit = answer.credit
    return named[0], answer._replace(correct=correct, credit=credit)
