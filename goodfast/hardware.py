"""Which device to use, how to seed it, and in what precision to train on it."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from goodfast.errors import ArgumentError, BackendError, require_choice

PRECISIONS = ("auto", "bfloat16", "float32")
_RANDOM_STATE = threading.RLock()


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ArgumentError(f"Unknown device {name!r}. Choose auto, cpu, cuda, or one GPU, as in cuda:1.")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise BackendError(
            f"Device {name!r} was asked for, but PyTorch sees no NVIDIA GPU. Use the device cpu."
        )
    # Under torchrun each process takes its own GPU.
    number = int(index or os.environ.get("LOCAL_RANK") or torch.cuda.current_device())
    if number >= torch.cuda.device_count():
        raise BackendError(f"There is no GPU {number}: PyTorch sees {torch.cuda.device_count()}.")
    return torch.device("cuda", number)


def uses_bfloat16(device: torch.device, precision: str) -> bool:
    """By default, wherever the hardware multiplies it: elsewhere it is slower than float32."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def training_precision(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    # Cached casts would outlive a CUDA graph's capture.
    return torch.autocast(device.type, torch.bfloat16, uses_bfloat16(device, precision), cache_enabled=False)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Work on this device from this seed, and leave the caller's random numbers as they were.

    Torch has one random state for the whole process, and dropout cannot be given another. So threads take
    turns here. Hold it for one epoch at most, and never round a user's callback.
    """
    on_gpu = device.type == "cuda"
    gpus = range(torch.cuda.device_count()) if on_gpu else []
    with (
        _RANDOM_STATE,
        torch.random.fork_rng(gpus),
        torch.cuda.device(device) if on_gpu else nullcontext(),
        torch.enable_grad(),
    ):
        torch.manual_seed(seed)
        yield
