"""The weights that `tally` ships with, and fitting that starts from them."""

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from goodfast import KnowledgeTracer, simulate
from goodfast.errors import ArgumentError
from goodfast.models.tally.easiness import WEIGHT
from goodfast.models.tally.network import Tally
from goodfast.training.pretrain import pretrain

LOG = simulate(120, 40, questions=30, concepts=5)
NUMBER = LOG.user_id.str[1:].astype(int)
OTHERS = LOG[NUMBER > 40]


def scores(tracer):
    chances = tracer.predict_proba(OTHERS)
    return roc_auc_score(OTHERS.correct, chances), log_loss(OTHERS.correct, chances)


def test_it_predicts_with_no_log_at_all(tmp_path):
    tracer = KnowledgeTracer.pretrained()
    auc, loss = scores(tracer)
    assert auc > 0.62 and loss < log_loss(OTHERS.correct, np.full(len(OTHERS), OTHERS.correct.mean()))

    strong, weak = tracer.student(), tracer.student()
    for question in range(5):
        strong.observe(question, True, concepts="fractions")
        weak.observe(question, False, concepts="fractions")
    assert strong.predict("next", concepts="fractions") > weak.predict("next", concepts="fractions") + 0.3

    tracer.save(tmp_path)
    assert_array_equal(KnowledgeTracer.load(tmp_path).predict_proba(OTHERS), tracer.predict_proba(OTHERS))


@pytest.mark.parametrize(
    "log",
    [LOG[NUMBER == 1], LOG[NUMBER <= 2], LOG[NUMBER <= 10], LOG[NUMBER <= 25].groupby("user_id").head(3)],
    ids=["one student", "two", "ten", "a first quiz"],
)
def test_a_tiny_log_does_not_spoil_it(log):
    auc, loss = scores(KnowledgeTracer(progress=False).fit(log))
    untrained_auc, untrained_loss = scores(KnowledgeTracer.pretrained())
    assert auc > untrained_auc - 0.01 and loss < untrained_loss + 0.03


def test_ten_students_teach_it_more_than_they_teach_a_new_network():
    ours, new = (
        KnowledgeTracer(d_model=width, progress=False).fit(LOG[NUMBER <= 10]) for width in (None, 47)
    )
    assert scores(ours)[1] < scores(new)[1]
    with pytest.raises(ArgumentError, match="default size"):
        KnowledgeTracer.pretrained(d_model=47)


def test_the_held_out_students_reach_the_questions_easiness():
    tenth, half = (
        KnowledgeTracer(validation_share=share, epochs=1, progress=False).fit(LOG).fitted.model.features
        for share in (0.1, 0.5)
    )
    assert (tenth.by_question[WEIGHT, 1:] > 0).all()
    assert_allclose(half.by_question, tenth.by_question)


def test_a_saved_model_does_not_need_the_shipped_weights(tmp_path, monkeypatch):
    tracer = KnowledgeTracer(epochs=1, progress=False).fit(LOG[NUMBER <= 10])
    tracer.save(tmp_path)
    monkeypatch.setitem(vars(Tally.pretrained), "file", tmp_path / "absent")
    assert_array_equal(KnowledgeTracer.load(tmp_path).predict_proba(OTHERS), tracer.predict_proba(OTHERS))


def test_pretraining_follows_its_seed_and_makes_weights_like_the_shipped_ones():
    first, again, other = (pretrain(schools=3, epochs=1, seed=seed) for seed in (0, 0, 1))
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not torch.equal(first["before.weight"], other["before.weight"])
    shipped = safetensors.torch.load_file(Tally.pretrained.file)
    assert {name: w.shape for name, w in shipped.items()} == {name: w.shape for name, w in first.items()}
    assert Tally.pretrained.file.stat().st_size < 2_000_000


def test_an_earlier_epoch_is_kept_only_if_the_last_is_clearly_worse():
    # The better that the network learns marks that alternate, the worse it predicts marks that come in runs.
    log = simulate(200, 30)
    log["correct"] = np.arange(len(log)) % 2
    alternating = log[log.user_id.str[1:].astype(int) <= 100]
    steady = log.drop(alternating.index).assign(correct=lambda rows: rows.index // 10 % 2)
    misled = KnowledgeTracer(progress=False).fit(alternating, validation=steady).fitted
    assert misled.best_epoch < len(misled.curve)
    one = steady[steady.user_id == steady.user_id.iloc[0]]
    one_student = KnowledgeTracer(progress=False).fit(alternating, validation=one).fitted
    assert one_student.best_epoch == len(one_student.curve)
