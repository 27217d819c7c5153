"""Replays the whole training step as one CUDA graph."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from goodfast.training import distributed
from goodfast.training.step import Step

logger = logging.getLogger("goodfast")
GRAIN = 256  # capacities are multiples of this many tokens


def why_not_graphed(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "the device is not a GPU"
    if distributed.processes() > 1:
        return "several processes share each step"
    return None


class GraphedSteps:
    """Runs an epoch's steps at one token capacity, which grows if an epoch ever needs more.

    The first step at a capacity runs eagerly, which compiles and checks its kernels. The second does
    too, to prove that it never waits for the device. Then it is captured.
    """

    def __init__(self, step: Step, windows_a_step: int) -> None:
        self.step, self.capacity = step, 0
        self.reason: str | None = None
        self._windows = step.data.place(np.zeros(windows_a_step, np.int64))
        self._replay: Callable[[], None] | None = None
        self._warm = False
        self._stream = torch.cuda.Stream(step.data.device) if self._windows.is_cuda else None

    def __call__(self, steps: list[np.ndarray]) -> None:
        data = self.step.data
        plan = np.full((len(steps), len(self._windows)), data.empty_window)
        for row, windows in zip(plan, steps, strict=True):
            row[: len(windows)] = windows
        tokens = np.array([data.windows.length[windows].sum() for windows in steps])
        if tokens.max() > self.capacity:
            likely = min(
                max(tokens.max(), tokens.mean() + 3 * tokens.std()), len(self._windows) * data.window
            )
            self.capacity, self._replay, self._warm = -(-int(likely) // GRAIN) * GRAIN, None, False
        with self._side_stream():
            for windows, on_device in zip(steps, data.place(plan), strict=True):
                if self.reason is None:
                    self._run(windows, on_device)
                else:
                    self.step(windows)

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """A capture cannot use the default stream, and its warm-up must run where it does."""
        if self._stream is None:
            yield
            return
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)

    def _run(self, windows: np.ndarray, on_device: Tensor) -> None:
        self._windows.copy_(on_device)
        body = partial(self.step.of_fixed_size, self._windows, self.capacity)
        if self._replay is not None:
            self._replay()
        elif not self._warm:
            body()
            self._warm = True
        else:
            stepped = False
            try:
                with no_waiting():
                    body()
                stepped = True
                self._replay = capture(body, self._windows.device)
            except RuntimeError as error:
                self.reason = str(error).partition("\n")[0]
                logger.warning("Training eagerly: the step cannot be one CUDA graph (%s).", self.reason)
                if not stepped:
                    self.step(windows)


@contextmanager
def no_waiting() -> Iterator[None]:
    """Raise on a host sync, which is safer to meet here than inside a capture."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def capture(body: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record `body` without running it. Torch gives each replay fresh random numbers."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream(device), capture_error_mode="thread_local"):
        body()
    return graph.replay
