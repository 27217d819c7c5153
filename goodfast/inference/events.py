"""One student's answers as plain records, under the user's own names."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.data.log import UNANSWERED, Log
from goodfast.data.schema import Schema
from goodfast.data.vocabulary import ConceptSet, Vocabulary, set_names
from goodfast.errors import ArgumentError
from goodfast.io.cells import id_text
from goodfast.io.concepts import split_concepts
from goodfast.io.single_values import parse_concepts, parse_timestamp


class Event(NamedTuple):
    question: str
    concepts: ConceptSet
    correct: int
    timestamp: float  # milliseconds, or NaN
    elapsed_ms: float


class Candidates(NamedTuple):
    questions: list[str]
    concepts: list[ConceptSet] | None
    timestamp: float


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def concept_names(cell: Any, separator: str | None) -> ConceptSet:
    return tuple(sorted(split_concepts(list(cell) if _is_many(cell) else cell, separator)))


def event(
    question: Any, correct: Any, concepts: Any, timestamp: Any, elapsed_ms: Any, schema: Schema
) -> Event:
    """One answer, read with the options that the training log was read with."""
    if _is_many(question):
        raise ArgumentError("question must be one id. Observe answers one at a time.")
    if _is_many(correct) or pd.isna(correct) or correct not in (0, 1):
        raise ArgumentError(f"correct must be 0, 1, False or True, not {correct!r}.")
    try:
        elapsed = math.nan if pd.isna(elapsed_ms) else float(elapsed_ms)
    except (TypeError, ValueError):
        raise ArgumentError(f"elapsed_ms must be a number, not {elapsed_ms!r}.") from None
    return Event(
        id_text(question),
        parse_concepts(concepts, schema),
        int(correct),
        parse_timestamp(timestamp, schema),
        elapsed,
    )


def candidates(questions: Any, concepts: Any, timestamp: Any, schema: Schema) -> Candidates:
    """`concepts` is one cell for all the questions, or a list with an entry for each."""
    if not _is_many(questions):
        questions, concepts = [questions], None if concepts is None else [concepts]
    names = [id_text(question) for question in questions]
    if concepts is None:
        return Candidates(names, None, parse_timestamp(timestamp, schema))
    cells = list(concepts) if _is_many(concepts) else [concepts] * len(names)
    if len(cells) != len(names):
        raise ArgumentError(
            f"concepts has {len(cells)} entries for {len(names)} questions: give one for each."
        )
    return Candidates(
        names, [parse_concepts(cell, schema) for cell in cells], parse_timestamp(timestamp, schema)
    )


def events_of(log: Log, vocabulary: Vocabulary) -> list[Event]:
    log = log.select(log.answered)
    missing = np.full(len(log), np.nan)
    sets = set_names(log)
    return list(
        map(
            Event,
            vocabulary.question_names(log)[log.question].tolist(),
            [sets[row] for row in log.concept_set],
            log.correct.tolist(),
            (missing if log.timestamp is None else log.timestamp).tolist(),
            (missing if log.elapsed_ms is None else log.elapsed_ms).tolist(),
        )
    )


def encode_events(
    vocabulary: Vocabulary, events: list[Event], asked: Candidates, timestamps_mark_start: bool
) -> tuple[Answers, Vocabulary]:
    """The answers, then the candidates as unanswered rows; and the vocabulary grown by the answers alone."""
    names, sets, correct, timestamp, elapsed = zip(*events, strict=True) if events else ((),) * 5
    kept, question, concept_set = vocabulary.encode_names(list(names), list(sets))
    grown, asked_question, asked_set = kept.encode_names(asked.questions, asked.concepts)

    def column(values: tuple[Any, ...], filler: float, dtype: type) -> np.ndarray:
        result: np.ndarray = np.full(len(events) + len(asked_question), filler, dtype)
        result[: len(events)] = values
        return result

    answers = Answers(
        grown,
        np.zeros(len(events) + len(asked_question), np.int32),
        np.concatenate([question, asked_question]),
        np.concatenate([concept_set, asked_set]),
        column(correct, UNANSWERED, np.int8),
        column(timestamp, asked.timestamp, np.float64),
        column(elapsed, math.nan, np.float32),
        timestamps_mark_start,
    )
    return answers, kept
