"""The training record and the search for copied students, on a log of 100 million answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from goodfast.data.copied_students import find_copied_students
from goodfast.data.log import Log
from goodfast.record.overlap import overlap_of
from goodfast.record.record import TrainingRecord

STUDENTS, LENGTH, QUESTIONS = 1_000_000, 100, 20_000
ANSWERS = STUDENTS * LENGTH


@pytest.fixture(scope="module")
def log():
    students, questions = (pd.Index(np.arange(n).astype(str)).sort_values() for n in (STUDENTS, QUESTIONS))
    return Log(
        students,
        questions,
        concepts=pd.Index([]),
        concept_sets=np.full((1, 1), -1, np.int32),
        student=np.repeat(np.arange(STUDENTS, dtype=np.int32), LENGTH),
        question=np.random.default_rng(0).integers(QUESTIONS, size=ANSWERS, dtype=np.int32),
        concept_set=np.full(ANSWERS, 0, np.int32),
        correct=np.ones(ANSWERS, np.int8),
        timestamp=np.arange(ANSWERS, dtype=np.float64),
    )


def test_making_the_record(measure, log):
    def check(record):
        assert len(record) == STUDENTS and (record.entries["count"] == LENGTH).all()

    row = {"group": "Making the training record", "contender": "goodfast", "answers": ANSWERS}
    measure(lambda: TrainingRecord().plus(log), **row, base=True, check=check, once=True)


def test_comparing_a_log_with_the_record(measure, log):
    first_half = np.tile(np.arange(LENGTH) < LENGTH // 2, STUDENTS)
    record = TrainingRecord().plus(log.select(first_half))

    def check(trained):
        assert np.array_equal(trained, first_half)

    row = {"group": "Comparing a log with the training record", "contender": "goodfast", "answers": ANSWERS}
    measure(lambda: overlap_of(record, log).trained, **row, base=True, check=check, once=True)


def test_finding_copied_students(measure, log):
    question, correct = log.question.copy(), np.random.default_rng(1).integers(2, size=ANSWERS, dtype=np.int8)
    question[-LENGTH:], correct[-LENGTH:] = question[:LENGTH], correct[:LENGTH]
    with_a_copy = replace(log, question=question, correct=correct)

    def check(copies):
        assert np.flatnonzero(copies.is_copy).tolist() == [STUDENTS - 1]

    row = {"group": "Finding copied students", "contender": "goodfast", "answers": ANSWERS}
    measure(lambda: find_copied_students(with_a_copy), **row, base=True, check=check, once=True)
