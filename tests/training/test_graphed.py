"""The training step as a CUDA graph, on a card or else on the simulated device."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from goodfast import KnowledgeTracer, read_log, simulate
from goodfast.models.recipe import Recipe
from goodfast.training import graphed, loop
from goodfast.training.fit import prepare
from goodfast.training.optimiser import AdamW
from goodfast.training.step import Step

LOG = simulate(24, 6)
SMALL = {"window": 8, "batch_size": 4, "epochs": 1, "precision": "float32", "progress": False}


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


def test_replayed_steps_train_as_eager_ones_do(any_cuda, monkeypatch):
    got = fitted(epochs=2).predict_proba(LOG)
    assert sum(graph.replays for graph in any_cuda.graphs) > 5
    np.testing.assert_allclose(got, eager_predictions(monkeypatch, epochs=2), atol=any_cuda.tolerance)


def test_a_step_past_the_capacity_is_captured_again_and_loses_no_answer(any_cuda, monkeypatch):
    def short_steps_then_long_ones(self, epoch, epochs, advance):
        by_length = np.argsort(self.step.data.windows.length, kind="stable")
        for windows in (by_length[:1], by_length[-4:]):
            self._take_steps(self.step.data, [windows] * 3, np.full(3, 1e-3))
        return 1.0

    monkeypatch.setattr(graphed, "CAPACITY_MULTIPLE", 1)
    monkeypatch.setattr(loop.Loop, "train_epoch", short_steps_then_long_ones)
    np.testing.assert_allclose(
        fitted().predict_proba(LOG), eager_predictions(monkeypatch), atol=any_cuda.tolerance
    )
    assert [graph.replays for graph in any_cuda.graphs] == [1, 1]


def test_the_step_is_no_deeper_than_the_longest_history(any_cuda, monkeypatch):
    depths, forward = set(), nn.LSTM.forward
    monkeypatch.setattr(nn.LSTM, "forward", lambda *args: depths.add(args[1].shape[1]) or forward(*args))
    fitted(window=100)
    assert max(depths) <= LOG.groupby("user_id").size().max() < 100


def test_steps_of_short_and_of_long_windows_share_no_graph_and_train_as_eager_ones_do(any_cuda, monkeypatch):
    def in_turns(self, epoch, epochs, advance):
        by_length = np.argsort(self.step.data.windows.length, kind="stable")
        self._take_steps(self.step.data, [by_length[:6], by_length[-2:]] * 4, np.full(8, 1e-3))
        return 1.0

    monkeypatch.setattr(graphed, "LEAST_DEPTH", 1)
    monkeypatch.setattr(loop.Loop, "train_epoch", in_turns)
    want = eager_predictions(monkeypatch, window=100)
    np.testing.assert_allclose(fitted(window=100).predict_proba(LOG), want, atol=any_cuda.tolerance)
    assert [graph.replays for graph in any_cuda.graphs] == [2, 2]


def test_the_default_models_lstm_spends_little_on_padding(simulated_cuda, monkeypatch):
    """Histories of very different lengths, as in real logs."""
    log = simulate(300, 100, seed=1)
    log = log[log.groupby("user_id").cumcount() < 100 // (1 + log.user_id.factorize()[0] % 30)]
    work = []

    def count(self, windows):
        lengths = self._step.data.windows.length
        real = windows[windows < len(lengths)].cpu()
        work.append((len(windows) * self._depth, lengths[real].sum()))

    monkeypatch.setattr(graphed.StepGraph, "run", count)
    KnowledgeTracer(device="cuda", epochs=1, progress=False).fit(log)
    padded, real = np.sum(work, 0)
    assert real > 2000 and padded < 3 * real


def test_weights_kept_in_bfloat16_give_the_gradients_of_autocast(any_cuda):
    settings = KnowledgeTracer(
        "akt", "good", d_model=16, dropout=0.0, device="cuda", backend="reference"
    ).settings
    start, data, _ = prepare(read_log(LOG), settings, with_mastery=False)
    step, gradients = Step(start.model, data[0], settings.recipe(), "bfloat16"), []
    windows = data[0].place(np.arange(8))
    step.of_fixed_size(windows, 128)  # so that a stale copy would show
    for _ in range(2):
        torch.manual_seed(0)
        step.gradients_of_fixed_size(windows, 128)
        gradients.append(torch.cat([weight.grad.flatten() for weight in start.model.parameters()]))
        step._rounded = None
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()


def test_a_step_of_akt_with_good_is_few_operations_whose_kernels_were_compiled_ahead(simulated_cuda):
    fitted("akt", plugin="good", precision="auto", sampling_steps=1)
    (graph,) = simulated_cuda.graphs
    assert len(graph) <= 850
    assert set(simulated_cuda.compiled) == set(simulated_cuda.launches)


def test_a_users_backbone_trains_eagerly_on_a_log_with_bundles(any_cuda, caplog):
    backbone, log = type("Mine", (Annealed,), {"cuda_graph": True}), LOG.assign(bundle_id=LOG.index // 2)
    with caplog.at_level(logging.INFO):
        KnowledgeTracer(backbone, **SMALL, device="cuda").fit(log)
    assert "each answer of a bundle" in caplog.text and "cannot be one CUDA graph" not in caplog.text


def test_after_a_failed_capture_training_goes_on_eagerly(any_cuda, monkeypatch, caplog):
    want, of_fixed_size = eager_predictions(monkeypatch), Step.of_fixed_size
    monkeypatch.setattr(Step, "of_fixed_size", lambda self, *a: (of_fixed_size(self, *a), self.loss.item()))
    with caplog.at_level(logging.WARNING):
        np.testing.assert_allclose(fitted().predict_proba(LOG), want, atol=any_cuda.tolerance)
    assert caplog.text.count("cannot be one CUDA graph") == 1 and not any_cuda.graphs
    assert not any_cuda.left_capturing


@pytest.mark.parametrize("opts_in", [False, True])
def test_a_users_backbone_is_captured_only_if_it_opts_in(any_cuda, opts_in):
    backbone = type("Mine", (Annealed,), {"cuda_graph": True} if opts_in else {})
    fitted(backbone, epochs=3)
    assert len(any_cuda.graphs) == opts_in
    assert (backbone.steps >= 9) != opts_in


def test_a_student_predicts_in_another_thread_at_every_step_of_a_fit(any_cuda, monkeypatch):
    student, question = fitted().student(), LOG.question_id[0]
    want, got, of_fixed_size = student.predict(question), [], Step.of_fixed_size

    def step_and_predict(*arguments):
        of_fixed_size(*arguments)
        with ThreadPoolExecutor(1) as thread:
            got.append(thread.submit(student.predict, question).result())

    monkeypatch.setattr(Step, "of_fixed_size", step_and_predict)
    fitted()
    assert len(any_cuda.graphs) == 2 and len(got) == 3
    np.testing.assert_allclose(got, [want] * 3, atol=1e-6)


def test_a_numpy_learning_rate_reaches_the_fused_optimiser_as_float32(simulated_cuda):
    fitted(learning_rate=np.float64(0.01), window=np.int64(8))
    assert len(simulated_cuda.graphs) == 1
    weight = torch.zeros(1, device="cuda", requires_grad=True)
    weight.sum().backward()
    with pytest.raises(RuntimeError, match="Double"):  # so the fit above could have failed
        AdamW([weight], torch.tensor(np.float64(0.01), device="cuda"), Recipe()).step()
