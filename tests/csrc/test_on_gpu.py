"""What only a real driver can show of the graph sampler."""

import pytest
import torch

from goodfast import GOOD
from goodfast.good import graph, sampler
from tests.good.test_graph import (
    STEPS,
    assert_close,
    assert_matches_loop,
    needs_gpu,
    problem,
    small_micro_batches,  # noqa: F401
)

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def no_graphs_left():
    yield
    graph.clear()


def test_streams_share_a_graph():
    problems = [problem([100] * 20, device="cuda") for _ in range(4)]
    graph.sample_with_graph(*problems[0])
    torch.cuda.synchronize()
    results = []
    for arguments in problems:
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(graph.sample_with_graph(*arguments))
    torch.cuda.synchronize()
    for result, arguments in zip(results, problems, strict=True):
        assert_close(result, sampler.loop(*arguments))


def test_a_warm_call_waits_for_the_device_only_to_look_for_overflow():
    arguments = problem([100] * 7, queries=50, device="cuda")
    first = graph.sample_with_graph(*arguments)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            second = graph.sample_with_graph(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing CUDA" in str(warning.message) for warning in caught) == 1
    assert torch.equal(first, second)


def test_a_graph_survives_the_eviction_of_others(monkeypatch):
    monkeypatch.setattr(graph, "MOST_GRAPHS", 2)
    for steps in (1, 2, 1, 3, 1, 4, 1):
        assert_matches_loop(*problem([100, 50], device="cuda", steps=steps))
        torch.cuda.empty_cache()


def test_a_warm_call_can_be_captured_by_the_caller():
    good = GOOD(256, heads=8, sampling_steps=STEPS, backend="fused", sampler="graph").cuda().eval()
    state, outer = torch.randn(2, 30, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        warm = good.sample(state)
        with torch.cuda.graph(outer):
            replayed = good.sample(state)
    outer.replay()
    torch.testing.assert_close(replayed, warm, atol=3e-2, rtol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_serves_a_device_that_is_not_current():
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        assert_matches_loop(*problem([100] * 4, device=device))
    assert torch.cuda.current_device() == 0
