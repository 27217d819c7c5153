"""Replays the whole training step as one CUDA graph."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from goodfast.good.capture import failure_reason, recording
from goodfast.models import registry
from goodfast.models.base import Backbone
from goodfast.training import distributed
from goodfast.training.step import Step

logger = logging.getLogger("goodfast")
CAPACITY_MULTIPLE = 256  # in tokens
# The first eager step compiles and checks the kernels. If that rules one out, the second warms up the
# path that replaces it.
WARM_UP_STEPS = 2


def why_not_graphed(device: torch.device, backbone: type[Backbone] | None = None) -> str | None:
    """The reason that training must run eagerly on `device`, or None. `backbone` defaults to a built-in."""
    if device.type != "cuda":
        return "the device is not a GPU"
    if distributed.processes() > 1:
        return "several processes share each step"
    if backbone is not None and not registry.is_ours(backbone):
        users_class = getattr(backbone, "module_type", backbone)
        if not getattr(users_class, "cuda_graph", False):
            return (
                f"a CUDA graph would run {backbone.__name__}'s Python code only once; "
                "if it does the same at every step, give the class `cuda_graph = True`"
            )
    return None


class GraphedSteps:
    """Runs training steps on tensors of one fixed size, so that they can be captured once and replayed.

    If an epoch needs more windows, or more tokens than `capacity`, the step is captured again with more room.
    If a capture fails, `reason` says why, and the remaining steps run eagerly.
    """

    def __init__(self, step: Step) -> None:
        self.step, self.capacity = step, 0
        self.reason: str | None = None
        self._windows = step.data.place(np.zeros(0, np.int64))
        # Recurrent layers and padded blocks take this many time steps, so it is no larger than it must be.
        self._depth = int(step.data.windows.length.max())
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0
        self._stream = torch.cuda.Stream(step.data.device)

    def __call__(self, steps: list[np.ndarray], rates: np.ndarray) -> None:
        """Run one epoch. Each step is given as the numbers of its windows, and has its own learning rate."""
        data = self.step.data
        if (most := max(map(len, steps))) > len(self._windows):
            self._windows, self._graph, self._eager_steps = data.place(np.zeros(most, np.int64)), None, 0
        padded = np.full((len(steps), len(self._windows)), data.empty_window)
        for row, windows in zip(padded, steps, strict=True):
            row[: len(windows)] = windows
        self._make_room(np.array([data.windows.length[windows].sum() for windows in steps]))
        with self._side_stream():
            for windows, on_device, rate in zip(steps, data.place(padded), rates.tolist(), strict=True):
                self.step.rate.fill_(rate)
                if self.reason is None:
                    self._run(on_device)
                else:
                    self.step(windows)

    def _make_room(self, tokens: np.ndarray) -> None:
        """Grow the capacity to hold steps of these sizes, with a margin for later epochs' shuffles."""
        if tokens.max() > self.capacity:
            with_margin = max(tokens.max(), tokens.mean() + 3 * tokens.std())
            needed = int(min(with_margin, len(self._windows) * self._depth))
            self.capacity = -(-needed // CAPACITY_MULTIPLE) * CAPACITY_MULTIPLE
            self._graph, self._eager_steps = None, 0

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """A capture cannot use the default stream, and its warm-up must run on the stream that it uses."""
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)

    def _run(self, windows: Tensor) -> None:
        self._windows.copy_(windows)
        if self._graph is not None:
            self._graph.replay()
            return
        run_step = partial(self.step.of_fixed_size, self._windows, self.capacity, self._depth)
        run_step()
        self._eager_steps += 1
        if self._eager_steps == WARM_UP_STEPS:
            graph = torch.cuda.CUDAGraph()
            try:
                with recording(graph, self._stream):
                    run_step()
                self._graph = graph
            except RuntimeError as error:
                self.reason = failure_reason(error)
                logger.warning("Training eagerly: the step cannot be one CUDA graph (%s).", self.reason)
