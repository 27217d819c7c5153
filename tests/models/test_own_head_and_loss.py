"""A user's module with its own logits, head or training loss, and its rows for unseen ids."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import goodfast
from goodfast.batching.batch import Batch
from goodfast.errors import ArgumentError

LOG = goodfast.simulate(24, 20, 20, 4)


class Headed(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.question, self.pair = nn.Embedding(sizes.questions, 6), nn.Embedding(2 * sizes.concept_sets, 6)
        self.easiness, self.answer = nn.Parameter(torch.randn(sizes.concept_sets)), nn.Embedding(2, 6)
        self.gru, self.head = nn.GRU(6, 6, batch_first=True), nn.Linear(12, 1)

    def embed(self, batch):
        return (self.pair(2 * batch.concept + batch.correct) + self.answer(batch.correct)) * batch.keep

    def forward(self, batch, embedded=None):
        history, _ = self.gru(self.embed(batch) if embedded is None else embedded)
        states = torch.cat([batch.previous(history), self.question(batch.question)], -1)
        return states, self.head(states)[..., 0] + self.easiness[batch.concept]


class LogitsOnly(Headed):
    def forward(self, batch):
        return super().forward(batch)[1]


class Adversarial(Headed):
    def training_loss(self, batch, prediction_loss):
        embedded = self.embed(batch)
        loss = prediction_loss(self(batch, embedded))
        (slope,) = torch.autograd.grad(loss, embedded, retain_graph=True)
        return loss + 0.2 * prediction_loss(self(batch, embedded + F.normalize(slope, dim=(1, 2))))


class ByHand(Headed):
    def training_loss(self, batch, prediction_loss):
        scored = batch.scored
        return F.binary_cross_entropy_with_logits(self(batch)[1][scored], batch.correct[scored].float())


def fitted(backbone, plugin=None, log=LOG):
    sizes = {"epochs": 1, "window": 8, "sampling_steps": 1, "precision": "float32", "progress": False}
    return goodfast.KnowledgeTracer(backbone, plugin, **sizes).fit(log)


def module_of(tracer):
    return tracer.fitted.module.members[0].backbone.module


def test_the_prediction_is_the_modules_own_logit():
    tracer, returned = fitted(Headed), []
    module_of(tracer).register_forward_hook(lambda module, batch, result: returned.append(result))
    rows = LOG[:6]
    np.testing.assert_allclose(tracer.predict_proba(rows), returned[0][1][0].sigmoid(), atol=1e-6)
    np.testing.assert_allclose(tracer.states(rows), returned[0][0][0], atol=1e-6)


@pytest.mark.parametrize("same", [LogitsOnly, ByHand])
def test_other_ways_to_write_one_model_train_alike(same):
    np.testing.assert_allclose(fitted(same).predict_proba(LOG), fitted(Headed).predict_proba(LOG), atol=1e-4)


def test_a_plug_in_that_replaces_the_head_needs_states():
    with pytest.raises(ArgumentError, match="needs states"):
        fitted(LogitsOnly, "good")


def test_an_adversarial_change_raises_the_loss():
    tracer, losses = fitted(Adversarial), []
    model = tracer.fitted.module.requires_grad_()
    data = model.dataset(tracer.fitted.encode(tracer.read(LOG)), np.ones(len(LOG), bool))
    history, rows, scored = data.assemble(torch.arange(4), 40, data.window)
    for kind in (Adversarial, Headed):
        module_of(tracer).__class__ = kind
        losses.append(model(Batch(data.columns[rows], history, None, scored / scored.sum())).item())
    assert losses[0] > 1.201 * losses[1]


@pytest.mark.parametrize("plugin", ["good", "hd"])
def test_an_own_loss_works_with_plug_ins_and_bundles(plugin):
    log = LOG.assign(bundle_id=LOG.index // 2)
    plain, adversarial = (fitted(each, plugin, log).predict_proba(log) for each in (Headed, Adversarial))
    assert 0 < abs(plain - adversarial).max() < 0.5


def test_rows_that_only_an_unseen_id_reads_are_zero():
    tracer = fitted(Headed)
    module = module_of(tracer)
    for weight, unseen in ((module.question.weight, 1), (module.pair.weight, 2), (module.easiness, 1)):
        assert not weight[:unseen].any() and weight[unseen:].all()
    assert module.answer.weight.all()
