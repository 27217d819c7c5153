"""The reverse loop as one CUDA graph, which the C++ runner builds and replays over micro-batches."""

import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from goodfast.errors import BackendError, GoodfastError
from goodfast.good import capture
from goodfast.good.capture import runner_status
from goodfast.good.denoiser import Conditioning, Weights, ddim_step
from goodfast.good.graph_step import StaticStep
from goodfast.good.micro_batches import MicroBatches, cut
from goodfast.ops.cpu import eager_cpu

__all__ = ["clear", "runner_status", "sample_with_graph", "why_not"]

MOST_GRAPHS = 16
MOST_BYTES = 2**31  # of all graphs' buffers; the newest graph stays whatever its size
CHECKED_QUERIES = 1024
TOLERANCE = 5e-3  # relative; half precision alone gives under 2e-3

_lock = threading.Lock()  # guards the cache, and lets one capture run at a time
_graphs: OrderedDict[Hashable, "LoopGraph"] = OrderedDict()  # the least recently used first
_faults: dict[Hashable, str] = {}


class GraphFault(BackendError):
    """This model's step cannot be captured, or its graph gave a wrong result."""


class LoopGraph:
    """The whole loop, for micro-batches of one shape. It is freed once the cache and every caller drop it.

    Raises:
        GraphFault: if the step cannot be captured, or the driver refuses the graph.
    """

    def __init__(self, batches: MicroBatches, backend: str) -> None:
        self.device = batches.parts["x"].device
        self.checked = False
        self.precisions: set[Hashable] = set()  # those in which its callers have worked so far
        self.step = StaticStep(batches, backend)
        self.step()  # compiles the kernels and runs their first-use checks, which a capture could not
        if self.step.plans_on_host and not eager_cpu(self.step.row):
            raise GraphFault("attention fell back to the reference, which reads its spans on the host")
        table, row = self.step.buffers["table"], self.step.row
        resources: list[Any] = []
        weakref.finalize(self, _close, resources, self.step)
        try:
            resources.append(capture.Capture(self.step, self.device))
            chain = (resources[0].handle, len(table), table.data_ptr(), row.data_ptr(), row.nbytes)
            self.runner = capture.extension().Runner(capture.DRIVER, self.device.index or 0, *chain)
            resources.append(self.runner)
        except (torch.OutOfMemoryError, GoodfastError):
            raise
        except RuntimeError as error:
            raise GraphFault(f"the step cannot be captured ({capture.failure_reason(error)})") from error

    def run(self, batches: MicroBatches) -> Tensor:
        """Queue the loop. The result overwrites each micro-batch's x, and is returned as [rows, d]."""
        module, transfers = capture.extension(), {}
        for name, part in batches.parts.items():
            buffer = self.step.buffers[name]
            stride = buffer.nbytes if len(part) > 1 else 0
            transfers[name] = module.Transfer(buffer.data_ptr(), part.data_ptr(), buffer.nbytes, stride)
        stream = capture.current_stream(self.device)
        try:
            self.runner.run(len(batches), list(transfers.values()), [transfers["x"]], stream)
        except module.DriverError as error:
            raise BackendError(f"The graph runner stopped: {error}.") from error
        return batches.parts["x"].flatten(0, 1)


def _close(resources: list[Any], step: StaticStep) -> None:
    """Close the runner, which waits for the device, then the capture. `step` keeps the buffers till then."""
    while resources:
        resources.pop().close()


def why_not(w: Weights, given: Conditioning) -> str | None:
    """The reason that this sampler cannot serve the call, or None."""
    if torch.float64 in (w.in_weight.dtype, given.keys.dtype):
        return "it computes in half precision, and the model is in float64"
    return capture.why_not(given.keys.device) or runner_status() or _faults.get(_model_shape(given))


def sample_with_graph(w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str) -> Tensor:
    """Run the DDIM steps of `table` from x [queries, d], and return the last x̂⁰ in float32.

    Products take float16 operands. The call waits for the device once, to look for queries that overflowed.
    If the graph cannot be built or is wrong, the plain loop gives the result, and `backend="fused"` raises.
    """
    batches = cut(w, given, x, table)
    try:
        graph = _graph_for(batches, backend)
        result = graph.run(batches)[: len(x)]
        if not graph.checked:
            graph.checked = _check(result, w, given, x, table, backend)
        if (precision := _precision(w, given)) not in graph.precisions:
            # If the caller later captures this call in a graph of their own, it runs the plain loop, in
            # the caller's precision. Those kernels must have had their first-use checks by then.
            ddim_step(w, given.select(slice(1)), x[:1], table[0], backend)
            graph.precisions.add(precision)
        # A query that overflows float16 ends as NaN or infinity, and is computed again.
        if len(broken := (~result.isfinite().all(1)).nonzero()[:, 0]):
            result[broken] = _float32_loop(w, given.select(broken), x[broken], table, backend)
        return result
    except GraphFault as fault:
        reason = _faults[_model_shape(given)] = str(fault)
    with _lock:
        _graphs.pop((backend, batches.bucket), None)
    if backend == "fused":
        raise BackendError(f"The graph sampler cannot be used: {reason}.")
    warnings.warn(f"Sampling without a CUDA graph, which is slower: {reason}.", RuntimeWarning, stacklevel=2)
    return _float32_loop(w, given, x, table, backend)


def clear() -> None:
    """Free every graph, and forget every fault."""
    with _lock:
        _graphs.clear()
        _faults.clear()


def _model_shape(given: Conditioning) -> Hashable:
    return given.keys.device, given.keys.shape[1:], given.modulation.shape[-1]


def _precision(w: Weights, given: Conditioning) -> Hashable:
    kind = given.keys.device.type
    return (
        w.in_weight.dtype,
        given.keys.dtype,
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
    )


def _graph_for(batches: MicroBatches, backend: str) -> LoopGraph:
    key = backend, batches.bucket
    with _lock:
        if key not in _graphs:
            # A capture in inference mode would leave torch's generator unable to capture outside it.
            with torch.inference_mode(False), torch.no_grad():
                _graphs[key] = LoopGraph(batches, backend)
        _graphs.move_to_end(key)
        while len(_graphs) > 1 and _over_budget():
            _graphs.popitem(last=False)
        return _graphs[key]


def _over_budget() -> bool:
    return len(_graphs) > MOST_GRAPHS or sum(graph.step.nbytes for graph in _graphs.values()) > MOST_BYTES


def _check(result: Tensor, w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str) -> bool:
    """Compare some queries of every micro-batch with the plain loop, and raise `GraphFault` if they differ.

    Returns False, with no comparison, if the input is not finite.
    """
    if not all(t.isfinite().all() for t in (x, given.values, *w)):
        return False
    some = torch.arange(0, len(x), -(-len(x) // CHECKED_QUERIES), device=x.device)
    expected = _float32_loop(w, given.select(some), x[some], table, backend)
    error = float((result[some] - expected).norm() / expected.norm().clamp(min=1e-30))
    if not error <= TOLERANCE:
        raise GraphFault(f"a new graph's result differs from the eager loop's (relative error {error:.1e})")
    return True


def _float32_loop(w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str) -> Tensor:
    """The plain loop in float32, whatever the caller's precision."""
    w = Weights(*(t.float() for t in w))
    own = None if given.own is None else (given.own[0].float(), given.own[1].float())
    given = Conditioning(given.modulation.float(), given.keys.float(), given.values.float(), given.spans, own)
    x = x.float()
    with torch.autocast(x.device.type, enabled=False):
        for row in table:
            x = ddim_step(w, given, x, row, backend)
    return x
