import copy
import pickle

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


def test_a_users_gru_trains_outside_autocast_and_predicts_without_tf32(simulated_cuda, monkeypatch):
    seen, forward, before = set(), nn.GRU.forward, torch.backends.cudnn.rnn.fp32_precision

    def observed(layer, x):
        seen.add((x.dtype, torch.is_autocast_enabled("cuda"), torch.backends.cudnn.rnn.fp32_precision))
        return forward(layer, x)

    log = simulate(8, 6)
    tracer = KnowledgeTracer(WithGru, epochs=1, device="cuda", precision="bfloat16", progress=False).fit(log)
    monkeypatch.setattr(nn.GRU, "forward", observed)
    tracer.predict_proba(log)
    assert seen == {(torch.float32, False, "ieee")}
    assert torch.backends.cudnn.rnn.fp32_precision == before != "ieee"


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_more_sequences_than_cudnn_takes_run_in_pieces(simulated_cuda, monkeypatch, kind):
    layer, x = kind(2, 3, 2, batch_first=True, bidirectional=True).cuda(), torch.randn(7, 4, 2, device="cuda")
    start = layer(x)[1]
    want = layer(x, start)
    monkeypatch.setattr(tensors, "CUDNN_LARGEST_BATCH", 3)
    with pytest.raises(RuntimeError, match="NOT_SUPPORTED"):
        layer(x)
    monkeypatch.setattr(cudnn_rnn, "MOST_SEQUENCES", 3)
    cudnn_rnn.keep_rnns_in_float32(layer)
    torch.testing.assert_close(layer(x, start), want)
    torch.testing.assert_close(layer(x)[1], start)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_runs_on_its_own_weights(duplicate):
    layer, x = nn.GRU(2, 3), torch.randn(4, 1, 2)
    cudnn_rnn.keep_rnns_in_float32(layer)
    other, want = duplicate(layer), layer(x)[0]
    layer.weight_ih_l0.data.zero_()
    assert torch.equal(other(x)[0], want) and not torch.equal(layer(x)[0], want)
