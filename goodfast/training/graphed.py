"""Replays the whole training step as one CUDA graph."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from goodfast.good.capture import failure_reason, recording
from goodfast.models import registry
from goodfast.models.base import Backbone
from goodfast.ops.compile_ahead import compile_ahead
from goodfast.training import distributed
from goodfast.training.step import Step

logger = logging.getLogger("goodfast")
CAPACITY_MULTIPLE = 256  # in tokens
LEAST_DEPTH = 8
WINDOW_GRAINS = 8  # a graph's number of windows is a multiple of the next power of two over this
# The first eager step compiles and checks the kernels. If that rules one out, the second warms up the
# path that replaces it.
WARM_UP_STEPS = 2


def why_not_graphed(
    device: torch.device, backbone: type[Backbone] | None = None, has_bundles: bool = False
) -> str | None:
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
        if has_bundles and users_class is not backbone:
            return (
                f"{backbone.__name__} is given a sequence for each answer of a bundle, "
                "and their number changes from step to step"
            )
    return None


class GraphedSteps:
    """Runs training steps on tensors of a few fixed sizes, so that each can be captured once and replayed.

    A recurrent layer runs every window for as many time steps as the longest. So steps are sorted by the
    length of their longest window, and each doubling of that has a graph of its own.

    If a capture fails, `reason` says why, and the remaining steps run eagerly.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.reason: str | None = None
        self._graphs: dict[int, StepGraph] = {}  # by depth

    def __call__(self, steps: list[np.ndarray], rates: np.ndarray) -> None:
        """Run one epoch. Each step is given as the numbers of its windows, and has its own learning rate."""
        lengths = self.step.data.windows.length
        longest = int(lengths.max())
        depths = [min(max(_power_of_two(lengths[windows].max()), LEAST_DEPTH), longest) for windows in steps]
        uploaded = {}
        for depth in dict.fromkeys(depths):
            if depth not in self._graphs:
                self._graphs[depth] = StepGraph(self.step, depth)
            its_steps = [windows for windows, own in zip(steps, depths, strict=True) if own == depth]
            uploaded[depth] = iter(self._graphs[depth].prepare(its_steps))
        for windows, depth, rate in zip(steps, depths, rates.tolist(), strict=True):
            self.step.rate.fill_(rate)
            if self.reason is None:
                self.reason = self._graphs[depth].run(next(uploaded[depth]))
            else:
                self.step(windows)


class StepGraph:
    """The step for windows of up to `depth` answers. It is captured again whenever it needs more room.

    Attributes:
        capacity: how many tokens a step has, with padding.
    """

    def __init__(self, step: Step, depth: int) -> None:
        self._step, self._depth, self.capacity = step, depth, 0
        self._windows = step.data.place(np.zeros(0, np.int64))
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0
        # Freeing a graph may free its stream's cuBLAS workspace, so no two live graphs share a stream.
        self._stream = torch.cuda.Stream(step.data.device)

    def prepare(self, steps: list[np.ndarray]) -> Tensor:
        """Make room for these steps, with a margin for later epochs. Returns a row for each, for `run`."""
        data = self._step.data
        if (most := max(map(len, steps))) > len(self._windows):
            slots = _rounded_up(most, max(_power_of_two(most) // WINDOW_GRAINS, 1))
            self._windows, self._graph, self._eager_steps = data.place(np.zeros(slots, np.int64)), None, 0
        tokens = np.array([data.windows.length[windows].sum() for windows in steps])
        if tokens.max() > self.capacity:
            with_margin = max(tokens.max(), tokens.mean() + 3 * tokens.std())
            needed = int(min(with_margin, len(self._windows) * self._depth))
            self.capacity, self._graph, self._eager_steps = _rounded_up(needed, CAPACITY_MULTIPLE), None, 0
        padded = np.full((len(steps), len(self._windows)), data.empty_window)
        for row, windows in zip(padded, steps, strict=True):
            row[: len(windows)] = windows
        return data.place(padded)

    def run(self, windows: Tensor) -> str | None:
        """Take one step. If capturing it has just failed, returns the reason."""
        self._windows.copy_(windows)
        if self._graph is not None:
            self._graph.replay()
            return None
        shapes = self._windows, self.capacity, self._depth
        with self._side_stream():
            self._compile_kernels()
            self._step.of_fixed_size(*shapes)
            self._eager_steps += 1
            if self._eager_steps < WARM_UP_STEPS:
                return None
            graph = torch.cuda.CUDAGraph()
            try:
                with recording(graph, self._stream):
                    self._step.of_fixed_size(*shapes)
            except RuntimeError as error:
                reason = failure_reason(error)
                logger.warning("Training eagerly: the step cannot be one CUDA graph (%s).", reason)
                return reason
        self._graph = graph
        return None

    def _compile_kernels(self) -> None:
        step = self._step

        def rehearsal() -> None:
            loss = step.loss.clone()
            with torch.random.fork_rng([step.data.device]):
                step.gradients_of_fixed_size(self._windows, self.capacity, self._depth)
            step.loss.copy_(loss)

        if registry.is_ours(step.model.plan.backbone):
            compile_ahead(step, rehearsal, step.data.device, step.model.run.backend)

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """A capture cannot use the default stream, and its warm-up must run on the stream that it uses."""
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)


def _power_of_two(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
