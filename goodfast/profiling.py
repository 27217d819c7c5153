"""Named ranges for nsys."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


def nvtx_range(name: str, device: torch.device) -> AbstractContextManager[None]:
    """Mark a stretch of work as `goodfast.<name>` in a GPU profile."""
    if torch.compiler.is_compiling() or not _has_nvtx(device):
        return nullcontext()
    return _pushed(f"goodfast.{name}")


def _has_nvtx(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def _pushed(name: str) -> Iterator[None]:
    torch.cuda.nvtx.range_push(name)
    try:
        yield
    finally:
        torch.cuda.nvtx.range_pop()
