"""Vocabularies, running statistics, windows and splits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from goodfast import read_log, simulate
from goodfast.batching.dataset import Columns, Dataset
from goodfast.batching.windows import Windows, in_pieces
from goodfast.data.answers import Answers, Past
from goodfast.data.splits import hold_out, kept_by
from goodfast.data.splits import tested_in_fold as in_fold
from goodfast.data.vocabulary import Vocabulary
from goodfast.features.scan import Scan
from goodfast.features.times import times

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def log_of(**columns):
    return read_log(pd.DataFrame({"user_id": "a", "correct": 1} | columns), merge=False)


def answers_of(log, start=False):
    return Answers.of(log, Vocabulary.of(log), start)


def test_a_vocabulary_ignores_row_order_and_grows_without_moving_codes():
    table = simulate(10, 10)
    first, shuffled = (Vocabulary.of(log).learn(log) for log in map(read_log, (table, table.sample(frac=1))))
    assert first.to_json() == shuffled.to_json()
    grown = first.learn(log_of(question_id=["a new one", "q1"], concept_id=["algebra", "algebra"]))
    assert grown.questions.names[: len(first.questions) - 1] == first.questions.names
    assert grown.concepts.names == [*first.concepts.names, "algebra"]
    assert (
        Vocabulary.from_json(grown.to_json(), grown.extras.numbers).members.tolist() == grown.members.tolist()
    )


def test_a_question_keeps_its_commonest_concepts_and_an_unseen_set_borrows_a_known_one():
    log = log_of(question_id=["q", "q", "q", "r"], concept_id=["x", "x;y", "x;y", "y"])
    vocabulary = Vocabulary.of(log).learn(log).all_modelled()
    grown, _, sets = vocabulary.encode_names(["q", "new", "new", "new"], [(), ("y", "z"), ("z",), ()])
    code = vocabulary.sets.code
    assert grown.for_model[1][sets].tolist() == [code["x", "y"], code[("y",)], 0, 0]
    assert "z" not in vocabulary.concepts.code


ROW = st.tuples(
    st.integers(0, 2), st.integers(1, 3), st.sampled_from([-1, 0, 1]), st.booleans(), st.integers(-9, 9)
)


@quick
@given(st.lists(ROW, min_size=1, max_size=30), st.integers(0, 30))
def test_running_statistics_follow_their_recurrence_in_bulk_and_from_stored_states(rows, cut):
    student, question, correct, opens, value = map(
        np.array, zip(*sorted(rows, key=lambda r: r[0]), strict=True)
    )
    bundle, decay = opens.cumsum(), np.array([1, 0.7, 0])
    answers = Answers(Vocabulary(), student, question, 0 * question, correct, None, None, False, bundle)
    inputs, want = np.tile(value, (3, 1)).astype(float), np.zeros((3, len(rows)))
    for row in range(len(rows)):
        seen = (
            (student == student[row]) & (question == question[row]) & (bundle < bundle[row]) & (correct >= 0)
        )
        for earlier in value[seen]:
            want[:, row] = decay * want[:, row] + earlier
    np.testing.assert_allclose(Scan(answers, ["question"]).before("", inputs, decay), want, atol=1e-12)

    statistics = [{}, {}, {}]
    for part in (bundle < cut, bundle >= cut):
        past = Past([0, 0, 0], statistics)
        got = Scan(replace(answers[part], past=past), ["question"]).before("", inputs[:, part], decay)
        np.testing.assert_allclose(got, want[:, part], atol=1e-12)
        statistics = past.after


@pytest.mark.parametrize(("start", "lag"), [(False, [-1, -1, 10, 10]), (True, [-1, 10, 5, 30])])
def test_the_lag_holds_a_rows_own_time_only_if_that_marks_the_display(start, lag):
    clock = 1_700_000_000 + np.array([0, 10, 15, 40])
    log = log_of(question_id=list("pqrs"), correct=[1, 0, None, 1], timestamp=clock)
    assert times(answers_of(log, start)).T.tolist() == [lag, [-1, 10, 5, 30], [-1] * 4]


@quick
@given(st.lists(st.integers(1, 25), min_size=1, max_size=4), st.sampled_from([2, 4, 10]))
def test_windows_start_at_half_steps_and_score_each_answer_once(lengths, window):
    student = np.repeat(np.arange(len(lengths)), lengths)
    answers = answers_of(log_of(user_id=student, question_id=np.arange(len(student))))
    w = Windows.covering(answers, answers.answered, window)
    scored = np.concatenate(
        [np.arange(a + b, a + c) for a, b, c in zip(w.first, w.fresh, w.length, strict=True)]
    )
    assert scored.tolist() == list(range(len(student)))
    start = answers.position[w.first]
    assert (w.length <= window).all() and (start % (window // 2) == 0).all()
    assert (w.fresh == np.where(start > 0, window // 2, 0)).all()
    assert sorted(np.concatenate(in_pieces(np.arange(len(w)), w.length, 7))) == list(range(len(w)))


@quick
@given(st.lists(st.booleans(), min_size=1, max_size=40).filter(any), st.booleans())
def test_training_windows_score_just_the_wanted_answers_and_need_not_overlap(wanted, overlap):
    wanted, rows = np.array(wanted), len(wanted)
    answers = answers_of(log_of(user_id=np.arange(rows) // 17, question_id=np.arange(rows)))
    windows = Windows.for_training(answers, wanted, 6, overlap)
    columns = Columns(answers, np.empty((rows, 0)), np.empty((0, 0)), torch.device("cpu"))
    data, every = Dataset(answers, windows, columns), np.arange(len(windows))
    _, row, listed = data.assemble_exactly(every)
    scored = data.assemble(torch.from_numpy(every), len(row), 6)[2]
    assert row[listed].tolist() == row[scored].tolist() == np.flatnonzero(wanted).tolist()
    assert overlap or len(row.unique()) == len(row)


def test_folds_share_out_whole_students_whatever_the_row_order():
    table = simulate(23, 6)
    log, shuffled = read_log(table), read_log(table.sample(frac=1))
    folds = np.stack([in_fold(log, 5, k, 0) for k in range(5)])
    assert (folds.sum(0) == 1).all() and (folds[0] == in_fold(shuffled, 5, 0, 0)).all()
    assert (folds[0] != in_fold(log, 5, 0, 1)).any()
    held = hold_out(log, 0.1, 0)
    assert len(set(log.student[held])) == 2 and not set(log.student[held]) & set(log.student[~held])


def test_protocols_drop_short_histories_and_paper_keeps_the_last_hundred():
    student = np.repeat(["long", "short", "enough"], [130, 4, 5])
    log = log_of(user_id=student, question_id=np.arange(len(student)))
    assert kept_by(log, "full").sum() == 135
    kept = log.select(kept_by(log, "paper"))
    assert sorted(map(int, kept.questions[kept.question])) == [*range(30, 130), *range(134, 139)]
