from contextlib import nullcontext

import numpy as np
import pytest
import torch

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.errors import TrainingError
from goodfast.hardware import seeded
from goodfast.inference.bulk import predict
from goodfast.training import loop, step
from goodfast.training.fit import make_loop, prepare

LOG = read_log(simulate(40, 14))
SMALL = {
    "backbone": "qdkt",
    "d_model": 8,
    "window": 8,
    "device": "cpu",
    "precision": "float32",
    "progress": False,
}


def new_loop(**options):
    settings = KnowledgeTracer(**SMALL | {"dropout": 0.0} | options).settings
    with seeded(0, torch.device("cpu")):
        start, data, validation = prepare(LOG, settings)
    return make_loop(start.model, data, validation, settings)


def assert_same_weights(a, b, atol=2e-5):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=atol, rtol=0)


def test_the_same_seed_gives_the_same_model_and_leaves_the_callers_seed_alone():
    before = torch.get_rng_state()
    options = SMALL | {
        "plugin": "good",
        "epochs": 1,
        "sampling_steps": 2,
        "precision": "auto",
        "batch_size": 64,
    }
    first, again, other = (KnowledgeTracer(**options, seed=s).fit(LOG).predict_proba(LOG) for s in (3, 3, 4))
    assert (first == again).all() and (first != other).any()
    assert torch.equal(before, torch.get_rng_state())


def test_a_step_in_pieces_is_the_step_in_one(monkeypatch):
    whole, cut = new_loop(), new_loop()
    whole.step(np.arange(30))
    monkeypatch.setattr(step, "CPU_TOKENS", 20)
    cut.step(np.arange(30))
    for a, b in zip(whole.step.model.parameters(), cut.step.model.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)


def test_the_average_trails_the_weights():
    s = new_loop().step
    before = s.model.members[0].backbone.head.layers[0].weight.clone()
    s(np.arange(10))
    after, average = (m.members[0].backbone.head.layers[0].weight for m in (s.model, s.averaged))
    assert not torch.equal(before, after)
    torch.testing.assert_close(average, 0.9 * before + 0.1 * after)


def test_training_stops_after_its_patience_and_keeps_the_best_epoch():
    run = new_loop(patience=2, learning_rate=0.03)
    scores = [figures["validation_auc"] for figures in run.run(50)]
    assert run.best_epoch == np.argmax(scores) + 1 == len(scores) - 2
    assert run.validation.measure(run.best)[0] == max(scores)


def test_with_few_validation_answers_tally_stops_on_the_log_loss(monkeypatch):
    figures = iter([(0.9, 0.6), (0.6, 0.5), (0.8, 0.55)])
    monkeypatch.setattr(loop.Validation, "measure", lambda *arguments: next(figures))
    run = new_loop(backbone="tally")
    assert len(list(run.run(3))) == 3 and run.best_epoch == 2


@pytest.mark.parametrize("spoiled_after", [0, 2])
def test_a_nan_loss_stops_training_with_the_best_model_kept(spoiled_after, caplog):
    run = new_loop()
    epochs = run.run(10)
    for _ in range(spoiled_after):
        next(epochs)
    run.step.model.members[0].backbone.head.layers[0].weight.data.fill_(torch.nan)
    with nullcontext() if spoiled_after else pytest.raises(TrainingError, match="NaN"):
        assert list(epochs) == []
        assert "NaN in epoch 3" in caplog.text and np.isfinite(run.validation.measure(run.best)).all()


def test_prediction_halves_its_batch_when_memory_runs_out():
    run = new_loop()
    want, sizes = predict.predict(run.best.probability, run.step.data), []

    def cramped(batch):
        sizes.append(batch.history.tokens)
        if sizes[-1] > 100:
            raise torch.OutOfMemoryError
        return run.best.probability(batch)

    torch.testing.assert_close(predict.predict(cramped, run.step.data), want)
    assert sizes[0] > 100


def test_many_unanswered_rows_are_split_across_batches():
    table = simulate(3, 14).astype({"correct": float})
    table.loc[table.index % 4 > 0, "correct"] = np.nan
    tracer = KnowledgeTracer(**SMALL, epochs=1).fit(LOG)
    answers = tracer.fitted.encode(read_log(table))
    data = tracer.fitted.model.dataset(answers, np.ones(len(table), bool))
    got = torch.full((len(table),), torch.nan)
    for batch, rows in predict.batches(data, 3):
        assert got[rows].isnan().all()
        got[rows] = tracer.fitted.model.probability(batch)
    np.testing.assert_allclose(got, tracer.predict_proba(table), atol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_step_is_captured_and_both_backends_agree(caplog):
    tracer = KnowledgeTracer("akt", "good", epochs=3, progress=False).fit(LOG)
    assert "eagerly" not in caplog.text
    fused = tracer.set_params(backend="fused").predict_proba(LOG)
    np.testing.assert_allclose(
        tracer.set_params(device="cpu", backend="reference").predict_proba(LOG), fused, atol=1e-3
    )


def test_buffers_are_validated_and_kept_as_training_left_them():
    class Counting(torch.nn.Module):
        def __init__(self, sizes):
            super().__init__()
            self.question = torch.nn.Embedding(sizes.questions, 4)
            self.register_buffer("passes", torch.zeros(()))

        def forward(self, batch):
            self.passes = self.passes + self.training
            return self.question(batch.question)

    run = new_loop(backbone=Counting, d_model=None, dropout=None)
    next(run.run(1))
    models = run.step.model, run.step.averaged, run.best
    live, validated, kept = (model.members[0].backbone.module.passes for model in models)
    assert live == validated == kept > 0
