"""Which device to use, how to seed it, and in what precision to train on it."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from goodfast.errors import ArgumentError, BackendError, require_choice
from goodfast.run_config import PRECISIONS

_RANDOM_STATE = threading.RLock()


def choose_device(name: str | torch.device) -> torch.device:
    """The device that `name` stands for. "auto" is a GPU if the installed torch can run on it, else the CPU.

    Raises:
        ArgumentError: if the name is not auto, cpu, cuda or cuda:N.
        BackendError: if a GPU is named that is absent, or that torch cannot run on.
    """
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        device = _gpu("")
        if reason := why_torch_cannot_run(device):
            warnings.warn(f"Using the CPU: {reason}.", RuntimeWarning, stacklevel=1)
            return torch.device("cpu")
        return device
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ArgumentError(f"Unknown device {name!r}. Choose auto, cpu, cuda, or one GPU, as in cuda:1.")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise BackendError(
            f"Device {name!r} was asked for, but PyTorch sees no NVIDIA GPU. Use the device cpu."
        )
    device = _gpu(index)
    if reason := why_torch_cannot_run(device):
        raise BackendError(f"Device {name!r} cannot be used: {reason}.")
    return device


def _gpu(index: str) -> torch.device:
    # Under torchrun each process takes its own GPU.
    number = int(index or os.environ.get("LOCAL_RANK") or torch.cuda.current_device())
    if number >= torch.cuda.device_count():
        raise BackendError(f"There is no GPU {number}: PyTorch sees {torch.cuda.device_count()}.")
    return torch.device("cuda", number)


def why_torch_cannot_run(gpu: torch.device) -> str | None:
    """The reason that the installed torch has no code for this GPU, or None.

    `torch.cuda.is_available()` is true even then, and the first operation on the GPU fails.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(gpu)
    # A binary ("sm") runs on later cards of its own generation. The driver compiles PTX for any later card.
    if not built or any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    ):
        return None
    supported = ", ".join(dict.fromkeys(f"{first}.{second}" for _, first, second in built))
    return (
        f"{torch.cuda.get_device_name(gpu)} has compute capability {major}.{minor}, and this build of "
        f"PyTorch supports {supported}. Install a build that supports the card"
    )


def is_capturing(device: torch.device) -> bool:
    """Whether this thread's work on `device` is being recorded into a CUDA graph."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def uses_bfloat16(device: torch.device, precision: str) -> bool:
    """Whether training uses bfloat16. Under "auto" it does where the hardware multiplies it natively."""
    require_choice("precision", precision, PRECISIONS)
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def training_precision(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """The autocast context in which training runs its forward passes."""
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
