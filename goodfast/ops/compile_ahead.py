"""Compiles the kernels of a piece of work side by side, instead of one at a time as each is first used."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakSet

import torch

from goodfast.cores import available_cores
from goodfast.hardware import is_capturing
from goodfast.ops.backend import why_not_fused

_rehearsed: WeakSet[object] = WeakSet()


def compile_ahead(owner: object, work: Callable[[], object], device: torch.device, backend: str) -> None:
    """Rehearse `work`, once for each `owner`, with every launch turned into a request to the compiler.

    No kernel runs, so their results are garbage. `work` must keep none, and take no index from them.
    """
    if device.type != "cuda" or backend == "reference" or owner in _rehearsed:
        return
    if is_capturing(device) or why_not_fused(device):
        return
    from goodfast.kernels.launch import only_compiling

    _rehearsed.add(owner)
    with (
        ThreadPoolExecutor(available_cores()) as compilers,
        only_compiling(compilers),
        torch.autograd.set_multithreading_enabled(False),  # autograd's own threads would launch kernels
    ):
        work()
