"""Chooses how a sampler call runs: as one kernel launch, as a CUDA graph, or one step after another."""

from collections.abc import Callable, Hashable
from functools import partial
from time import perf_counter

import torch
from torch import Tensor

from goodfast.errors import BackendError
from goodfast.good import graph, one_launch
from goodfast.good.denoiser import Conditioning, Weights
from goodfast.hardware import is_capturing

# Up to this width the one-launch kernel keeps a tile in registers. Above it the kernel spills, and whether
# it still beats the graph depends on the card and on the size of the call.
WIDEST_IN_REGISTERS = 128
TIMED_CALLS = 2  # of each route, after one call that warms it up

_faster_routes: dict[Hashable, str] = {}


def choose_route(
    w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str, sampler: str
) -> str:
    """The route for these arguments of the sampler: "kernel", "graph" or "loop".

    Raises:
        BackendError: if `sampler` insists on a route that cannot serve the call.
    """
    if backend == "reference" or not len(x) or (backend == sampler == "auto" and not x.is_cuda):
        return "loop"
    obstacles = {
        "kernel": partial(one_launch.why_not, w, given, backend),
        "graph": partial(graph.why_not, w, given),
    }
    if sampler != "auto":
        if reason := obstacles[sampler]():
            raise BackendError(f"sampler={sampler!r} cannot be used: {reason}.")
        route = sampler
    elif x.shape[1] > WIDEST_IN_REGISTERS and not obstacles["graph"]():
        route = _kernel_or_graph(w, given, x, table, backend)
    else:
        route = next((name for name, obstacle in obstacles.items() if not obstacle()), "loop")
    # A caller who is capturing a graph of their own, as training does, records the steps into that graph.
    return "loop" if route == "graph" and _nothing_runs(x.device) else route


def _nothing_runs(device: torch.device) -> bool:
    """Whether kernels are being captured or only compiled, so that none can be timed or checked."""
    from goodfast.kernels.launch import is_only_compiling

    return is_capturing(device) or is_only_compiling()


def _kernel_or_graph(w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str) -> str:
    """The faster route for calls like this one. The first such call on a card times both."""
    from goodfast.ops import selfcheck

    size_class = (len(x) - 1).bit_length() // 2  # calls within a factor of four share a choice
    kind = "sampler route", x.shape[1], tuple(given.keys.shape[1:]), given.own is None, len(table), size_class
    key = x.device, kind
    if key not in _faster_routes:
        route = selfcheck.recall(x.device, kind)
        if route is None:
            if _nothing_runs(x.device) or one_launch.why_not(w, given, backend):
                return "graph"
            seconds = {
                "kernel": _seconds(partial(one_launch.sample_in_one_launch, w, given, x, table), x.device),
                "graph": _seconds(partial(graph.sample_with_graph, w, given, x, table, backend), x.device),
            }
            if graph.why_not(w, given):  # it has just failed its first check
                return "kernel"
            route = min(seconds, key=seconds.__getitem__)
            selfcheck.remember(x.device, kind, route)
        _faster_routes[key] = route
    use_kernel = _faster_routes[key] == "kernel" and not one_launch.why_not(w, given, backend)
    return "kernel" if use_kernel else "graph"


def _seconds(call: Callable[[], Tensor], device: torch.device) -> float:
    """The shortest time that `call` takes, from the host's start to the device's finish."""
    durations = []
    for _ in range(1 + TIMED_CALLS):
        start = perf_counter()
        call()
        torch.cuda.current_stream(device).synchronize()
        durations.append(perf_counter() - start)
    return min(durations[1:])
