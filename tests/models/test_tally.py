"""What is particular to `tally`. The conformance suite covers the rest."""

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.data import answers as answers_module
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.tallies import EASINESS, KEYS, Tallies

LOG = simulate(200, 20, questions=40)


def learned(table):
    log = read_log(table)
    vocabulary = Vocabulary.of(log).learn(log).all_modelled()
    answers = Answers.of(log, vocabulary, False)
    tallies = Tallies(Sizes(*vocabulary.modelled, 100, has_timestamps=True))
    tallies.learn(answers, answers.answered)
    return (
        tallies,
        answers,
        tallies.for_training(answers, answers.answered)[log.answer_of_row],
        log.answer_of_row,
    )


def test_wins_are_counted_overall_by_question_and_by_concept():
    wins = np.expm1(2 * learned(LOG)[2][:, 3 : 3 + KEYS].astype(float)).round()
    for column, key in enumerate([[], ["question_id"], ["concept_id"]]):
        assert (wins[:, column] == LOG.groupby(["user_id", *key])["correct"].cumsum() - LOG["correct"]).all()


def test_easiness_follows_the_rate_of_right_answers():
    easiness = pd.Series(learned(LOG)[2][:, EASINESS], dtype=float).groupby(LOG["question_id"]).mean()
    assert easiness.corr(LOG.groupby("question_id")["correct"].mean()) > 0.9


def test_a_training_students_own_answer_is_left_out_of_their_questions_easiness():
    """Only the first student has this question, so their answer is all that could be known of it."""
    trained, served = [], []
    for correct in (0, 1):
        table = LOG.copy()
        table.loc[0, ["question_id", "correct"]] = "only theirs", correct
        tallies, answers, features, order = learned(table)
        trained.append(float(features[0, EASINESS]))
        served.append(float(tallies.over(answers)[order][0, EASINESS]))
    assert trained[0] == pytest.approx(trained[1], abs=0.005)
    assert served[1] > served[0] + 0.3


def test_features_do_not_depend_on_how_a_log_is_cut_into_pieces(monkeypatch):
    whole = learned(LOG)[2]
    monkeypatch.setattr(answers_module, "PIECE_ROWS", 300)
    assert (learned(LOG)[2] == whole).all()


def test_it_stays_sensible_without_the_times_or_ids_that_it_was_trained_with():
    tracer, other = KnowledgeTracer(epochs=8, progress=False).fit(LOG[:3000]), LOG[3030:]
    whole = tracer.evaluate(other)
    assert tracer.evaluate(other.drop(columns=["timestamp", "elapsed_ms"]))["kl"] < whole["kl"] + 0.01
    renamed = other.assign(question_id="new " + other["question_id"], concept_id="new " + other["concept_id"])
    unseen = tracer.evaluate(renamed)
    assert 0.6 < unseen["auc"] < whole["auc"] and unseen["ece"] < 0.08
