"""Forms of the operations that are tuned for a CPU. They give the same results as `goodfast.reference`."""

import torch
from torch import Tensor


def eager_cpu(x: Tensor) -> bool:
    """Whether x is on a CPU and outside `torch.compile`.

    Only then may shapes depend on the data: reading a value neither waits for a device nor breaks a graph.
    """
    return x.is_cpu and not torch.compiler.is_compiling()


def wants_cpu_form(backend: str, x: Tensor) -> bool:
    """Whether a call that no kernel serves takes the form here. The reference shares no code with these."""
    return backend != "reference" and eager_cpu(x)
