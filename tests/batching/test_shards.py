"""A large log is trained on and predicted a part at a time."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.batching import shards as shards_module
from goodfast.batching.shards import Shards
from goodfast.data.vocabulary import Vocabulary
from goodfast.inference.bulk import whole_log
from goodfast.inference.evaluate import probabilities

TABLE = simulate(200, 20, questions=30)
LOG = read_log(TABLE)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards_module, "ONE_SHARD_ROWS", 900)
    monkeypatch.setattr(shards_module, "SHARD_ROWS", 900)


def test_shards_share_out_the_students_who_have_a_wanted_row(small_shards):
    keep, wanted = LOG.student % 5 > 0, LOG.position >= 15
    shards = list(Shards(LOG, Vocabulary.of(LOG).learn(LOG), False, keep, wanted))
    assert len(shards) == 4
    students = np.concatenate([np.unique(answers.student) for answers, _ in shards])
    assert sorted(students) == sorted(set(LOG.student[keep & wanted]))
    for answers, scored in shards:
        rows = np.isin(LOG.student, answers.student)
        assert (answers.timestamp == LOG.timestamp[rows]).all() and (scored == wanted[rows]).all()


@pytest.mark.parametrize("backbone", ["tally", "best_lr"])
def test_training_in_shards_learns_as_much_as_training_at_once(backbone, request):
    def auc():
        tracer = KnowledgeTracer(backbone, progress=False, **{"epochs": 4} if backbone == "tally" else {})
        test = TABLE[3030:]
        return roc_auc_score(test.correct, tracer.fit(TABLE[:3000]).predict_proba(test))

    whole = auc()
    request.getfixturevalue("small_shards")
    assert whole > 0.7 and auc() == pytest.approx(whole, abs=0.01)


def test_a_graphed_step_is_captured_again_for_each_shard(small_shards, simulated_cuda):
    def losses(device):
        options = {"backbone_options": {"d_model": 8, "dropout": 0.0}, "backend": "reference"}
        tracer = KnowledgeTracer(
            "dkt", epochs=2, batch_size=8, precision="float32", device=device, progress=False, **options
        )
        return tracer.fit(TABLE[:1500]).history_["loss"]

    np.testing.assert_allclose(losses("cuda"), losses("cpu"), rtol=1e-3)


def test_predicting_in_runs_and_for_scattered_rows_changes_no_prediction(monkeypatch):
    fitted = KnowledgeTracer(epochs=1, window=8, device="cpu", progress=False).fit(TABLE[:1000]).fitted
    whole = probabilities(fitted, LOG)
    wanted = (np.random.default_rng(0).random(len(LOG)) < 0.2) & (LOG.student % 3 > 0) & (LOG.student > 60)
    monkeypatch.setattr(whole_log, "PIECE_ROWS", 700)
    np.testing.assert_allclose(probabilities(fitted, LOG, wanted), whole[wanted], atol=1e-5)
