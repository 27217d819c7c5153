import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.errors import ArgumentError, DataError

LOG = simulate(120, 30, 30).assign(step=lambda log: log.groupby("user_id").cumcount())
REPEAT = read_log(LOG).repeat[read_log(LOG).answer_of_row]
OTHERS = simulate(3, 10, 30).assign(user_id=lambda log: "x" + log["user_id"])


def trained(backbone, log):
    """With validation students of its own, so that it trains on all of `log`."""
    return KnowledgeTracer(backbone).fit(log, validation=OTHERS)


@pytest.fixture(scope="module")
def models():
    return trained("best_lr", LOG[LOG["step"] < 15]), trained("pfa", LOG[LOG["step"] < 5])


def test_both_models_are_scored_on_the_answers_that_neither_trained_on(models):
    (new, old), later = models, (LOG["step"] >= 15) & ~REPEAT
    result, back = new.evaluate(LOG, against=old), old.evaluate(LOG, against=new)
    ours, theirs = (roc_auc_score(LOG["correct"][later], each.predict_proba(LOG)[later]) for each in models)
    assert result["answers"] == back["answers"] == later.sum() < old.evaluate(LOG)["answers"]
    assert [result[key] for key in ("auc", "against_auc", "gain")] == pytest.approx(
        [ours, theirs, ours - theirs]
    )
    assert 0 < result["gain_low"] < result["gain"] < result["gain_high"] == -back["gain_low"]
    assert result["kl_gain"] == pytest.approx(result["against_kl"] - result["kl"])
    verdicts = result["verdict"], back["verdict"], new.evaluate(LOG, against=new)["verdict"]
    assert verdicts == ("better", "worse", "undecided")
    assert back["clearly_worse"] and not result["clearly_worse"]


def test_repeats_are_scored_apart_unless_they_are_called_answers(models):
    model, later = models[0], LOG["step"] >= 15
    result, probability = model.evaluate(LOG), model.predict_proba(LOG)
    assert result["repeats"] == (later & REPEAT).sum() > 0
    assert result["repeat_auc"] == pytest.approx(
        roc_auc_score(LOG["correct"][later & REPEAT], probability[later & REPEAT])
    )
    assert result["answers"] + result["repeats"] + result["left_out"] == len(LOG)
    every = model.evaluate(LOG, repeats="answers")
    assert (every["answers"], every["repeats"]) == (later.sum(), 0)


def test_each_day_since_a_date_is_scored_with_the_earlier_ones_as_history(models):
    model, day = models[0], pd.to_datetime(LOG["timestamp"], unit="ms").dt.strftime("%F")
    since, probability = day[LOG["step"] >= 15].sort_values().iloc[900], model.predict_proba(LOG)
    result, scored = (
        model.evaluate(LOG, since=since, by="day"),
        (LOG["step"] >= 15) & ~REPEAT & (day >= since),
    )
    assert [(row["day"], row["answers"]) for row in result["days"]] == [
        *day[scored].groupby(day).size().items()
    ]
    assert result["answers"] == scored.sum()
    alone = [row for row in result["days"] if row["students"] == 1]
    assert 0 < len(alone) < len(result["days"]) and np.isnan([row["observed"] for row in alone]).all()
    for row in (row for row in result["days"] if row["students"] > 1):
        correct, chance = LOG["correct"][rows := scored & (day == row["day"])], probability[rows]
        loss = -np.log(np.where(correct, chance, 1 - chance)).mean()
        assert [row["kl"], row["predicted"], row["observed"]] == pytest.approx(
            [loss, chance.mean(), correct.mean()]
        )
    with pytest.raises(DataError, match="no answer since"):
        model.evaluate(LOG, since="2090-01-01")
    with pytest.raises(ArgumentError, match="day"):
        model.evaluate(LOG, by="week")


def test_what_cannot_be_compared_is_refused(models):
    new, old = models
    with pytest.raises(DataError, match="One model or the other was trained on all"):
        old.evaluate(LOG[LOG["step"] < 15], against=new)
    with pytest.raises(ArgumentError, match="takes a fitted tracer"):
        new.evaluate(LOG, against="model")
    marked = LOG.assign(other_marks=1 - LOG["correct"])
    other = KnowledgeTracer("pfa", columns={"correct": "other_marks"}).fit(marked[:300])
    with pytest.raises(DataError, match="as different answers"):
        new.evaluate(marked, against=other)
