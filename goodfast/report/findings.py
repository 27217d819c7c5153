"""Everything that the report shows, as tables. Nothing here draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.answers import Answers
from goodfast.data.log import Log
from goodfast.errors import DataError
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities, repeats_note, score
from goodfast.inference.unseen import unseen_by
from goodfast.io.single_values import parse_timestamp
from goodfast.io.summary import reading_notes, summarise
from goodfast.record.overlap import overlap_of
from goodfast.report.baseline import question_baseline, shrunk_rate
from goodfast.report.over_time import StudentMastery, chosen_students, student_mastery
from goodfast.report.overview import ClassOverview, class_overview
from goodfast.report.plan import Plan, make_plan
from goodfast.teaching.classroom import class_mastery, note_on_missing_concepts
from goodfast.teaching.mastery import as_dates
from goodfast.teaching.questions import question_analysis
from goodfast.teaching.tracks import concepts_of_sets, credit_of
from goodfast.tracer import Tracer

HARDEST, FEWEST_TO_RANK = 10, 5
HISTORY_EDGES = np.array([0, 1, 5, 10, 20, 50, 100, 200, 500, 1000])


@dataclass(frozen=True, eq=False)
class Findings:
    """Everything that the report shows."""

    # For the teacher. These cover the whole log, and part marks count in every rate.
    plan: Plan
    overview: ClassOverview
    questions: pd.DataFrame  # as `KnowledgeTracer.question_analysis` gives it
    hardest_concepts: pd.DataFrame
    hardest_questions: pd.DataFrame
    mastery: list[StudentMastery]
    student_names: dict[str, str]  # as in Log
    share_of_marks: float
    period: tuple[pd.Timestamp, pd.Timestamp] | None  # the first and the last answer's times
    read: dict[str, Any]  # what `goodfast inspect` counts
    notes: list[str]  # what the reader assumed
    missing_concepts: str | None  # a note on the questions that have none

    # The model's diagnostics. These cover the scored answers.
    model: dict[str, Any]  # backbone, plugin, protocol and sampling_steps
    scored_students: int
    left_out: int  # answers that were not scored, because the model was trained on them
    scored_though_trained: int
    doubt: str | None  # why it is not known whether the model was trained on some answers
    repeats: int  # answers that were set apart from the scores
    metrics: dict[str, float]
    baseline: dict[str, float]
    baseline_is_cross_fitted: bool
    curve: pd.DataFrame
    best_epoch: int
    calibration: pd.DataFrame
    by_history: pd.DataFrame

    def name_of(self, student: str) -> str:
        """What the page calls the student with this id."""
        return self.student_names.get(student, student)

    def names_of(self, students: Iterable[str]) -> list[str]:
        """`name_of` each of them."""
        return list(map(self.name_of, students))

    @property
    def repeats_note(self) -> str:
        """How many repeats were set apart, and how to score them. It is empty if none were."""
        return repeats_note(self.repeats)


def examine(
    tracer: Tracer,
    log: Any,
    *,
    students: Any = None,
    include_trained: bool = False,
    trained_on: str | None = None,
    timestamp: Any = None,
    **reading: Any,
) -> Findings:
    """Work out all that the report shows, without writing a page. The arguments are `write_report`'s."""
    scoring: dict[str, Any] = {"include_trained": include_trained, "trained_on": trained_on}
    return findings_of(tracer.fitted, tracer.read(log, **reading), students, timestamp, **scoring)


def findings_of(
    fitted: Fitted,
    log: Log,
    students: Any = None,
    timestamp: Any = None,
    include_trained: bool = False,
    trained_on: str | None = None,
) -> Findings:
    """`examine`, for a log that has been read."""
    if not log.scored.any():
        raise DataError("The log has no answered rows to report on.")
    read, notes = summarise(log), reading_notes(log)
    log = log.select(log.answered)
    shown, answers = chosen_students(log, students), fitted.encode(log)
    fitted.warn_of_unknown_questions(log)
    mastery = class_mastery(fitted.catalogue, log, parse_timestamp(timestamp, fitted.schema))
    questions = question_analysis(log, fitted.vocabulary)
    scored_log, scored_answers = log.select(log.scored), answers[log.scored]
    return Findings(
        plan=make_plan(fitted.catalogue, log, answers, mastery, questions),
        overview=class_overview(answers, log.scored, log.students, mastery),
        questions=questions,
        hardest_concepts=_hardest_concepts(scored_log, scored_answers),
        hardest_questions=_hardest_questions(scored_log),
        mastery=[student_mastery(fitted.catalogue, log, student) for student in shown],
        student_names=log.student_names,
        share_of_marks=float(credit_of(log.correct, log.credit).mean()),
        period=_period(log),
        read=read,
        notes=notes,
        missing_concepts=note_on_missing_concepts(fitted.catalogue, log),
        **_diagnostics(fitted, log, include_trained, trained_on),
    )


def _period(log: Log) -> tuple[pd.Timestamp, pd.Timestamp] | None:
    if log.timestamp is None or np.isnan(log.timestamp).all():
        return None
    first, last = as_dates(np.array([np.nanmin(log.timestamp), np.nanmax(log.timestamp)]))
    return first, last


def _diagnostics(fitted: Fitted, log: Log, include_trained: bool, trained_on: str | None) -> dict[str, Any]:
    """The fields of `Findings` that judge the model. If no answer is new to it, all are scored."""
    overlap = overlap_of(fitted.record, log, trained_on)
    judged, fresh = (fitted, overlap.new) if include_trained else unseen_by(fitted, log, overlap)
    if include_trained or not (fresh & log.scored).any():
        judged, fresh, wanted = fitted, overlap.new, log.answered
    else:
        wanted = fresh
    scored = wanted & log.scored
    probability, correct = probabilities(judged, log, wanted)[scored[wanted]], log.correct[scored]
    simple, cross_fitted = question_baseline(log, scored)
    bins = metrics.calibration(probability, correct)
    return {
        "model": describe(fitted, "full"),
        "scored_students": int(np.count_nonzero(np.bincount(log.student[scored]))),
        "left_out": int((~wanted).sum()),
        "scored_though_trained": int((scored & ~fresh).sum()),
        "doubt": overlap.note or None,
        "repeats": int((wanted & ~scored).sum()),
        "metrics": score(probability, correct, log.student[scored]),
        "baseline": metrics.score(simple, correct),
        "baseline_is_cross_fitted": cross_fitted,
        "curve": pd.DataFrame(fitted.curve),
        "best_epoch": fitted.best_epoch,
        "calibration": pd.DataFrame(bins, columns=["predicted", "observed", "answers"]),
        "by_history": _by_history(log.position[scored], correct, model=probability, baseline=simple),
    }


def _by_history(position: np.ndarray, correct: np.ndarray, **probability: np.ndarray) -> pd.DataFrame:
    """The accuracy of each set of probabilities, by how many answers the student had given before."""
    group, edges = np.searchsorted(HISTORY_EDGES, position, "right") - 1, HISTORY_EDGES.tolist()
    labels = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)]
    size = np.bincount(group, minlength=len(edges))
    hits = {name: np.bincount(group, (p >= 0.5) == correct, len(edges)) for name, p in probability.items()}
    table = pd.DataFrame(hits, [*labels, f"{edges[-1]}+"]).div(size, axis=0).assign(answers=size)
    return table[size > 0].rename_axis("earlier answers")


def _hardest_concepts(log: Log, answers: Answers) -> pd.DataFrame:
    """The concepts are those that the model sees, which a table of questions may have supplied."""
    vocabulary, concept_set = answers.vocabulary, answers.concept_set
    members, names = vocabulary.members, pd.Index(["", *vocabulary.concepts.names], dtype=str)
    sets, concepts = concepts_of_sets(members, np.arange(len(members)))
    wins, asked = (
        np.bincount(concepts, np.bincount(concept_set, weights, len(members))[sets], len(names))
        for weights in (credit_of(log.correct, log.credit), None)
    )
    return _hardest(log, names, wins, asked * vocabulary.has_concepts)


def _hardest(log: Log, names: pd.Index, wins: np.ndarray, answers: np.ndarray) -> pd.DataFrame:
    """The lowest shares of the marks. They are ranked after shrinking, so a few misses do not lead."""
    asked = np.flatnonzero(answers >= np.clip(answers.max(initial=0), 1, FEWEST_TO_RANK))
    shrunk = shrunk_rate(wins, answers, credit_of(log.correct, log.credit).mean())
    worst = asked[np.argsort(shrunk[asked], kind="stable")[:HARDEST]]
    columns = {"correct_rate": wins[worst] / answers[worst], "answers": answers[worst].astype(int)}
    return pd.DataFrame(columns, names[worst]).sort_values("correct_rate", kind="stable")


def _hardest_questions(log: Log) -> pd.DataFrame:
    credit = credit_of(log.correct, log.credit)
    wins, answers = (np.bincount(log.question, w, len(log.questions)) for w in (credit, None))
    return _hardest(log, log.questions, wins, answers * log.has_questions)
