import pytest
from sklearn.metrics import roc_auc_score

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError, DataError

LOG = simulate(120, 30, 30).assign(step=lambda log: log.groupby("user_id").cumcount())
OTHERS = simulate(3, 10, 30).assign(user_id=lambda log: "x" + log["user_id"])


def trained(backbone, log):
    """With validation students of its own, so that it trains on all of `log`."""
    return KnowledgeTracer(backbone).fit(log, validation=OTHERS)


@pytest.fixture(scope="module")
def models():
    return trained("best_lr", LOG[LOG["step"] < 15]), trained("pfa", LOG[LOG["step"] < 5])


def test_both_models_are_scored_on_the_answers_that_neither_trained_on(models):
    (new, old), later = models, LOG["step"] >= 15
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
