"""What is particular to `tally`. The conformance suite covers the rest."""

import numpy as np
import pandas as pd
import pytest

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.data import answers as answers_module
from goodfast.data.answers import Answers
from goodfast.data.sizes import Sizes
from goodfast.data.vocabulary import Vocabulary
from goodfast.models.tally.columns import EASINESS, FROM_MARKS, for_each_key
from goodfast.models.tally.counts import SUM_DECAY
from goodfast.models.tally.features import Tallies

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
    wins = np.expm1(
        2 * learned(LOG)[2][:, list(map(FROM_MARKS.index, for_each_key("recent wins")))].astype(float)
    )

    def earlier(marks):
        return [
            sum(mark * SUM_DECAY**age for age, mark in enumerate(marks.iloc[:n][::-1]))
            for n in range(len(marks))
        ]

    for column, key in enumerate([[], ["question_id"], ["concept_id"]]):
        want = LOG[:400].groupby(["user_id", *key])["correct"].transform(earlier)
        np.testing.assert_allclose(wins[:400, column], want, rtol=3e-3)


def test_easiness_follows_the_rate_of_right_answers():
    easiness = pd.Series(learned(LOG)[2][:, EASINESS], dtype=float).groupby(LOG["question_id"]).mean()
    assert easiness.corr(LOG.groupby("question_id")["correct"].mean()) > 0.9


def easiness_of_a_rare_question(rows, correct):
    """In training and in use, if only these rows ask it and the first of them is marked `correct`."""
    table = LOG.copy()
    table.loc[rows, ["question_id", "concept_id"]] = "rare", LOG.concept_id[0]
    table.loc[rows[0], "correct"] = correct
    tallies, answers, features, order = learned(table)
    return float(features[rows[0], EASINESS]), float(tallies.over(answers)[order][rows[0], EASINESS])


def test_a_training_students_own_answer_is_left_out_of_their_questions_easiness():
    rows = LOG.drop_duplicates("user_id").index[:2]
    (trained_wrong, used_wrong), (trained_right, used_right) = (
        easiness_of_a_rare_question(rows, correct) for correct in (0, 1)
    )
    assert trained_wrong == pytest.approx(trained_right, abs=0.005)
    assert used_right > used_wrong + 0.3


def test_a_question_that_one_student_answered_does_not_record_their_mark():
    wrong, right = (easiness_of_a_rare_question([0], correct)[1] for correct in (0, 1))
    assert wrong == pytest.approx(right, abs=0.02)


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


def test_many_answers_to_one_question_do_not_make_it_sure_of_the_next():
    """Each concept has one question in training and one new one, whose difficulty is unrelated."""
    rng = np.random.default_rng(0)
    chance, question = rng.uniform(0.05, 0.95, 80), np.tile(np.arange(80), 100)
    log = pd.DataFrame(
        {"user_id": np.arange(8000) // 80, "question_id": question, "concept_id": question % 40}
    )
    log["correct"] = (rng.random(8000) < chance[question]).astype(int)
    predicted = KnowledgeTracer(progress=False).fit(log[question < 40]).predict_proba(log)
    assert predicted[question >= 40].std() < predicted[question < 40].std() / 2


def test_not_even_the_rounding_of_a_feature_depends_on_the_other_students():
    school = simulate(40, 200)
    copies = pd.concat([school.assign(user_id=school.user_id + f" {n}") for n in range(6)], ignore_index=True)
    tallies, answers, _, order = learned(copies)
    features = tallies.over(answers)[order].reshape(6, len(school), -1)
    assert (features == features[0]).all()
