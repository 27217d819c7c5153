"""How every kernel is declared and launched.

Triton compiles a new binary whenever a pointer's alignment or an integer's divisibility changes. Here it
never does: one binary serves a configuration at every size and layout, so the binary that was checked
is the one that runs.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels import toolchain

TRITON_DTYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}

_only_compiling = ContextVar("only_compiling", default=False)


def entry(function: Callable[..., None]) -> Any:
    """`triton.jit` for a kernel. Nothing is assumed about its arguments with lower-case names.

    A pointer with an upper-case name must be a new tensor, or come from `rows`.
    """
    loose = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=loose)


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: object, **options: object) -> None:
    """Run on the device of `first`, which need not be the current one, in that device's current stream."""
    _run(kernel, grid, is_only_compiling(), first, *arguments, **options)


def binary_of(kernel: Any, first: Tensor, *arguments: object, **options: object) -> Any:
    """What `launch` would run with these arguments, without running it. The interpreter has None."""
    return _run(kernel, (1,), True, first, *arguments, **options)


def _run(
    kernel: Any, grid: tuple[int, ...], dry: bool, first: Tensor, *rest: object, **options: object
) -> Any:
    options |= toolchain.compiler_options(toolchain.card(first.device).capability)
    # The interpreter computes with numpy, which would warn of every loop and every NaN in a masked lane.
    with warnings.catch_warnings(action="ignore") if toolchain.INTERPRETED else torch.cuda.device_of(first):
        return kernel.run(first, *rest, grid=grid, warmup=dry, **options)


@contextmanager
def only_compiling(compilers: Executor) -> Iterator[None]:
    """Inside this block, this thread's launches go to the `compilers` instead. Its end waits for them."""
    token = _only_compiling.set(True)
    try:
        # A kernel that cannot be built fails again in its self-check, which reports it.
        with triton.AsyncCompileMode(compilers, ignore_errors=True):
            yield
    finally:
        _only_compiling.reset(token)


def is_only_compiling() -> bool:
    """Whether this thread is inside `only_compiling`, where no kernel writes its result."""
    return _only_compiling.get()


def rows(x: Tensor | None) -> tuple[Tensor | None, int]:
    """x and its row stride. It is copied only if its rows are not dense, or start off their alignment."""
    if x is None:
        return None, 0
    dense = x.numel() == 0 or x[0].is_contiguous()
    if not dense or x.data_ptr() % 16 or x.stride(0) % math.gcd(x.shape[-1], 8):
        x = x.clone(memory_format=torch.contiguous_format)
    return x, x.stride(0)


def vector(x: Tensor | None) -> Tensor | None:
    """x with its entries adjacent, or None."""
    return None if x is None else x.contiguous()


def indices(*tensors: Tensor) -> list[Tensor]:
    """Each tensor as adjacent 32-bit integers."""
    return [t.int().contiguous() for t in tensors]


def padded(width: int) -> int:
    """The tile side that holds `width`: a power of two, and at least what a matrix instruction takes."""
    return max(1 << (width - 1).bit_length(), 16)


def tiles(size: int, tile: int) -> int:
    """How many tiles it takes to cover `size`."""
    return -(-size // tile)
