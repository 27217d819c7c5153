import logging

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.checkpoint.record import TrainingRecord

STUDENTS, LENGTH, TRAINED = 20, 60, 40


def school(seed, questions=200):
    rng = np.random.default_rng(seed)
    size = STUDENTS * LENGTH
    columns = {"question_id": rng.integers(questions, size=size), "correct": rng.integers(2, size=size)}
    return pd.DataFrame({"user_id": np.arange(size) // LENGTH, "step": np.arange(size) % LENGTH, **columns})


LOG = school(0)
LEDGER = TrainingRecord().plus(read_log(LOG[LOG.step < TRAINED]))


def counts(frame, ledger=LEDGER):
    return set(ledger.trained(read_log(frame)).tolist())


@pytest.mark.parametrize("first", [0, 1, 24, 25, 36])
def test_an_export_of_recent_answers_is_known_by_its_end(first):
    assert counts(LOG[LOG.step >= first]) == {TRAINED - first}


@pytest.mark.parametrize("length", [1, 3, 15, 16, 39, 40])
def test_a_history_cut_short_is_known_by_its_start(length):
    assert counts(LOG[LOG.step < length]) == {length}


@pytest.mark.parametrize("step", [0, 15, 20, 24, 39])
def test_a_regraded_or_deleted_answer_does_not_make_the_others_new(step):
    assert counts(LOG.assign(correct=LOG.correct ^ (LOG.step == step))) == {TRAINED}
    assert min(counts(LOG[LOG.step != step])) >= TRAINED - 1


def test_rows_with_no_answer_are_not_part_of_a_history():
    blank = LOG[LOG.step % 7 == 0].assign(correct=None)
    assert counts(pd.concat([LOG[LOG.step >= 5], blank]).sort_index(kind="stable")) == {TRAINED - 5}


def test_a_later_term_and_another_school_are_new():
    assert counts(LOG[LOG.step >= TRAINED]) == counts(school(1)) == {0}
    assert counts(LOG[LOG.step == TRAINED].assign(question_id=-1)) == {0}
    # The same test, in the same order, taken by other students with the same ids.
    retaken = LOG.assign(correct=school(1).correct)
    assert counts(retaken) == counts(retaken[retaken.step < 20]) == {0}
    short = LOG[LOG.step < 12]
    ends_alike = short.assign(correct=short.correct ^ (short.step < 6))
    assert counts(ends_alike, TrainingRecord().plus(read_log(short))) == {0}


def test_going_on_with_a_drill_is_new():
    drill = LOG.assign(question_id=1, correct=LOG.correct | LOG.step.between(TRAINED - 5, TRAINED + 5))
    assert counts(
        drill[drill.step >= TRAINED], TrainingRecord().plus(read_log(drill[drill.step < TRAINED]))
    ) == {0}


def test_a_longer_history_replaces_its_entry_and_another_school_adds_one():
    longer = LEDGER.plus(read_log(LOG))
    assert len(longer.entries) == STUDENTS and counts(LOG, longer) == {LENGTH}
    retaken = LOG.assign(correct=school(1).correct)
    both = LEDGER.plus(read_log(retaken))
    assert counts(LOG, both) == {TRAINED} and counts(retaken, both) == {LENGTH}


def test_evaluate_says_how_many_known_ids_it_takes_as_new(caplog):
    tracer = KnowledgeTracer("irt").fit(simulate(30, 20))
    with caplog.at_level(logging.INFO, "goodfast"):
        tracer.evaluate(simulate(30, 20))
        assert "neither end" not in caplog.text
        assert tracer.evaluate(simulate(30, 20, seed=1))["left_out"] == 0
    assert "neither end of that history: 27." in caplog.text
