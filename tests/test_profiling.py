"""The NVTX ranges and the steady-state run, with a recorder in the place of nsys."""

from contextlib import contextmanager

import pytest
import torch

import goodfast
from bench import hardware, steady_state
from goodfast import profiling

STAGES = ["backbone", "conditioning", "sampling", "head"]


def ranges(names):
    """These ranges, one after another and none inside another."""
    return [event for name in names for event in (f"goodfast.{name}", "pop")]


@pytest.fixture
def events(monkeypatch):
    recorded = []
    monkeypatch.setattr(torch.cuda.nvtx, "range_push", recorded.append)
    monkeypatch.setattr(torch.cuda.nvtx, "range_pop", lambda: recorded.append("pop"))
    return recorded


@pytest.fixture
def nvtx(events, monkeypatch):
    monkeypatch.setattr(profiling, "_has_nvtx", lambda device: True)
    return events


def test_only_a_gpu_gets_ranges(events):
    for device in ("cpu", "cuda:1"):
        with profiling.nvtx_range(device, torch.device(device)):
            pass
    assert events == ranges(["cuda:1"])


def test_an_error_still_closes_its_range(nvtx):
    with pytest.raises(KeyError), profiling.nvtx_range("head", torch.device("cpu")):
        raise KeyError
    assert nvtx == ranges(["head"])


def test_each_range_holds_its_own_work(nvtx):
    good = goodfast.GOOD(8, blocks=1, sampling_steps=2).eval()
    good.head.register_forward_hook(lambda *_: nvtx.append("the head ran"))
    good(torch.randn(2, 3, 8))
    assert nvtx == [*ranges(["conditioning", "sampling"]), "goodfast.head", "the head ran", "pop"]


def test_ranges_do_not_break_a_compiled_graph(nvtx):
    @torch.compile(backend="eager", fullgraph=True)
    def double(x):
        with profiling.nvtx_range("head", x.device):
            return 2 * x

    assert double(torch.ones(())) == 2
    assert nvtx == []


def test_the_steady_state_command_marks_every_stage_of_a_prediction(nvtx, monkeypatch, capsys):
    profiled = steady_state.profiled
    monkeypatch.setattr(steady_state, "profiled", lambda *arguments: nvtx.clear() or profiled(*arguments))
    steady_state.main(["--students=20", "--repeats=1", "--steps=2"])
    assert nvtx == ranges(STAGES) * (steady_state.WARM_UPS + 1)
    assert f"{len(goodfast.simulate(students=20)):,} answers" in capsys.readouterr().out


def test_the_profiler_sees_only_warm_and_finished_work(monkeypatch):
    seen = []

    @contextmanager
    def profile():
        seen.append("start")
        yield
        seen.append("stop")

    monkeypatch.setattr(torch.cuda.profiler, "profile", profile)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: seen.append("wait"))
    monkeypatch.setattr(hardware, "ON_GPU", True)
    steady_state.profiled(lambda: seen.append("run"), repeats=3)
    assert seen == ["run", "run", "wait", "start", "run", "run", "run", "wait", "stop"]
