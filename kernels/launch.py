"""How every kernel is declared and launched.

Triton compiles a new binary whenever a pointer's alignment or an integer's divisibility changes. Here it
never does: one binary serves a configuration at every size and layout, so the binary that was checked
is the one that runs.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from goodfast.kernels import toolchain

TRITON_DTYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}


def entry(function: Callable[..., None]) -> Any:
    """`triton.jit` for a kernel. Nothing is assumed about its arguments with lower-case names.

    A pointer with an upper-case name must be a new tensor, or come from `rows`.
    """
    loose = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=loose)


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: object, **options: object) -> None:
    """Run on the device of `first`, which need not be the current one, in that device's current stream."""
    options |= toolchain.compiler_options(toolchain.card(first.device).capability)
    # The interpreter computes with numpy, which would warn of every loop and every NaN in a masked lane.
    with warnings.catch_warnings(action="ignore") if toolchain.INTERPRETED else torch.cuda.device_of(first):
        kernel[grid](first, *arguments, **options)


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
