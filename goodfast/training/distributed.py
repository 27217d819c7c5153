"""Training as one of several processes."""

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from goodfast.hardware import choose_device


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def processes() -> int:
    return dist.get_world_size() if _joined() else 1


def mean_over_processes(value: torch.Tensor) -> torch.Tensor:
    """The same figure in every process, so that all of them decide alike."""
    if processes() > 1:
        value = value.clone()
        dist.all_reduce(value)
    return value / processes()


@torch.no_grad()
def agree_on(buffers: list[torch.Tensor]) -> None:
    """Make each buffer the same in every process: their mean, or the first one's if it holds no floats."""
    for buffer in buffers:
        if buffer.is_floating_point():
            buffer.copy_(mean_over_processes(buffer.double().contiguous()))
        else:
            shared = buffer.contiguous()
            dist.broadcast(shared, 0)
            buffer.copy_(shared)


def wait_for_all() -> None:
    if processes() > 1:
        dist.barrier()


@contextmanager
def torchrun_group(device_name: str) -> Iterator[bool]:
    """Join the other processes, if torchrun started several. Yields whether this is the first."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield True
        return
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # DistributedDataParallel imports this module, whose default arguments would hold the group for good.
    # The group's threads would then outlive it, and one still at work when Python exits aborts the process.
    importlib.import_module("torch.distributed.nn.functional")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield rank() == 0
    finally:
        gc.collect()  # a finished DistributedDataParallel can hold the group from a reference cycle
        dist.destroy_process_group()
