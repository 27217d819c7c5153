"""What `tally` learns from questions like the one that it predicts, and from partial credit."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.models.tally.features import Tallies
from goodfast.models.tally.neighbours import places_of

QUESTIONS, VARIANTS, STUDENTS, ANSWERS = 2000, 25, 200, 30
RNG = np.random.default_rng(0)
# One concept, with far more questions than its answers can describe. Only their templates differ.
EASINESS = RNG.normal(0, 1.5, QUESTIONS // VARIANTS)
ASKED = RNG.integers(QUESTIONS, size=STUDENTS * ANSWERS)
LOG = pd.DataFrame({"user_id": np.arange(len(ASKED)) // ANSWERS, "question_id": ASKED, "concept_id": "all"})
LOG["correct"] = (RNG.logistic(EASINESS[ASKED // VARIANTS]) > 0).astype(int)
SHUFFLED = RNG.permutation(QUESTIONS)
TESTED = LOG.user_id >= 150


def auc(log, **params):
    tracer = KnowledgeTracer(progress=False, **params).fit(log[~TESTED])
    return roc_auc_score(log.correct[TESTED], tracer.predict_proba(log[TESTED]))


@cache
def auc_with_shuffled_ids():
    return auc(LOG.assign(question_id=SHUFFLED[ASKED]))


def test_ids_are_placed_by_their_numbers():
    assert places_of(["q10", "q9", "a", "q9.2", "q9.10"])[1:].tolist() == [4, 1, 0, 2, 3]


def test_adjacent_ids_tell_of_each_other():
    assert auc(LOG) > auc_with_shuffled_ids() + 0.04


@pytest.mark.parametrize("spelled", [int, "template {}".format])
def test_a_column_of_templates_does_so_whatever_the_ids(spelled):
    table = pd.DataFrame(
        {"question_id": SHUFFLED, "template": [spelled(SHUFFLED[n // VARIANTS]) for n in range(QUESTIONS)]}
    )
    log = LOG.assign(question_id=SHUFFLED[ASKED])
    assert auc(log, questions=table) > auc_with_shuffled_ids() + 0.06


def test_a_new_question_takes_after_its_template_live_and_after_saving(tmp_path):
    table = pd.DataFrame(
        {"question_id": range(QUESTIONS), "template": [f"t{n // VARIANTS}" for n in range(QUESTIONS)]}
    )
    tracer = KnowledgeTracer(questions=table, progress=False).fit(LOG[~TESTED])
    known = tracer.predict_proba(LOG[TESTED])
    templates = [f"t{EASINESS.argmin()}", f"t{EASINESS.argmax()}"]
    tracer.add_questions(
        pd.DataFrame({"question_id": ["hard", "easy"], "concept_id": "all", "template": templates})
    )
    hard, easy = tracer.student().predict(["hard", "easy"])
    assert easy > hard + 0.4
    tracer.save(tmp_path)
    loaded, rows = KnowledgeTracer.load(tmp_path), LOG[TESTED][:ANSWERS]
    assert_allclose(loaded.predict_proba(LOG[TESTED]), known, atol=1e-6)
    assert_allclose(
        loaded.student(rows[:-1]).predict(rows.question_id.iloc[-1]), known[ANSWERS - 1], atol=1e-5
    )


def test_coin_flips_teach_it_nothing_however_the_questions_are_arranged():
    """Were a student's own marks in their neighbours' evidence, the training loss would fall below ln 2."""
    log = LOG.assign(question_id=ASKED // 100 + LOG.user_id // 3 * 20, correct=RNG.integers(2, size=len(LOG)))
    log["credit"] = log.correct * 0.5 + 0.25
    curve = KnowledgeTracer(progress=False, learning_rate=0.01).fit(log).fitted.curve
    assert curve[-1]["loss"] > np.log(2) - 0.01


def test_credit_says_more_than_the_mark_and_reaches_only_later_answers():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user_id": np.arange(6000) // 3, "question_id": np.arange(6000) % 3})
    log["credit"] = 1 / (1 + np.exp(-rng.normal(0, 1, 2000).repeat(3) - rng.normal(0, 0.3, 6000)))
    log["correct"] = (log.credit > 0.5).astype(int)
    train, test = log[:4500], log[4500:]
    with_credit, without = (
        KnowledgeTracer(progress=False).fit(rows) for rows in (train, train.drop(columns="credit"))
    )
    chances, later = with_credit.predict_proba(test), test.question_id > 0
    better, plain = (
        roc_auc_score(test.correct[later], p[later]) for p in (chances, without.predict_proba(test))
    )
    assert better > plain + 0.015
    changed = test.assign(credit=test.credit.where(test.question_id == 0, 1 - test.credit))
    assert (with_credit.predict_proba(changed) == chances)[test.question_id < 2].all()


def test_tables_learned_in_parts_describe_questions_as_those_learned_whole_do():
    log = read_log(simulate(400, 30, questions=60))
    vocabulary = Vocabulary.of(log).learn(log).all_modelled()
    answers = Answers.of(log, vocabulary, False)
    whole, in_parts = (Tallies(Sizes(*vocabulary.modelled, 100, has_elapsed=True)) for _ in range(2))
    whole.learn(answers, answers.answered)
    for half in (answers[answers.student % 2 == number] for number in range(2)):
        in_parts.learn(half, half.answered)
    assert np.abs(whole.of(answers) - in_parts.of(answers)).mean(0).max() < 0.05
