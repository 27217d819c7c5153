"""The logs on which a backbone is probed for leaks: a made-up one, and copies from the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from goodfast.batching.windows import window_start
from goodfast.data.answers import Answers, first_of_run, opens_run, ranges
from goodfast.data.extras import Extras
from goodfast.data.log import Log
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary

QUESTIONS, CONCEPTS = 40, 7
STUDENTS = 64  # the fewest in the made-up log; each is probed at one step
MOST_STEPS = 128  # that are probed; a longer window gets its first 64 steps and an even sample of the rest
RETRY_SHARE = 0.3  # of the made-up answers repeat the question before them

SAMPLED_ROWS = 20_000  # of a user's log are predicted, to choose the answers to probe
PROBED_OF_EACH_KIND = 24
LATER_STEPS = 8  # that follow a probed answer in its copy


def made_up_vocabulary(number_names: tuple[str, ...] = ()) -> Vocabulary:
    """The questions and concepts of the made-up log, with these columns in its table of questions."""
    questions = [f"q{q}" for q in range(QUESTIONS)]
    sets = [tuple(sorted({f"c{q % CONCEPTS}", f"c{q % 3}"})) for q in range(QUESTIONS)]
    vocabulary, question, concept_set = Vocabulary().encode_names(questions, sets)
    usual = np.zeros(QUESTIONS + 1, np.int32)
    usual[question] = concept_set
    numbers = np.random.default_rng(0).normal(size=(len(usual), len(number_names))).astype(np.float32)
    return replace(vocabulary, usual_set=usual, extras=Extras({}, number_names, numbers)).all_modelled()


def sample_of_students(log: Log) -> np.ndarray:
    """For each row, whether it is an answer of some random students who hold about `SAMPLED_ROWS`."""
    lengths = np.bincount(log.student[log.answered])
    order = np.random.default_rng(0).permutation(np.flatnonzero(lengths))
    enough = np.searchsorted(lengths[order].cumsum(), SAMPLED_ROWS) + 1
    return np.isin(log.student, order[:enough]) & log.answered


@dataclass(frozen=True, eq=False)
class ProbeLog:
    """A log in which each student has one step under test, so that one pass tests many steps.

    Attributes:
        answers: the log. No history is longer than a window.
        other: as many rows, from which a changed input takes its value.
        tested: for each row, the step under test for its student.
    """

    answers: Answers
    other: Answers
    tested: np.ndarray
    sizes: Sizes

    @staticmethod
    def made_up(sizes: Sizes) -> "ProbeLog":
        """Random answers, with a student for each step of a window."""
        rng, window, half = np.random.default_rng(0), sizes.window, MOST_STEPS // 2
        later = np.linspace(min(half, window - 1), window - 1, half).round().astype(int)
        steps = np.union1d(np.arange(min(window, half)), later)
        tested = np.resize(steps, max(len(steps), STUDENTS))
        length = np.minimum(tested + rng.integers(2, 12, len(tested)), window)
        length[::8] = window
        student = np.repeat(np.arange(len(length), dtype=np.int32), length)
        return ProbeLog(_draw(student, sizes, rng), _draw(student, sizes, rng), tested[student], sizes)

    @staticmethod
    def of_copies(answers: Answers, chance: np.ndarray, sizes: Sizes) -> "ProbeLog":
        """For some of these answers, a copy of their window. `chance` is the model's prediction of each."""
        rng = np.random.default_rng(0)
        rows = _rows_to_probe(answers, chance, rng)
        position = answers.position[rows]
        tested = position - window_start(position, sizes.window)
        left = np.bincount(answers.student)[answers.student[rows]] - position - 1
        length = np.minimum(tested + 1 + np.minimum(left, LATER_STEPS), sizes.window)
        student = np.repeat(np.arange(len(rows), dtype=np.int32), length)
        copies = replace(answers[ranges(rows - tested, length)], student=student)
        other = replace(copies[rng.permutation(len(copies))], **_times(len(copies), rng))
        return ProbeLog(copies, other, tested[student], sizes)

    @cached_property
    def step(self) -> np.ndarray:
        """Each row's place in its student's history."""
        return self.answers.position

    def has(self, kind: str) -> bool:
        """Whether the log holds this kind of input."""
        timed = self.answers.timestamp is not None or self.answers.elapsed_ms is not None
        return {"times": timed, "features": bool(self.sizes.features)}.get(kind, True)

    def changed(self, changes: Mapping[str, np.ndarray]) -> Answers:
        """The log with other "answers", "times", "questions" or "features" in the given rows."""
        columns: dict[str, Any] = {}
        for kind, rows in changes.items():
            for name, new in getattr(self, f"_other_{kind}")(rows).items():
                columns[name] = np.where(
                    rows if new.ndim == 1 else rows[:, None], new, getattr(self.answers, name)
                )
        return replace(self.answers, **columns)

    def _other_answers(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        marks = {"correct": self.answers.correct, "credit": self.answers.credit}
        return {name: 1 - mark for name, mark in marks.items() if mark is not None}

    def _other_questions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"question": self.other.question, "concept_set": self.other.concept_set}

    def _other_features(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """A feature that is known before its answer keeps its value at the step under test."""
        assert self.answers.extra is not None and self.other.extra is not None
        known = np.array([each.known_before for each in self.sizes.features.values()], bool)
        stays = (self.step == self.tested)[:, None] & known
        return {"extra": np.where(stays, self.answers.extra, self.other.extra)}

    def _other_times(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        old, new, columns = self.answers, self.other, {}
        assert new.timestamp is not None and new.elapsed_ms is not None
        slower = np.zeros(len(old))
        if old.elapsed_ms is not None:
            columns["elapsed_ms"] = new.elapsed_ms
            slower = np.nan_to_num(new.elapsed_ms - old.elapsed_ms) * (not old.timestamps_mark_start)
        if old.timestamp is not None:
            # A long break before a step may reach it, so the tested step moves by its response time alone.
            delay = rows * np.where(self.step == self.tested, slower, np.diff(new.timestamp, prepend=0))
            # Delays add up, so that a student's later answers stay later.
            total = delay.cumsum()
            columns["timestamp"] = old.timestamp + total - (total - delay)[self.step == 0][old.student]
        return columns


def _times(rows: int, rng: np.random.Generator) -> dict[str, Any]:
    return {
        "timestamp": np.round(10 ** rng.uniform(3, 9, rows)).cumsum(),
        "elapsed_ms": np.round(10 ** rng.uniform(3, 5.5, rows)).astype(np.float32),
    }


def _draw(student: np.ndarray, sizes: Sizes, rng: np.random.Generator) -> Answers:
    rows, vocabulary = len(student), made_up_vocabulary(sizes.question_features)
    question = rng.integers(1, QUESTIONS + 1, rows, dtype=np.int32)
    question = question[first_of_run(rng.random(rows) > RETRY_SHARE)]
    codes = student, question, vocabulary.usual_set[question], rng.integers(2, size=rows, dtype=np.int8)
    extra = np.empty((rows, len(sizes.features)), np.float32)
    for values, each in zip(extra.T, sizes.features.values(), strict=True):
        # A number stays at or above its centre, since a backbone may take the logarithm of a count.
        numbers = each.centre + each.spread * rng.integers(4, size=rows)
        values[:] = rng.integers(each.codes, size=rows) if each.codes else numbers
    return Answers(vocabulary, *codes, **_times(rows, rng), timestamps_mark_start=False, extra=extra)


def _rows_to_probe(answers: Answers, chance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random rows, rows of the kinds that code treats apart, and those that the model predicts best.

    A leak that raises a score makes the model sure and right wherever it acts, however rare that is.
    """
    retries = ~opens_run(answers.question) & ~opens_run(answers.student)
    unseen = answers.question >= answers.vocabulary.modelled[0]
    kinds = np.ones(len(answers), bool), retries, unseen
    chosen = [rng.permutation(np.flatnonzero(kind)) for kind in kinds]
    for mark, error in enumerate([chance, 1 - chance]):
        rows = np.flatnonzero(answers.correct == mark)
        chosen.append(rows[error[rows].argsort(kind="stable")])
    return np.unique(np.concatenate([rows[:PROBED_OF_EACH_KIND] for rows in chosen]))
