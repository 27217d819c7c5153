"""Everything that the report shows, as tables. Nothing here draws."""

import logging
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from goodfast.data.log import Log
from goodfast.data.splits import answers_by_student
from goodfast.data.vocabulary import Vocabulary
from goodfast.errors import DataError, unknown
from goodfast.fitted import Fitted
from goodfast.inference import metrics
from goodfast.inference.evaluate import describe, probabilities, score
from goodfast.inference.unseen import honest_test, untrained
from goodfast.io.summary import reading_notes, summarise
from goodfast.report.baseline import question_baseline, shrunk_rate
from goodfast.report.overview import ClassOverview, class_overview
from goodfast.student import Student
from goodfast.teaching.catalogue import id_list
from goodfast.teaching.questions import question_analysis
from goodfast.teaching.tracks import concepts_of_sets
from goodfast.tracer import Tracer

logger = logging.getLogger("goodfast")

HARDEST, FEWEST_TO_RANK = 10, 5
HISTORY_EDGES = np.array([0, 1, 5, 10, 20, 50, 100, 200, 500, 1000])
STUDENTS_SHOWN, CONCEPTS_SHOWN, MOMENTS = 3, 12, 12


@dataclass(frozen=True, eq=False)
class StudentMastery:
    """How one student's mastery changed."""

    student: str
    answers: int
    correct_rate: float  # NaN with no answers
    practised: int  # how many concepts they attempted; `table` holds the most practised
    table: pd.DataFrame  # a row for each concept and a column for each moment; NaN until it is attempted


@dataclass(frozen=True, eq=False)
class Findings:
    """Everything that the report shows."""

    # For the teacher. These cover the whole log.
    overview: ClassOverview
    questions: pd.DataFrame  # as `KnowledgeTracer.question_analysis` gives it
    hardest_concepts: pd.DataFrame
    hardest_questions: pd.DataFrame
    mastery: list[StudentMastery]
    read: dict[str, Any]  # what `goodfast inspect` counts
    notes: list[str]  # what the reader assumed

    # The model's diagnostics. These cover the scored answers.
    model: dict[str, Any]  # backbone, plugin, protocol and sampling_steps
    scored_students: int
    left_out: int  # answers that were not scored, because the model was trained on them
    scored_though_trained: int
    doubt: str | None  # why it is not known which answers the model was trained on, if it is not
    metrics: dict[str, float]
    baseline: dict[str, float]
    baseline_is_cross_fitted: bool
    curve: pd.DataFrame
    best_epoch: int
    calibration: pd.DataFrame
    by_history: pd.DataFrame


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
    fitted, log = tracer.fitted, tracer.read(log, **reading)
    if not log.answered.any():
        raise DataError("The log has no answered rows to report on.")
    read, notes = summarise(log), reading_notes(log)
    log = log.select(log.answered)
    named = None if students is None else _named_students(log, students)
    overview = class_overview(log, tracer.class_mastery(log, timestamp=timestamp))

    fitted.warn_of_unknown_questions(log)
    # The teacher's part does not depend on what the model was trained on, so doubt about that stops nothing.
    try:
        (judged, fresh), doubt = honest_test(fitted, log, trained_on), None
    except DataError as error:
        judged, fresh, doubt = fitted, log.answered, str(error)
        logger.warning(
            f"The report scores the model on every answer, and says that this may mislead. {doubt}"
        )
    if include_trained and judged is not fitted:
        judged, fresh = fitted, untrained(fitted, log, trained_on)
    scored = fresh if fresh.any() and not include_trained else log.answered

    probability, correct = probabilities(judged, log, scored), log.correct[scored]
    simple, cross_fitted = question_baseline(log, scored)
    bins = metrics.calibration(probability, correct)
    return Findings(
        overview=overview,
        questions=question_analysis(log),
        hardest_concepts=_hardest_concepts(log, fitted.vocabulary),
        hardest_questions=_hardest_questions(log),
        mastery=[
            _student_mastery(fitted, log, s) for s in (_typical_students(log) if named is None else named)
        ],
        read=read,
        notes=notes,
        model=describe(fitted, "full"),
        scored_students=int(np.count_nonzero(np.bincount(log.student[scored]))),
        left_out=int((~scored).sum()),
        scored_though_trained=int((scored & ~fresh).sum()),
        doubt=doubt,
        metrics=score(probability, log.correct[scored], log.student[scored]),
        baseline=metrics.score(simple, correct),
        baseline_is_cross_fitted=cross_fitted,
        curve=tracer.history_,
        best_epoch=fitted.best_epoch,
        calibration=pd.DataFrame(bins, columns=["predicted", "observed", "answers"]),
        by_history=_by_history(log.position[scored], correct, model=probability, baseline=simple),
    )


def _by_history(position: np.ndarray, correct: np.ndarray, **probability: np.ndarray) -> pd.DataFrame:
    """The accuracy of each set of probabilities, by how many answers the student had given before."""
    group, edges = np.searchsorted(HISTORY_EDGES, position, "right") - 1, HISTORY_EDGES.tolist()
    labels = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)]
    size = np.bincount(group, minlength=len(edges))
    hits = {name: np.bincount(group, (p >= 0.5) == correct, len(edges)) for name, p in probability.items()}
    table = pd.DataFrame(hits, [*labels, f"{edges[-1]}+"]).div(size, axis=0).assign(answers=size)
    return table[size > 0].rename_axis("earlier answers")


def _hardest_concepts(log: Log, vocabulary: Vocabulary) -> pd.DataFrame:
    """The concepts are those that the model sees, which a table of questions may have supplied."""
    codes = vocabulary.codes_for(log)
    _, concept_set = codes.encode(log.question, log.concept_set)
    members, names = codes.vocabulary.members, pd.Index(["", *codes.vocabulary.concepts.names], dtype=str)
    sets, concepts = concepts_of_sets(members, np.arange(len(members)))
    wins, answers = (
        np.bincount(concepts, np.bincount(concept_set, weights, len(members))[sets], len(names))
        for weights in (log.correct, None)
    )
    return _hardest(log, names, wins, answers * vocabulary.has_concepts)


def _hardest(log: Log, names: pd.Index, wins: np.ndarray, answers: np.ndarray) -> pd.DataFrame:
    """The lowest rates of right answers. They are ranked after shrinking, so a few misses do not lead."""
    asked = np.flatnonzero(answers >= np.clip(answers.max(initial=0), 1, FEWEST_TO_RANK))
    worst = asked[np.argsort(shrunk_rate(wins, answers, log.correct.mean())[asked], kind="stable")[:HARDEST]]
    columns = {"correct_rate": wins[worst] / answers[worst], "answers": answers[worst].astype(int)}
    return pd.DataFrame(columns, names[worst]).sort_values("correct_rate", kind="stable")


def _hardest_questions(log: Log) -> pd.DataFrame:
    wins, answers = (np.bincount(log.question, w, len(log.questions)) for w in (log.correct, None))
    return _hardest(log, log.questions, wins, answers * log.has_questions)


def _typical_students(log: Log) -> list[int]:
    """A low, a middling and a high scorer, among the students with the longer histories."""
    length = answers_by_student(log)
    students = np.flatnonzero(length)
    enough = min(np.median(length[students]), np.sort(length[students])[-STUDENTS_SHOWN:][0])
    students = students[length[students] >= enough]
    rate = np.bincount(log.student, log.correct)[students] / length[students]
    places = np.linspace(0.1, 0.9, STUDENTS_SHOWN) * (len(students) - 1)
    return students[np.argsort(rate, kind="stable")][np.unique(places.round().astype(int))].tolist()


def _named_students(log: Log, students: Any) -> list[int]:
    names = id_list(students, "student")
    for name in names:
        if name not in log.students:
            raise unknown("student", name, log.students.tolist())
    return log.students.get_indexer(pd.Index(names, dtype=object)).tolist()


def _student_mastery(fitted: Fitted, log: Log, student: int) -> StudentMastery:
    own = log.select(log.student == student)
    # These are the concepts as the model sees them: it fills in a question's usual ones where a row has none.
    answers = fitted.encode(own)
    row, concept = concepts_of_sets(answers.vocabulary.members, answers.concept_set)
    names = np.array(["", *answers.vocabulary.concepts.names], object)[concept]
    practice = pd.Series(row).groupby(names).agg(["size", "min"])
    shown, table = practice.nlargest(CONCEPTS_SHOWN, "size"), pd.DataFrame()
    if len(shown):
        table = Student(fitted, own).mastery_over_time(shown.index, MOMENTS + 1).T.iloc[:, 1:]
        table = table.where(shown["min"][table.index].to_numpy()[:, None] < table.columns.to_numpy())
        table = table.sort_values(table.columns[-1], kind="stable")
    rate = float(own.correct.mean()) if len(own) else np.nan
    return StudentMastery(log.students[student], len(own), rate, len(practice), table)
