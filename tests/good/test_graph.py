"""The graph sampler through the real C++ runner: on the fake driver, and on a GPU if there is one."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from goodfast import GOOD
from goodfast.batching.history import History
from goodfast.errors import BackendError
from goodfast.good import capture, denoiser, graph, micro_batches, sampler
from goodfast.good.denoiser import Denoiser
from goodfast.good.schedule import ddim_table
from goodfast.ops.attention import cross_attention
from tests.csrc.fake_driver import FakeCapture, driver_fixture, fake_fixture  # noqa: F401

WIDTH, STEPS = 24, 3
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def small_micro_batches(monkeypatch):
    monkeypatch.setattr(micro_batches, "MOST_ENTRIES", 256 * WIDTH)


@pytest.fixture(params=["fake", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    if request.param == "fake":
        request.getfixturevalue("fake")
    yield torch.device("cpu" if request.param == "fake" else "cuda:0")
    graph.clear()


def problem(lengths, padding=0, queries=0, device="cpu", steps=STEPS):
    """The arguments of `graph.sample_with_graph`, for windows of these lengths."""
    history = History.of_windows(torch.tensor(lengths, device=device), sum(lengths) + padding, max(lengths))
    if queries:
        window = torch.randint(len(lengths), (queries,)).sort().values
        seen = (torch.rand(queries) * (torch.tensor(lengths)[window] + 1)).long()
        history = history.with_queries(window.to(device), seen.to(device))
    model = Denoiser(WIDTH, WIDTH, heads=2, blocks=2, convolve=True).requires_grad_(False).to(device)
    state, x = torch.randn(2, history.tokens, WIDTH, device=device)
    given = model.condition(3 * state, history, "reference")
    return model.weights, given, x, ddim_table(steps, WIDTH, x.device), "auto"


def assert_close(got, expected):
    """Each query is judged by itself, so that one wrong row cannot hide among many."""
    assert got.shape == expected.shape
    scale = expected.square().sum(-1).mean().sqrt()
    assert (got - expected).norm(dim=-1).max() < 3e-3 * scale
    assert (got - expected).norm() < 2e-3 * expected.norm()


def assert_matches_loop(w, given, x, table, backend):
    before = x.clone()
    assert_close(
        graph.sample_with_graph(w, given, x, table, backend), sampler.loop(w, given, x, table, "reference")
    )
    assert graph.why_not(w, given) is None  # so the graph gave that result, and no fallback
    assert torch.equal(x, before)


def assert_matches_float64(good, state, **options):
    exact = copy.deepcopy(good).double()
    exact.backend = "reference"
    assert_close(good.sample(state, **options), exact.sample(state.double(), **options))


def small_good(device):
    return GOOD(WIDTH, heads=2, blocks=2, sampling_steps=STEPS, sampler="graph").to(device).eval()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape",
    [
        {"lengths": [1]},
        {"lengths": [100, 28]},
        {"lengths": [128, 127, 128, 1, 90, 60], "padding": 9},  # students straddle micro-batches
        {"lengths": [300, 40]},  # a student is longer than a micro-batch
        {"lengths": [5, 0, 3], "padding": 600},  # whole micro-batches of padding
        {"lengths": [90, 0, 130, 70], "padding": 5, "queries": 250},  # own keys, and far-off history
    ],
)
def test_matches_the_loop(device, shape):
    assert_matches_loop(*problem(**shape, device=device))


def test_serves_selected_and_silenced_queries(device):
    w, given, x, *rest = problem([100, 90, 100, 80], device=device)
    some = torch.arange(len(x), device=device) % 5 > 0
    assert_matches_loop(w, given.select(some.nonzero()[:, 0]), x[some], *rest)
    assert_matches_loop(
        w,
        given._replace(spans=replace(given.spans, stop=given.spans.stop.where(some, given.spans.start))),
        x,
        *rest,
    )


def test_width_256_stays_near_float64(device):
    good = GOOD(256, heads=8, sampler="graph").to(device).eval()
    assert_matches_float64(
        good, torch.randn(2, 20, 256, device=device), steps=5 if device.type == "cpu" else 50
    )


@pytest.mark.parametrize("queries", [0, 20])
@pytest.mark.usefixtures("quick_interpreter")
def test_the_step_on_the_kernels_plans_nothing_on_the_host(device, monkeypatch, queries):
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off when there is a GPU")
    monkeypatch.setattr(micro_batches, "MOST_ENTRIES", 1)
    monkeypatch.setattr(graph, "eager_cpu", lambda x: False)
    *arguments, _ = problem([70, 65], queries=queries, device=device, steps=1)
    assert_matches_loop(*arguments, "fused")


def test_a_reused_graph_sees_new_spans_conditioning_weights_and_table(device):
    assert_matches_loop(*problem([100, 100, 100], device=device))
    w, given, x, table, backend = problem([20, 110, 7, 120, 60], device=device)
    assert_matches_loop(w, given, x, table.flip(0), backend)
    assert len(graph._graphs) == 1


def test_follows_every_change_of_weights(device):
    good, state = small_good(device), torch.randn(2, 9, WIDTH, device=device)

    def optimise():
        sum(p.sum() for p in good.parameters()).backward()
        torch.optim.SGD(good.parameters(), lr=0.01).step()

    for change in (
        optimise,
        lambda: good.load_state_dict(small_good(device).state_dict()),
        lambda: good.denoiser.up_weight.data.mul_(-2),
        lambda: good.to(torch.bfloat16).to(torch.float32).denoiser.out_bias.data.add_(1),
    ):
        before = good.sample(state)
        change()
        assert_matches_float64(good, state)
        assert not torch.allclose(good.sample(state), before, atol=1e-2)
    assert len(graph._graphs) == 1


def test_a_graph_built_in_inference_mode_under_autocast_serves_plain_calls(device):
    good, state = small_good(device), torch.randn(2, 9, WIDTH, device=device)
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16):
        coarse = good.sample(state)
    assert_matches_float64(good, state)
    torch.testing.assert_close(coarse, good.sample(state), atol=2e-2, rtol=0)
    assert len(graph._graphs) == 1


def test_a_call_warms_up_the_plain_loop_that_an_outer_capture_would_record(device, monkeypatch):
    seen = set()

    def attention(q, k, *rest, **options):
        if torch.is_autocast_enabled(device.type):  # the graph's own step turns it off
            seen.add((q.dtype, k.dtype))
        return cross_attention(q, k, *rest, **options)

    monkeypatch.setattr(denoiser, "cross_attention", attention)
    good, state = small_good(device), torch.randn(2, 9, WIDTH, device=device)
    good.sample(state)
    seen.clear()
    with torch.autocast(device.type, torch.bfloat16):
        good.sample(state)
        assert seen == {(torch.bfloat16, torch.bfloat16)}
        seen.clear()
        good.sample(state)
    assert not seen


def test_a_query_that_overflows_float16_is_redone(device):
    w, given, x, *rest = problem([100, 90, 100], device=device)
    assert_matches_loop(w, given, x, *rest)
    x[[3, 280]] = x[[3, 280]].abs() * 1e6
    got, expected = (
        graph.sample_with_graph(w, given, x, *rest),
        sampler.loop(w, given, x, rest[0], "reference"),
    )
    assert ((got - expected).norm(dim=1) < 3e-3 * expected.norm(dim=1)).all()
    assert graph.why_not(w, given) is None


def test_threads_get_their_own_results(device):
    problems = [problem([60 + n, 100, 100], device=device) for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda arguments: assert_matches_loop(*arguments), problems))
    assert len(graph._graphs) == 1


def test_micro_batches_replay_one_graph_on_the_current_stream(fake):
    graph.sample_with_graph(*problem([100] * 7))
    assert fake.calls("cuGraphLaunch") == ["cuGraphLaunch 7"] * 3
    assert len(fake.calls("cuGraphAddChildGraphNode")) == STEPS


def test_sizes_fall_in_few_buckets_and_waste_little(monkeypatch):
    monkeypatch.undo()
    sizes = {queries: micro_batches.batch_size(queries, 256) for queries in range(1, 200_000, 37)}
    assert len(set(sizes.values())) <= 40
    assert max(sizes.values()) * 256 <= micro_batches.MOST_ENTRIES
    assert all(-queries % size <= max(queries / 8, 127) for queries, size in sizes.items())


def test_the_least_recently_used_graph_is_evicted_and_freed(fake, monkeypatch):
    monkeypatch.setattr(graph, "MOST_GRAPHS", 2)
    built = []
    for steps in (1, 2, 1, 3, 1, 2):
        fake.reset()
        assert_matches_loop(*problem([4], steps=steps))
        built.append((len(fake.calls("cuGraphInstantiate")), len(fake.calls("cuGraphExecDestroy"))))
    assert built == [(1, 0), (1, 0), (0, 0), (1, 1), (0, 0), (1, 1)]


def test_the_newest_graph_stays_even_over_the_memory_budget(fake, monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES", 1)
    for steps in (1, 2, 2):
        graph.sample_with_graph(*problem([4], steps=steps))
    assert [len(fake.calls(name)) for name in ("cuGraphInstantiate", "cuGraphExecDestroy")] == [2, 1]


def test_the_captured_step_is_freed_only_after_the_device_has_finished(fake, monkeypatch):
    waited = []
    monkeypatch.setattr(FakeCapture, "close", lambda self: waited.append(fake.calls("cuEventSynchronize")))
    graph.sample_with_graph(*problem([4]))
    graph.clear()
    assert waited == [["cuEventSynchronize"]]


def wrong_graph(fake, monkeypatch):
    monkeypatch.setattr(capture, "Capture", lambda step, device: fake.capture(lambda: None))


def refused_graph(fake, monkeypatch):
    fake.fail("cuGraphAddChildGraphNode")


def step_that_reads_the_host(fake, monkeypatch):
    monkeypatch.setattr(graph, "eager_cpu", lambda x: False)


FAULTS = [
    (wrong_graph, "differs from the eager loop"),
    (refused_graph, "cuGraphAddChildGraphNode failed"),
    (step_that_reads_the_host, "on the host"),
]


@pytest.mark.parametrize(("spoil", "reason"), FAULTS)
def test_a_fault_gives_the_loops_result_and_is_remembered(fake, monkeypatch, spoil, reason):
    spoil(fake, monkeypatch)
    arguments = problem([30, 20])
    with pytest.warns(RuntimeWarning, match=reason):
        assert torch.equal(graph.sample_with_graph(*arguments), sampler.loop(*arguments))
    assert not graph._graphs
    assert reason in graph.why_not(*arguments[:2])
    with pytest.raises(BackendError, match=reason):
        small_good("cpu").sample(torch.randn(1, 5, WIDTH))


def test_a_fault_is_an_error_on_the_fused_backend(fake):
    fake.fail("cuGraphInstantiateWithFlags")
    *arguments, _ = problem([3], steps=1)
    with pytest.raises(BackendError, match="cuGraphInstantiateWithFlags failed"):
        graph.sample_with_graph(*arguments, "fused")


def test_a_graph_is_checked_on_its_first_finite_input(fake, monkeypatch):
    wrong_graph(fake, monkeypatch)
    w, given, x, *rest = problem([5])
    graph.sample_with_graph(w, given, x * torch.nan, *rest)
    assert graph.why_not(w, given) is None
    with pytest.warns(RuntimeWarning, match="differs"):
        graph.sample_with_graph(w, given, x, *rest)


def test_a_failed_launch_is_named_and_the_next_call_works(fake):
    fake.fail("cuGraphLaunch")
    with pytest.raises(BackendError, match="cuGraphLaunch failed with CUDA_ERROR_OUT_OF_MEMORY"):
        graph.sample_with_graph(*problem([5]))
    assert_matches_loop(*problem([5]))


def test_declines_a_cpu_and_float64():
    w, given, *_ = problem([5])
    assert "on cpu" in graph.why_not(w, given)
    assert "float64" in graph.why_not(w, given._replace(keys=given.keys.double()))


@pytest.mark.parametrize(
    ("error", "reason"), [(ModuleNotFoundError(), "not built"), (ImportError("no GLIBCXX"), "no GLIBCXX")]
)
def test_declines_without_the_extension(fake, monkeypatch, error, reason):
    def broken():
        raise error

    monkeypatch.setattr(capture, "extension", broken)
    monkeypatch.setattr(graph, "runner_status", capture.runner_status.__wrapped__)
    assert reason in graph.why_not(*problem([5])[:2])


def test_a_warm_call_waits_for_the_device_only_to_look_for_overflow(fake, simulated_cuda):
    arguments = problem([100] * 7, queries=50, device="cuda")
    graph.sample_with_graph(*arguments)
    simulated_cuda.waits.clear()
    graph.sample_with_graph(*arguments)
    assert [wait.partition(",")[0] for wait in simulated_cuda.waits] == ["aten.nonzero"]
