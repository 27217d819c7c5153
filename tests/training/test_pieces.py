"""A step's pieces side by side."""

import threading
from itertools import permutations

import pytest
import torch
from torch import nn

from goodfast import KnowledgeTracer, cores, read_log, simulate
from goodfast.models import registry
from goodfast.training import step
from goodfast.training.fit import make_loop, prepare
from goodfast.training.pieces import OrderedSum

LOG = read_log(simulate(12, 10))
NETWORKS = [name for name in registry.backbone_names() if registry.backbone_type(name).neural]


def after_an_epoch(monkeypatch, core_count, *model, **options):
    monkeypatch.setattr(cores, "available_cores", lambda: core_count)
    monkeypatch.setattr(step, "CPU_TOKENS", 32)
    tracer = KnowledgeTracer(*model, window=16, batch_size=64, device="cpu", precision="float32", **options)
    start, data, _ = prepare(LOG, tracer.settings, with_mastery=False)
    make_loop(start.model, data, None, tracer.settings).train_epoch(1, 1)
    return start.model


@pytest.mark.parametrize(
    "model", [*((name,) for name in NETWORKS), ("qdkt", "good"), ("qdkt", "hd")], ids=str
)
def test_the_weights_do_not_depend_on_the_number_of_cores(model, monkeypatch):
    one, three = (after_an_epoch(monkeypatch, count, *model, d_model=8, dropout=0.3) for count in (1, 3))
    torch.testing.assert_close(one.state_dict(), three.state_dict(), atol=0, rtol=0)


def test_a_users_module_runs_in_the_callers_thread_only(monkeypatch):
    threads = set()

    class Mine(nn.Module):
        def __init__(self, sizes):
            super().__init__()
            self.question = nn.Embedding(sizes.questions, 4)

        def forward(self, batch):
            threads.add(threading.get_ident())
            return self.question(batch.question)

    after_an_epoch(monkeypatch, 3, Mine)
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_sum_is_rounded_alike_in_whichever_order_its_terms_come(order):
    terms, summed = torch.tensor([[1e8], [-1e8], [1.0]]), OrderedSum(3)
    for number in order:
        summed.add(number, [terms[number], None, terms[number] if number else None])
    assert summed.totals == [1, None, -1e8] and terms[0] == 1e8
