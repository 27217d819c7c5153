import datetime

import numpy as np
import pandas as pd
import pytest

import goodfast
from goodfast.errors import ArgumentError, DataError
from goodfast.evaluation import runs
from goodfast.inference.evaluate import score
from goodfast.splits import ByStudent, ByTime, Given, NewQuestions

LOG = goodfast.simulate(20, 24, 15, 3).drop_duplicates(["user_id", "question_id"], ignore_index=True)
LOG = LOG.groupby("user_id").filter(lambda rows: len(rows) >= 5).reset_index(drop=True)
NUMBER = pd.Series(LOG["user_id"].factorize()[0])
STEP = LOG.groupby("user_id").cumcount()


@pytest.fixture
def fits(monkeypatch):
    """The training log and the validation log of each run, as frames."""
    seen, fit = [], runs.fit_fold

    def frame(log):
        ids = {"user_id": log.students[log.student], "question_id": log.questions[log.question]}
        return pd.DataFrame(ids | {"timestamp": log.timestamp})

    def recording(log, fold, *arguments, **options):
        seen.append((frame(log)[fold.train], frame(log)[fold.validation]))
        return fit(log, fold, *arguments, **options)

    monkeypatch.setattr(runs, "fit_fold", recording)
    return seen


def predicted(split, log=LOG, **options):
    predictions = goodfast.compare("pfa", log, split=split, **{"seeds": 1, "jobs": 1} | options).predictions
    assert predictions["probability"].between(0, 1).all()
    return predictions


def students(frame):
    return set(frame["user_id"])


def test_by_student_tests_each_student_once_whatever_the_training_seed(fits):
    predictions = predicted(ByStudent(3), seeds=2)
    assert len(predictions) == 2 * len(LOG) and (predictions.groupby("user_id")["fold"].nunique() == 1).all()
    for (train, validation), (_, test) in zip(fits, predictions.groupby(["seed", "fold"]), strict=True):
        assert students(train) == students(LOG) - students(test) - students(validation)
    assert [students(held) for _, held in fits[:3]] == [students(held) for _, held in fits[3:]]


def test_by_student_keeps_the_folds_of_release_0_1_0():
    log = pd.DataFrame({"user_id": np.repeat(list("jihgfedcba"), 6), "question_id": [*range(6)] * 10})
    log["correct"] = log["question_id"] % 2
    folds = predicted(ByStudent(5, seed=0), log).groupby("fold")["user_id"].unique()
    assert ["".join(fold) for fold in folds] == ["eg", "ch", "df", "aj", "bi"]
    assert students(predicted(ByStudent(5, seed=1), log, fold=0)) != set(folds[0])


def test_by_time_trains_on_the_past_and_keeps_it_as_history(fits):
    since = int(LOG["timestamp"].median())
    predictions, later = predicted(ByTime(since)), LOG["timestamp"] >= since
    assert len(predictions) == later.sum() and sum(map(len, fits[0])) == (~later).sum()
    assert fits[0][0]["timestamp"].max() < since
    past, held = LOG[~later], LOG["user_id"].isin(fits[0][1]["user_id"])[~later]
    by_hand = (
        goodfast.KnowledgeTracer("pfa").fit(past[~held], validation=past[held]).predict_proba(LOG)[later]
    )
    assert sorted(predictions["probability"]) == pytest.approx(sorted(by_hand), abs=1e-5)


def test_a_time_may_be_written_in_several_ways():
    day = pd.Timestamp(LOG["timestamp"].max(), unit="ms").normalize()
    log = goodfast.read_log(LOG.assign(timestamp=LOG["timestamp"] // 1000))
    for since in (
        day,
        day.date(),
        day.to_pydatetime(),
        day.to_datetime64(),
        f"{day:%Y-%m-%d}",
        day.timestamp(),
    ):
        (fold,) = ByTime(since).divide(log)
        assert fold.test.sum() == (LOG["timestamp"] >= day.timestamp() * 1000).sum()


def test_new_questions_are_never_trained_on(fits):
    predictions = predicted(NewQuestions(0.2))
    new = set(predictions["question_id"])
    assert len(new) == 3 and set(fits[0][0]["question_id"]) == set(LOG["question_id"]) - new
    assert len(predictions) == LOG["question_id"].isin(new).sum()


def test_the_interval_on_new_questions_allows_for_which_questions_were_drawn():
    log = goodfast.simulate(300, 20, 25, 3)
    result = goodfast.compare("pfa", log, split=NewQuestions(0.2), seeds=1)
    answers, row = result.predictions, result.table.loc["pfa"]
    columns = (answers[name].to_numpy(copy=True) for name in ("probability", "correct"))
    by_student = score(*columns, answers["user_id"].factorize()[0])
    assert row["auc_low"] < by_student["auc_low"] - 0.01 and by_student["auc_high"] + 0.01 < row["auc_high"]


def test_given_folds_are_tested_in_turn(fits):
    log = LOG.assign(school=np.array(["b", "a", "train"])[NUMBER % 3])
    predictions = predicted(Given("school"), log)
    for number, school in enumerate("ab"):
        assert students(predictions[predictions["fold"] == number]) == students(log[log["school"] == school])
        assert students(pd.concat(fits[number])) == students(log[log["school"] != school])


def test_with_a_test_log_each_given_fold_validates_in_turn(fits):
    log, test = LOG.assign(fold=NUMBER % 2)[NUMBER < 15], LOG[NUMBER >= 15]
    predictions = predicted(Given("fold", test), log)
    assert predictions.groupby("fold").size().tolist() == [len(test)] * 2
    for number, (train, validation) in enumerate(fits):
        assert students(validation) == students(log[log["fold"] == number]) == students(log) - students(train)
    assert len(predicted(Given(None, test), log)) == len(test)


def test_given_roles_may_follow_one_another_in_each_history(fits):
    log = LOG.assign(part=np.select([STEP < 4, STEP < 6], ["train", "Valid"], "test"))
    assert len(predicted(Given("part"), log)) == (STEP >= 6).sum()
    assert [len(each) for each in fits[0]] == [(STEP < 4).sum(), STEP.between(4, 5).sum()]


@pytest.mark.parametrize(
    ("split", "log", "message"),
    [
        (ByTime("2020-01-01"), LOG.drop(columns="timestamp"), "needs timestamps"),
        (ByTime(datetime.date(1999, 1, 1)), LOG, "No answer comes before 1999-01-01. The log runs from"),
        (NewQuestions(), LOG.assign(question_id="q"), "needs 2 questions"),
        (Given("fold"), LOG, "fold"),
        (Given("fold"), LOG.assign(fold=NUMBER % 3 - 1), "Write test or train"),
        (Given("fold"), LOG.assign(fold=NUMBER.where(NUMBER > 0)), "have no fold"),
        (Given("fold"), LOG.assign(fold="train"), "no answer for testing"),
        (Given("fold"), LOG.assign(fold=0), "no answers to train on"),
        (Given("fold", LOG), LOG.assign(fold=STEP % 2), "follow their student's validation answers"),
        (Given("fold", LOG), LOG.assign(fold=np.where(NUMBER % 2, "test", "train")), "name no test log"),
    ],
)
def test_a_split_that_does_not_fit_the_log_is_refused(split, log, message):
    with pytest.raises(DataError, match=message):
        predicted(split, log)


@pytest.mark.parametrize(
    "make", [lambda: ByStudent(1), lambda: ByStudent(5, -1), lambda: NewQuestions(1), lambda: Given(None)]
)
def test_a_split_that_cannot_work_is_refused(make):
    with pytest.raises(ArgumentError):
        make()
