"""The simulated device shows the faults that a card would show."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch


@pytest.fixture
def x(simulated_cuda):
    return torch.arange(4.0, device="cuda")


def test_results_stay_on_the_device_until_they_are_copied(x):
    layer = copy.deepcopy(torch.nn.Linear(4, 2).cuda())
    layer(x).sum().backward()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: x.new_ones(2).is_cuda).result()
    assert layer.weight.grad.device == (x[1:] * torch.tensor(2.0)).device == torch.device("cuda:0")
    assert x.cpu().numpy().tolist() == [0, 1, 2, 3]
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()


@pytest.mark.parametrize(
    "mix",
    [lambda x: x + torch.ones(4), lambda x: torch.cat([x, torch.ones(1)]), lambda x: torch.ones(4)[x.long()]],
)
def test_mixed_devices_are_refused(x, mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(x)


WAITS = {
    "item": lambda x: x.sum().item(),
    "bool": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 1],
    "host index": lambda x: x[torch.tensor([0, 1])],
    "upload": lambda x: torch.tensor([1], device=x.device),
    "copy_": lambda x: x.copy_(torch.ones(4)),
}


@pytest.mark.parametrize("name", WAITS)
def test_each_wait_is_counted_once_and_breaks_a_capture(x, name, simulated_cuda):
    WAITS[name](x)
    assert len(simulated_cuda.waits) == 1
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        WAITS[name](x)


def test_a_graph_computes_only_when_replayed_and_freezes_python_values(x):
    graph, step = torch.cuda.CUDAGraph(), 1
    with torch.cuda.graph(graph):
        doubled = 2 * x.add_(step)
    assert x.tolist() == [0, 1, 2, 3]
    for step in (10, 20):  # noqa: B007
        graph.replay()
    assert doubled.tolist() == [4, 6, 8, 10]
