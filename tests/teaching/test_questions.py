import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import goodfast
from goodfast.teaching.questions import question_analysis
from tests.teaching.classes import WRONG_KEY, simulated_class

DIFFICULTY = np.linspace(-1.5, 1.5, 30)


def exam(students=300):
    rng = np.random.default_rng(0)
    student, question = np.divmod(np.arange(students * 30), 30)
    ability = rng.normal(0, 1.2, students)[student]
    correct = rng.random(len(student)) < expit(ability - DIFFICULTY[question])
    return pd.DataFrame({"user_id": student, "question_id": question, "correct": correct, "ability": ability})


def analysed(log):
    table = question_analysis(
        goodfast.read_log(log.drop(columns="ability", errors="ignore"), repeats="answers")
    )
    return table.set_index("question_id")


def flipped(log, questions):
    return log.assign(correct=log.correct.astype(bool) ^ log.question_id.isin(questions))


def test_difficulty_has_ability_taken_out():
    log = exam(600)
    # Only strong students meet question 20 and only weak ones question 10, which reverses their raw rates.
    log = log[
        ~((log.question_id == 20) & (log.ability < 0.5) | (log.question_id == 10) & (log.ability > -0.5))
    ]
    table = analysed(log).rename(index=int).sort_index()
    assert table.correct_rate[20] > table.correct_rate[10] and table.difficulty[20] > table.difficulty[10]
    assert np.abs(table.difficulty - DIFFICULTY).mean() < 0.15
    assert table.answers.tolist() == log.groupby("question_id").size().tolist()


def test_flipped_keys_are_suspect_and_nothing_else_is():
    assert not analysed(exam()).suspect.any()
    assert set(analysed(flipped(exam(), [3, 15, 28])).query("suspect").index) == {"3", "15", "28"}


def test_a_questions_own_answers_do_not_make_it_discriminate():
    log = exam(2000).query("question_id < 4")
    coin = log.assign(correct=np.random.default_rng(1).random(len(log)) < 0.5)
    assert analysed(coin).discrimination.abs().max() < 0.07


def test_retries_are_not_more_evidence():
    log = flipped(exam(12), [3])
    once, often = analysed(log), analysed(pd.concat([log] * 10).assign(timestamp=np.arange(3600) * 1e7))
    assert (often.answers == 10 * once.answers).all()
    pd.testing.assert_frame_equal(once.drop(columns="answers"), often.drop(columns="answers"))


def test_too_little_to_judge():
    table = analysed(exam(1))
    assert table.discrimination.isna().all() and table.difficulty.notna().all() and not table.suspect.any()
    assert analysed(exam(1).assign(correct=np.nan)).empty


@pytest.mark.skipif("GOODFAST_DATA" not in os.environ, reason="GOODFAST_DATA is not set")
def test_five_of_six_flipped_keys_are_found_in_the_cloze_log():
    log = pd.read_csv(Path(os.environ["GOODFAST_DATA"]) / "logs/cloze_statistics.csv.gz")
    keys = np.random.default_rng(0).choice(log.question_id.unique(), 6, replace=False)
    found = set(analysed(flipped(log, keys)).query("suspect").index)
    assert len(found) >= 5 and found <= set(map(str, keys))


def test_a_wrong_key_is_found_in_a_small_class():
    suspects = [
        set(analysed(simulated_class(seed, wrong_key=True)[0]).query("suspect").index) for seed in range(12)
    ]
    assert sum(WRONG_KEY in found for found in suspects) >= 8
    assert sum(len(found - {WRONG_KEY}) for found in suspects) <= 4


def test_a_question_on_which_nobody_earned_a_mark_is_suspect():
    log = exam(27)
    nobody = log.assign(correct=log.correct & (log.question_id != 29))
    assert analysed(nobody).suspect["29"]
    part_marks = np.where(log.question_id == 29, 0.9 * expit(log.ability), nobody.correct)
    assert not analysed(nobody.assign(credit=part_marks)).suspect["29"]
