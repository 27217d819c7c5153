"""The training step as a CUDA graph, on the simulated device."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from goodfast import KnowledgeTracer, simulate
from goodfast.models.recipe import Recipe
from goodfast.training import graphed, loop
from goodfast.training.optimiser import AdamW
from goodfast.training.step import Step

LOG = simulate(24, 6)
SMALL = {"window": 16, "batch_size": 4, "epochs": 1, "precision": "float32", "progress": False}


def fitted(backbone="qdkt", **settings):
    sizes = {"d_model": 8, "dropout": 0.0} if backbone == "qdkt" else {}
    return KnowledgeTracer(backbone, **SMALL | sizes | {"device": "cuda"} | settings).fit(LOG)


def eager_predictions(monkeypatch, **settings):
    with monkeypatch.context() as eager:
        eager.setattr(loop, "why_not_graphed", lambda *arguments: "this is the comparison")
        return fitted(**settings).predict_proba(LOG)


class Annealed(nn.Module):
    """Counts its training steps in Python, as a schedule would."""

    steps = 0

    def __init__(self, sizes):
        super().__init__()
        self.question = nn.Embedding(sizes.questions, 4)

    def forward(self, batch):
        type(self).steps += self.training and len(batch.question) == SMALL["batch_size"]
        return self.question(batch.question)


def test_replayed_steps_train_as_eager_ones_do(simulated_cuda, monkeypatch):
    got = fitted(epochs=2).predict_proba(LOG)
    assert [graph.replays > 5 for graph in simulated_cuda.graphs] == [True]
    np.testing.assert_allclose(got, eager_predictions(monkeypatch, epochs=2), atol=2e-5)


def test_a_step_past_the_capacity_is_captured_again_and_loses_no_answer(simulated_cuda, monkeypatch):
    def short_steps_then_long_ones(self, epoch, epochs, advance):
        by_length = np.argsort(self.step.data.windows.length, kind="stable")
        for windows in (by_length[:1], by_length[-4:]):
            self._take_steps(self.step.data, [windows] * 3, np.full(3, 1e-3))
        return 1.0

    monkeypatch.setattr(graphed, "CAPACITY_MULTIPLE", 1)
    monkeypatch.setattr(loop.Loop, "train_epoch", short_steps_then_long_ones)
    np.testing.assert_allclose(fitted().predict_proba(LOG), eager_predictions(monkeypatch), atol=2e-5)
    assert [graph.replays for graph in simulated_cuda.graphs] == [1, 1]


def test_the_step_is_no_deeper_than_the_longest_history(simulated_cuda, monkeypatch):
    depths, forward = set(), nn.LSTM.forward
    monkeypatch.setattr(nn.LSTM, "forward", lambda *args: depths.add(args[1].shape[1]) or forward(*args))
    fitted(window=100)
    assert max(depths) <= LOG.groupby("user_id").size().max() < 100


def test_after_a_failed_capture_training_goes_on_eagerly(simulated_cuda, monkeypatch, caplog):
    want, of_fixed_size = eager_predictions(monkeypatch), Step.of_fixed_size
    monkeypatch.setattr(Step, "of_fixed_size", lambda self, *a: (of_fixed_size(self, *a), self.loss.item()))
    with caplog.at_level(logging.WARNING):
        np.testing.assert_allclose(fitted().predict_proba(LOG), want, atol=2e-5)
    assert caplog.text.count("cannot be one CUDA graph") == 1 and not simulated_cuda.graphs
    assert not simulated_cuda.generator.left_capturing


@pytest.mark.parametrize("opts_in", [False, True])
def test_a_users_backbone_is_captured_only_if_it_opts_in(simulated_cuda, opts_in):
    backbone = type("Mine", (Annealed,), {"cuda_graph": True} if opts_in else {})
    fitted(backbone, epochs=3)
    assert len(simulated_cuda.graphs) == opts_in
    assert (backbone.steps >= 9) != opts_in


def test_a_student_predicts_in_another_thread_at_every_step_of_a_fit(simulated_cuda, monkeypatch):
    student, question = fitted().student(), LOG.question_id[0]
    want, got, of_fixed_size = student.predict(question), [], Step.of_fixed_size

    def step_and_predict(*arguments):
        of_fixed_size(*arguments)
        with ThreadPoolExecutor(1) as thread:
            got.append(thread.submit(student.predict, question).result())

    monkeypatch.setattr(Step, "of_fixed_size", step_and_predict)
    fitted()
    assert len(simulated_cuda.graphs) == 2 and len(got) == 3
    np.testing.assert_allclose(got, [want] * 3, atol=1e-6)


def test_a_numpy_learning_rate_reaches_the_fused_optimiser_as_float32(simulated_cuda):
    fitted(learning_rate=np.float64(0.01), window=np.int64(16))
    assert len(simulated_cuda.graphs) == 1
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.sum().backward()
    with pytest.raises(RuntimeError, match="Double"):  # so the fit above could have failed
        AdamW([weight], torch.tensor(np.float64(0.01), device="cuda"), Recipe()).step()
