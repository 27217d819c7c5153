"""The random numbers of a training pass.

Torch has one random state for the whole process, so passes that run side by side would draw from it in an
order that changes from run to run. Built-in layers draw here instead, where a thread can have its own state.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class _ThisThread(threading.local):
    generator: torch.Generator | None = None


_this_thread = _ThisThread()


@contextmanager
def own_random_state(seed: int) -> Iterator[None]:
    """Inside this block, this thread's draws on the CPU follow from `seed` alone."""
    before, _this_thread.generator = _this_thread.generator, torch.Generator().manual_seed(seed)
    try:
        yield
    finally:
        _this_thread.generator = before


def uniform(*shape: int, device: torch.device) -> Tensor:
    """float32 numbers from 0 up to 1."""
    return torch.rand(shape, dtype=torch.float32, **_source(device))


def normal_like(x: Tensor) -> Tensor:
    """Standard normal numbers with x's shape, dtype and device."""
    return torch.randn(x.shape, dtype=x.dtype, **_source(x.device))


def integers(stop: int, *shape: int, device: torch.device) -> Tensor:
    """Whole numbers from 0 up to, but not including, `stop`."""
    return torch.randint(stop, shape, **_source(device))


def _source(device: torch.device) -> dict[str, Any]:
    if device.type != "cpu" or torch.compiler.is_compiling():
        return {"device": device}
    return {"device": device, "generator": _this_thread.generator}
