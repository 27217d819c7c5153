"""Everything that the report shows, as tables. Nothing here draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch

from goodfast.checkpoint.fitted import Fitted
from goodfast.data.log import Log
from goodfast.data.splits import answers_by_student
from goodfast.errors import DataError, unknown
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities
from goodfast.inference.unseen import honest_test
from goodfast.io.cells import id_text
from goodfast.io.summary import reading_notes, summarise
from goodfast.report.baseline import question_baseline, shrunk_rate
from goodfast.student import Student
from goodfast.tracer import Tracer

HARDEST, FEWEST_TO_RANK = 10, 5
HISTORY_EDGES = np.array([0, 1, 5, 10, 20, 50, 100, 200, 500, 1000])
STUDENTS_SHOWN, CONCEPTS_SHOWN, MOMENTS = 3, 12, 16


@dataclass(frozen=True, eq=False)
class Mastery:
    student: str
    answers: int
    correct_rate: float  # NaN with no answers
    practised: int  # concepts, of which `table` holds the most practised
    table: pd.DataFrame  # concepts by the number of answers given


@dataclass(frozen=True, eq=False)
class Findings:
    read: dict[str, Any]  # what `goodfast inspect` counts
    notes: list[str]
    model: dict[str, Any]  # backbone, plugin, protocol and sampling_steps
    scored_students: int
    left_out: int  # answers that were not scored, because the model was trained on them
    scored_though_trained: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    baseline_is_cross_fitted: bool
    curve: pd.DataFrame
    best_epoch: int
    calibration: pd.DataFrame
    by_history: pd.DataFrame
    hardest_concepts: pd.DataFrame
    hardest_questions: pd.DataFrame
    mastery: list[Mastery]


def examine(
    tracer: Tracer,
    log: Any,
    *,
    students: Any = None,
    include_trained: bool = False,
    trained_on: str | None = None,
    **reading: Any,
) -> Findings:
    """Score the answers that the model was not trained on; or all, if asked to or if there are no others."""
    fitted, log = tracer.fitted, tracer.read(log, **reading)
    if not log.answered.any():
        raise DataError("The log has no answered rows to report on.")
    read, notes = summarise(log), reading_notes(log)
    log = log.select(log.answered)
    fitted.warn_of_unknown_questions(log)
    tested, fresh = honest_test(fitted, log, trained_on)
    scored = fresh if fresh.any() and not include_trained else log.answered
    chosen = _typical_students(log, scored) if students is None else _named_students(log, students)

    probability, correct = probabilities(tested, log, scored), torch.from_numpy(log.correct[scored])
    simple, cross_fitted = question_baseline(log, scored)
    position = log.position[scored]
    bins = metrics.calibration(probability, correct).numpy()
    return Findings(
        read=read,
        notes=notes,
        model=describe(fitted, "full"),
        scored_students=int(np.count_nonzero(np.bincount(log.student[scored]))),
        left_out=int((~scored).sum()),
        scored_though_trained=int((scored & ~fresh).sum()),
        metrics=metrics.score(probability, correct),
        baseline=metrics.score(torch.from_numpy(simple), correct),
        baseline_is_cross_fitted=cross_fitted,
        curve=tracer.history_,
        best_epoch=fitted.best_epoch,
        calibration=pd.DataFrame(bins, columns=["predicted", "observed", "answers"]),
        by_history=_by_history(position, correct.numpy(), model=probability.numpy(), baseline=simple),
        hardest_concepts=_hardest(log, log.concepts, *_concept_totals(log)),
        hardest_questions=_hardest_questions(log),
        mastery=[_mastery(fitted, log, student) for student in chosen],
    )


def _by_history(position: np.ndarray, correct: np.ndarray, **probability: np.ndarray) -> pd.DataFrame:
    """The accuracy of each set of probabilities, by how many answers the student had given before."""
    group, edges = np.searchsorted(HISTORY_EDGES, position, "right") - 1, HISTORY_EDGES.tolist()
    labels = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)]
    size = np.bincount(group, minlength=len(edges))
    hits = {name: np.bincount(group, (p >= 0.5) == correct, len(edges)) for name, p in probability.items()}
    table = pd.DataFrame(hits, [*labels, f"{edges[-1]}+"]).div(size, axis=0).assign(answers=size)
    return table[size > 0].rename_axis("earlier answers")


def _concept_totals(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Each concept's right answers, and all its answers."""
    sets, slots = np.nonzero(log.concept_sets >= 0)
    wins, answers = (
        np.bincount(
            log.concept_sets[sets, slots],
            np.bincount(log.concept_set, weights, len(log.concept_sets))[sets],
            len(log.concepts),
        )
        for weights in (log.correct, None)
    )
    return wins, answers


def _hardest(log: Log, names: pd.Index, wins: np.ndarray, answers: np.ndarray) -> pd.DataFrame:
    """Ranked by a shrunk rate, so that a few wrong answers do not make the hardest question."""
    asked = np.flatnonzero(answers >= np.clip(answers.max(initial=0), 1, FEWEST_TO_RANK))
    worst = asked[np.argsort(shrunk_rate(wins, answers, log.correct.mean())[asked], kind="stable")[:HARDEST]]
    columns = {"correct_rate": wins[worst] / answers[worst], "answers": answers[worst].astype(int)}
    return pd.DataFrame(columns, names[worst]).sort_values("correct_rate", kind="stable")


def _hardest_questions(log: Log) -> pd.DataFrame:
    wins, answers = (np.bincount(log.question, w, len(log.questions)) for w in (log.correct, None))
    return _hardest(log, log.questions, wins, answers * log.has_questions)


def _typical_students(log: Log, scored: np.ndarray) -> list[int]:
    """A low, a middling and a high scorer, among the scored students with the longer histories."""
    length = answers_by_student(log)
    students = np.flatnonzero(np.bincount(log.student[scored]))
    enough = min(np.median(length[students]), np.sort(length[students])[-STUDENTS_SHOWN:][0])
    students = students[length[students] >= enough]
    rate = np.bincount(log.student, log.correct)[students] / length[students]
    places = np.linspace(0.1, 0.9, STUDENTS_SHOWN) * (len(students) - 1)
    return students[np.argsort(rate, kind="stable")][np.unique(places.round().astype(int))].tolist()


def _named_students(log: Log, students: Any) -> list[int]:
    many = isinstance(students, Iterable) and not isinstance(students, str)
    names = list(dict.fromkeys(id_text(name) for name in (students if many else [students])))
    for name in names:
        if name not in log.students:
            raise unknown("student", name, log.students.tolist())
    return log.students.get_indexer(pd.Index(names, dtype=object)).tolist()


def _mastery(fitted: Fitted, log: Log, student: int) -> Mastery:
    own = log.select(log.student == student)
    # The model's view of the concepts: it fills in a question's usual ones, or takes questions as concepts.
    codes = fitted.encode(own).concepts.ravel()
    practice = pd.Series(codes[(codes > 0) & (codes < len(fitted.vocabulary.concepts))]).value_counts()
    names = fitted.vocabulary.concepts.names
    shown = [names[code - 1] for code in practice.index[:CONCEPTS_SHOWN]]
    table = Student(fitted, own).mastery_over_time(shown, MOMENTS).T if shown else pd.DataFrame()
    if shown:
        table = table.sort_values(table.columns[-1], kind="stable")
    rate = float(own.correct.mean()) if len(own) else np.nan
    return Mastery(log.students[student], len(own), rate, len(practice), table)
