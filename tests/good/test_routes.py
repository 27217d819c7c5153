"""Which route a sampler call takes on a GPU."""

import pytest
import torch
from torch._inductor.utils import is_cudagraph_unsafe_fx_node

from goodfast import GOOD, KnowledgeTracer, simulate
from goodfast.good import graph, one_launch, routes
from goodfast.ops import selfcheck
from tests.csrc.fake_driver import driver_fixture, fake_fixture  # noqa: F401


class Samplers:
    """Stands in for both samplers, with a clock that each of them advances by its `cost`."""

    def __init__(self, monkeypatch):
        self.calls, self.clock, self.cost = [], 0, {"kernel": 1, "graph": 2}
        monkeypatch.setattr(routes, "_faster_routes", {})
        monkeypatch.setattr(routes, "perf_counter", lambda: self.clock)
        monkeypatch.setattr(
            one_launch, "sample_in_one_launch", lambda w, given, x, *rest: self.run("kernel", x)
        )
        monkeypatch.setattr(graph, "sample_with_graph", lambda w, given, x, *rest: self.run("graph", x))

    def run(self, route, x):
        self.calls.append(route)
        self.clock += self.cost[route]
        return torch.zeros_like(x)

    def used_for(self, width, tokens=3):
        self.calls.clear()
        GOOD(width, 4, blocks=1, sampling_steps=2).cuda().sample(torch.zeros(1, tokens, 4, device="cuda"))
        return self.calls


@pytest.fixture
def samplers(simulated_cuda, monkeypatch):
    return Samplers(monkeypatch)


def test_a_narrow_model_takes_the_kernel_untimed_and_a_very_wide_one_the_graph(samplers):
    assert samplers.used_for(128) == ["kernel"]
    assert samplers.used_for(260) == ["graph"]


def test_the_graph_serves_a_narrow_model_whose_kernel_declines(samplers, monkeypatch):
    monkeypatch.setattr(one_launch, "why_not", lambda *arguments: "it failed")
    assert samplers.used_for(64) == ["graph"]


@pytest.mark.parametrize(("faster", "slower"), [("kernel", "graph"), ("graph", "kernel")])
def test_between_them_the_faster_route_is_found_once_and_kept(samplers, faster, slower):
    samplers.cost = {faster: 1, slower: 2}
    assert slower in samplers.used_for(160) and samplers.calls[-1] == faster
    samplers.cost = {faster: 2, slower: 1}
    routes._faster_routes.clear()  # as in a new process
    assert samplers.used_for(160) == [faster]
    assert samplers.used_for(160, tokens=100)[-1] == slower  # a call of another size is timed for itself


def test_a_remembered_kernel_is_not_used_once_it_fails_its_check(samplers, monkeypatch):
    assert samplers.used_for(160)[-1] == "kernel"
    monkeypatch.setattr(one_launch, "why_not", lambda *arguments: "it failed")
    assert samplers.used_for(160) == ["graph"]


@pytest.mark.parametrize("settings", [{"sampler": "graph", "d_model": 16}, {"d_model": 160}])
def test_training_keeps_its_graph_whichever_sampler_predicts(fake, simulated_cuda, settings, monkeypatch):
    checked = set()

    def fault(configuration):
        assert configuration in checked or not torch.cuda.is_current_stream_capturing()
        return checked.add(configuration) or ""

    monkeypatch.setattr(selfcheck, "fault", fault)
    small = {"window": 8, "batch_size": 4, "epochs": 1, "sampling_steps": 1, "plugin_options": {"blocks": 1}}
    KnowledgeTracer("qdkt", "good", progress=False, **small | settings).fit(simulate(14, 6))
    assert len(simulated_cuda.graphs) == 1
    assert fake.calls("cuGraphLaunch") and ("sample_kernel" in simulated_cuda.launches) != (
        "sampler" in settings
    )


def test_the_compiler_keeps_the_sampler_out_of_its_own_cuda_graphs():
    node = torch.fx.Graph().call_function(torch.ops.goodfast.sample.default)
    assert is_cudagraph_unsafe_fx_node(node)
