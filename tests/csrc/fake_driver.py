"""Builds fake_driver.cpp, and offers it as a fixture."""

import ctypes
import gc
import os
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from goodfast.good import capture, graph
from goodfast.good.graph import runner_status

HERE = Path(__file__).parent
STEP = ctypes.CFUNCTYPE(None)


def compile_library(source, library):
    finder = [sys.executable, HERE.parents[1] / "csrc" / "cuda_header.py"]
    headers = subprocess.run(finder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    subprocess.run(
        [*compiler, "-std=c++17", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True
    )
    return str(library)


class FakeDriver:
    def __init__(self, folder):
        self.path = compile_library(HERE / "fake_driver.cpp", folder / "libfakecuda.so")
        self.library = ctypes.CDLL(self.path)
        self.library.fake_capture.restype = ctypes.c_void_p
        self.library.fake_free_capture.argtypes = [ctypes.c_void_p]
        self.library.fake_calls.restype = ctypes.c_char_p

    def capture(self, step):
        return FakeCapture(self.library, step)

    def fail(self, name, nth=1):
        """Make the nth call of this name from now run out of memory."""
        self.library.fake_fail(name.encode(), nth)

    def reset(self):
        self.library.fake_reset()

    def calls(self, prefix=""):
        """The calls since `reset`, each followed by its stream or device, if it has one."""
        return [call for call in self.library.fake_calls().decode().splitlines() if call.startswith(prefix)]

    def held(self):
        """Graphs, events, shares in a context, and contexts still current on this thread."""
        return self.library.fake_held()


class FakeCapture:
    """A graph of one node, which calls `step`."""

    def __init__(self, library, step):
        self._library, self._step = library, STEP(step)
        self.handle = library.fake_capture(self._step)

    def close(self):
        self._library.fake_free_capture(self.handle)


_built = cache(FakeDriver)


@pytest.fixture(name="driver")
def driver_fixture(tmp_path_factory):
    """The fake driver. A test that leaves anything held in it fails."""
    if sys.platform != "linux":
        pytest.skip("the graph runner is built on Linux only")
    assert runner_status() is None
    driver = _built(tmp_path_factory.getbasetemp())
    driver.reset()
    yield driver
    if driver.held():
        gc.collect()  # a caught exception's traceback may still hold a runner
    assert driver.held() == 0


@pytest.fixture(name="fake")
def fake_fixture(driver, monkeypatch):
    """Stands in for torch.cuda. A captured step is the Python step, called back by the fake driver."""
    monkeypatch.setattr(capture, "DRIVER", driver.path)
    monkeypatch.setattr(capture, "Capture", lambda step, device: driver.capture(step))
    monkeypatch.setattr(capture, "current_stream", lambda device: 7)
    monkeypatch.setattr(capture, "why_not", lambda device: None)
    graph.clear()
    yield driver
    graph.clear()
