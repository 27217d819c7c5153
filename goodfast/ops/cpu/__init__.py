"""Forms of the operations that are tuned for a CPU. They give the same results as `goodfast.reference`."""

import torch
from torch import Tensor


def eager_cpu(x: Tensor) -> bool:
    """Whether x is on a CPU and outside `torch.compile`.

    Only then may shapes depend on the data: reading a value neither waits for a device nor breaks a graph.
    """
    return x.device.type == "cpu" and not torch.compiler.is_compiling()
