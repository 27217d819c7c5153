"""A simulated CUDA device, so that a machine with no GPU runs the code's GPU branches.

It shows tensors on mixed devices, waits for the device, and what a CUDA graph freezes. It has one stream,
so it shows no race, and it computes with the CPU's arithmetic and random numbers.
"""

import threading
import traceback
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils import checkpoint

from tests.simulated_cuda.graphs import Graph
from tests.simulated_cuda.real_card import RealCard
from tests.simulated_cuda.tensors import (
    CPU,
    GPU,
    CudaInterface,
    CudaRules,
    is_on_device,
    tensors_in,
    this_thread,
    thread_state,
    unobserved,
)


class Stream:
    device, cuda_stream = GPU, 0

    def __init__(self, *args, **kwargs):
        pass

    def wait_stream(self, other):
        pass

    def synchronize(self):
        torch.cuda.synchronize()


class Generator:
    """The default generator as torch 2.11 has it: a capture that fails leaves its state unusable."""

    def __init__(self):
        self.left_capturing = False

    def clone_state(self):
        clone = Generator()
        clone.left_capturing = self.left_capturing
        return clone

    def graphsafe_set_state(self, other):
        self.left_capturing = other.left_capturing


class SimulatedDevice:
    """Set `run_kernels` to run Triton kernels in the interpreter. Otherwise they leave zeros, which is quick.

    Attributes:
        waits: each time that the host waited for the device, as "what, at file:line".
        graphs: the CUDA graphs that were captured.
        launches: the names of the Triton kernels that were launched.
        compiled: the names of those that were only compiled.
    """

    tolerance = 2e-5  # between two ways of training, in a probability

    def __init__(self):
        self.waits, self.graphs, self.launches, self.compiled = [], [], [], []
        self.run_kernels = False
        self.generator = Generator()
        self.open_pools, self.held_pools = set(), set()
        self.properties = SimpleNamespace(
            name="Simulated GPU",
            major=8,
            minor=0,
            multi_processor_count=1,
            shared_memory_per_multiprocessor=164 * 1024,
            uuid="simulated",
        )
        self.architectures = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]

    def wait(self, what):
        frames = [f for f in traceback.extract_stack() if Path(f.filename).parent.name != "simulated_cuda"]
        frame = next(f for f in reversed(frames) if "site-packages" not in f.filename)
        self.waits.append(f"{what}, at {Path(frame.filename).name}:{frame.lineno}")
        if this_thread.graph is not None:
            self.generator.left_capturing = True
            raise RuntimeError(f"operation not permitted when stream is capturing: {self.waits[-1]}")

    @contextmanager
    def active(self):
        """Torch's modes belong to one thread, so each thread enters this."""
        with CudaInterface(self.wait), CudaRules(self.wait):
            yield

    @contextmanager
    def capture(self, graph, pool=None, stream=None, **options):
        """As in torch 2.11, a capture that CUDA has broken off leaves its pool open, and held for good."""
        self.open_pools.add(pool)
        self.held_pools.add(pool)
        try:
            with thread_state(graph=graph):
                yield
        finally:
            graph.finish()
            if not self.generator.left_capturing:
                self.end_allocating(0, pool)
                self.held_pools.remove(pool)  # the graph will release it
        self.graphs.append(graph)

    def end_allocating(self, device, pool):
        if pool not in self.open_pools:
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self.open_pools.remove(pool)

    @property
    def left_capturing(self):
        """Whether a failed capture has left a trace."""
        return bool(self.generator.left_capturing or self.open_pools or self.held_pools)

    def install(self, monkeypatch):
        self._replace_torch_cuda(monkeypatch)
        self._follow_into_torch(monkeypatch)
        self._replace_launches(monkeypatch)

    def _replace_torch_cuda(self, monkeypatch):
        def nothing(*args, **kwargs):
            return nullcontext()

        stand_ins = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda *args, **kwargs: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_arch_list": lambda: self.architectures,
            "get_device_properties": lambda device=None: self.properties,
            "get_rng_state": lambda device=None: torch.get_rng_state(),
            "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
            "default_generators": (self.generator,),
            "synchronize": lambda device=None: self.wait("synchronize"),
            "is_current_stream_capturing": lambda: this_thread.graph is not None,
            "CUDAGraph": Graph,
            "graph": self.capture,
            "graph_pool_handle": object,
            **dict.fromkeys(("Stream", "ExternalStream", "current_stream"), Stream),
            **dict.fromkeys(("device", "device_of", "stream", "set_device"), nothing),
            **dict.fromkeys(("manual_seed", "manual_seed_all", "_lazy_init"), nothing),
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        allocator = {
            "_cuda_endAllocateToPool": self.end_allocating,
            "_cuda_releasePool": lambda device, pool: self.held_pools.remove(pool),
        }
        for name, stand_in in allocator.items():
            monkeypatch.setattr(torch._C, name, stand_in, raising=False)  # a CPU build has neither
        for name in ("range_push", "range_pop"):
            monkeypatch.setattr(torch.cuda.nvtx, name, nothing)

    def _follow_into_torch(self, monkeypatch):
        """Reaches the places that torch's modes do not: new threads, backward passes and the optimiser."""
        run_thread, run_backward = threading.Thread.run, torch.autograd._engine_run_backward
        group = torch._C._group_tensors_by_device_and_dtype

        def run_thread_on_device(thread):
            with self.active():
                run_thread(thread)

        def run_backward_on_device(*args, **kwargs):
            with CudaInterface(self.wait):
                return run_backward(*args, **kwargs)

        def group_by_simulated_device(lists, with_indices):
            device = GPU if is_on_device(lists[0][0]) else CPU
            return {(device, dtype): found for (_, dtype), found in group(lists, with_indices).items()}

        monkeypatch.setattr(threading.Thread, "run", run_thread_on_device)
        monkeypatch.setattr(torch.autograd, "_engine_run_backward", run_backward_on_device)
        monkeypatch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_simulated_device)
        # Checkpointing compares devices, and notes the first from inside a torch function.
        monkeypatch.setitem(checkpoint._allowed_determinism_checks_to_fns, "default", lambda tensor: {})
        monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda module: None)

    def _replace_launches(self, monkeypatch):
        from triton.runtime.interpreter import InterpretedFunction

        from goodfast.ops import selfcheck

        interpret, check, new_empty = InterpretedFunction.run, selfcheck.fault, torch.Tensor.new_empty

        def launch(kernel, *args, **options):
            if options["warmup"]:
                return self.compiled.append(kernel.__name__)
            self.launches.append(kernel.__name__)
            # Inside a registered operation, the rules have already judged the operation as a whole.
            observed = torch._C._len_torch_dispatch_stack() > 0
            if observed and not all(map(is_on_device, tensors_in(args))):
                raise ValueError(f"A pointer argument of {kernel.__name__} is a CPU tensor")
            if self.run_kernels:
                run = partial(interpret, kernel, *args, **options)
                if observed and this_thread.graph is not None:
                    this_thread.graph.record_launch(run)
                with unobserved():
                    run()

        def buffer_for_kernel(tensor, *args, **kwargs):
            return (new_empty if self.run_kernels else torch.Tensor.new_zeros)(tensor, *args, **kwargs)

        monkeypatch.setattr(InterpretedFunction, "run", launch)
        monkeypatch.setattr(torch.Tensor, "new_empty", buffer_for_kernel)
        monkeypatch.setattr(selfcheck, "fault", lambda wanted: check(wanted) if self.run_kernels else "")


def _forget_cached_facts():
    from goodfast.good.schedule import ddim_table
    from goodfast.kernels import toolchain
    from goodfast.ops.backend import why_not_fused

    for cached in (ddim_table, toolchain.card, why_not_fused):
        cached.cache_clear()


@pytest.fixture
def simulated_cuda(monkeypatch, no_verdicts, quick_interpreter):
    """Makes "cuda" a `SimulatedDevice` for one test, and returns it."""
    if torch.cuda.is_available():
        pytest.skip("there is a real GPU, and Triton's interpreter is off")
    import_module("torch._dynamo")  # its first import takes note of torch's functions, so it goes first

    device = SimulatedDevice()
    device.install(monkeypatch)
    _forget_cached_facts()
    with device.active():
        yield device
    _forget_cached_facts()


@pytest.fixture
def any_cuda(request, monkeypatch):
    """The `RealCard` if there is one, and otherwise a `SimulatedDevice`."""
    return RealCard(monkeypatch) if torch.cuda.is_available() else request.getfixturevalue("simulated_cuda")
