import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from goodfast import KnowledgeTracer, simulate
from goodfast.nn import cudnn_rnn
from tests.simulated_cuda import tensors


class WithGru(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.question, self.project = nn.Embedding(sizes.questions, 4), nn.Linear(4, 4)
        self.gru = nn.GRU(4, 4, batch_first=True)

    def forward(self, batch):
        return self.gru(self.project(self.question(batch.question)))[0]


def test_a_users_gru_trains_in_float32_and_predicts_in_float64(any_cuda, monkeypatch):
    seen, forward, before = set(), nn.GRU.forward, torch.backends.cudnn.rnn.fp32_precision

    def observed(layer, x):
        assert torch.backends.cudnn.rnn.fp32_precision == before  # other threads depend on it
        if x.is_cuda:
            seen.add((torch.is_grad_enabled(), x.dtype, torch.is_autocast_enabled("cuda")))
        return forward(layer, x)

    monkeypatch.setattr(nn.GRU, "forward", observed)
    log = simulate(8, 6)
    tracer = KnowledgeTracer(WithGru, epochs=1, device="cuda", precision="bfloat16", progress=False).fit(log)
    got = tracer.predict_proba(log)
    assert seen == {(True, torch.float32, False), (False, torch.float64, False)}
    np.testing.assert_allclose(got, tracer.set_params(device="cpu").predict_proba(log), atol=1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_prediction_keeps_float32s_precision_in_pieces_of_any_size(any_cuda, monkeypatch, kind):
    layer, x = kind(32, 32, 2, batch_first=True, bidirectional=True), torch.randn(7, 4, 32)
    want = layer(x, layer(x)[1])
    monkeypatch.setattr(tensors, "CUDNN_LARGEST_BATCH", 3)
    monkeypatch.setattr(cudnn_rnn, "MOST_SEQUENCES", 3)
    cudnn_rnn.keep_rnns_in_float32(layer.cuda())
    with torch.no_grad():
        torch.testing.assert_close(layer(x.cuda(), layer(x.cuda())[1]), want, check_device=False)


def test_a_layer_takes_more_sequences_than_cudnn_does(any_cuda):
    layer, x = nn.LSTM(1, 1, batch_first=True), torch.randn(cudnn_rnn.MOST_SEQUENCES + 2, 2, 1)
    want = layer(x)[0]
    cudnn_rnn.keep_rnns_in_float32(layer.cuda())
    torch.testing.assert_close(layer(x.cuda())[0].cpu(), want, atol=5e-3, rtol=0)  # training may use TF32


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_runs_on_its_own_weights(duplicate):
    layer, x = nn.GRU(2, 3), torch.randn(4, 1, 2)
    cudnn_rnn.keep_rnns_in_float32(layer)
    other, want = duplicate(layer), layer(x)[0]
    layer.weight_ih_l0.data.zero_()
    assert torch.equal(other(x)[0], want) and not torch.equal(layer(x)[0], want)
