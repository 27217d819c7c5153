"""All that the graph sampler asks of torch.cuda."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from goodfast.ops.backend import why_not_fused

DRIVER = "libcuda.so.1"
SYNC_IS_AN_ERROR = 2

# Destroying a stream is unsafe while torch's allocator remembers it, so they are handed on instead.
_spare_streams: defaultdict[torch.device, list[int]] = defaultdict(list)


def extension() -> ModuleType:
    return import_module("goodfast._C")


@cache
def runner_status() -> str | None:
    """Why the C++ module is unavailable, if it is."""
    try:
        extension()
    except ModuleNotFoundError:
        return "the C++ graph runner was not built (it needs Linux and a C++ compiler when installing)"
    except ImportError as error:
        return f"the C++ graph runner cannot be loaded ({error})"
    return None


def why_not(device: torch.device) -> str | None:
    """The reason that no graph can be captured or launched here and now, if there is one."""
    if device.type != "cuda" or torch.version.hip:
        return f"CUDA graphs need an NVIDIA GPU, and the tensors are on {device}"
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            return "a CUDA graph is being captured"
    if torch.cuda.get_sync_debug_mode() == SYNC_IS_AN_ERROR:
        return "it waits for the device, which torch's sync debug mode forbids"
    reason = why_not_fused(device)
    return reason and f"only the fused kernels can be captured, and {reason}"


def current_stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream


class Capture:
    """What `step` queues, as the CUDA graph `handle`. It owns the memory of the step's temporaries."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        # cuBLAS keeps a workspace for each stream, a graph holds its address, and freeing a graph may free
        # it. So every live graph has a stream to itself, which torch's shared pool cannot promise.
        spare = _spare_streams[device]
        self._device = device
        self._stream = spare.pop() if spare else extension().create_stream(DRIVER, device.index)
        self._graph = torch.cuda.CUDAGraph(keep_graph=True)
        stream = torch.cuda.ExternalStream(self._stream, device)
        # torch.cuda.graph waits for the device first. It does not restore the stream if the capture fails.
        with (
            torch.cuda.device(device),
            torch.cuda.stream(stream),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            step()
        self.handle: int = self._graph.raw_cuda_graph()

    def close(self) -> None:
        del self._graph  # not reset(): the destructor would do that again, to the stream's next owner
        _spare_streams[self._device].append(self._stream)
