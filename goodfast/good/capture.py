"""Capturing CUDA graphs, and everything else that the graph sampler asks of torch.cuda."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from goodfast.ops.backend import why_not_fused

DRIVER = "libcuda.so.1"

# Destroying a stream is unsafe while torch's allocator remembers it, so unused streams are kept for reuse.
_spare_streams: defaultdict[torch.device, list[int]] = defaultdict(list)
# The allocator of pinned memory goes on pointing to these, and Python has no way to tell it not to.
_failed_graphs: list[torch.cuda.CUDAGraph] = []


def extension() -> ModuleType:
    """The C++ module. Raises ImportError if it was not built."""
    return import_module("goodfast._C")


@cache
def runner_status() -> str | None:
    """The reason that the C++ module is unavailable, or None."""
    try:
        extension()
    except ModuleNotFoundError:
        return "the C++ graph runner was not built (it needs Linux and a C++ compiler when installing)"
    except ImportError as error:
        return f"the C++ graph runner cannot be loaded ({error})"
    return None


def why_not(device: torch.device) -> str | None:
    """The reason that the sampler's step cannot be captured on this device, or None."""
    if device.type != "cuda" or torch.version.hip:
        return f"CUDA graphs need an NVIDIA GPU, and the tensors are on {device}"
    reason = why_not_fused(device)
    return reason and f"only the fused kernels can be captured, and {reason}"


def current_stream(device: torch.device) -> int:
    """The driver's handle of torch's current stream on `device`."""
    return torch.cuda.current_stream(device).cuda_stream


@contextmanager
def recording(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> Iterator[None]:
    """Record the block's work on `stream` into `graph`, without running it. Other threads may go on working.

    When a capture fails, torch does not restore the current stream. Before release 2.13 it also leaves the
    random generator refusing every later draw, and the allocator in capture mode. All are repaired here, so
    that the caller can run eagerly.
    """
    generator = torch.cuda.default_generators[stream.device.index]
    usable_state, pool = generator.clone_state(), torch.cuda.graph_pool_handle()
    try:
        with (
            torch.cuda.device(stream.device),
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            yield
    except BaseException:
        generator.graphsafe_set_state(usable_state)
        with suppress(RuntimeError):  # torch has ended the capture itself, and the pool is its to release
            torch._C._cuda_endAllocateToPool(stream.device.index, pool)
            torch._C._cuda_releasePool(stream.device.index, pool)
            _failed_graphs.append(graph)
        raise


def failure_reason(error: BaseException) -> str:
    """One line that says why a capture failed. Ending a broken capture raises a second, vaguer error."""
    if "previous error" in str(error) and error.__context__ is not None:
        error = error.__context__
    return str(error).partition("\n")[0]


class Capture:
    """The work that `step` queues on `device`, as a CUDA graph. It owns the step's temporary memory.

    Attributes:
        handle: the driver's handle of the graph, which is valid until `close`.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        # cuBLAS keeps a workspace for each stream, a graph holds its address, and freeing a graph may free
        # it. So every live graph has a stream to itself, which torch's shared pool cannot promise.
        spare = _spare_streams[device]
        self._device = device
        self._stream = spare.pop() if spare else extension().create_stream(DRIVER, device.index)
        self._graph = torch.cuda.CUDAGraph(keep_graph=True)
        with recording(self._graph, torch.cuda.ExternalStream(self._stream, device)):
            step()
        self.handle: int = self._graph.raw_cuda_graph()

    def close(self) -> None:
        """Free the graph and its memory, and let a later capture use its stream."""
        del self._graph  # not reset(): the destructor would do that again, to the stream's next owner
        _spare_streams[self._device].append(self._stream)
