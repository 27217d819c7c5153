"""Trades time for memory in a backward pass."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

Result = TypeVar("Result")


def recomputed(function: Callable[..., Result], *inputs: Any) -> Result:
    """`function(*inputs)`, which runs again in the backward pass, so that only its inputs are kept.

    It must draw no random numbers, because a CUDA graph cannot rewind the generator.
    """
    if not torch.is_grad_enabled():
        return function(*inputs)
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)
