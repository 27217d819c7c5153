"""The machine under test: its device, its description and its memory."""

import ctypes
import gc
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def describe():
    facts = {
        "gpu": torch.cuda.get_device_name() if ON_GPU else None,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    with suppress(PackageNotFoundError):
        facts["triton"] = version("triton")
    return facts


class PeakMemory:
    """The most `bytes` in use inside the block, above its start, or None where that cannot be read.

    On a GPU these are torch's allocations, and on a CPU the process's resident memory.
    """

    bytes = None

    def __enter__(self):
        gc.collect()
        self._start = None
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
            self._start = torch.cuda.memory_allocated()
        elif platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier work freed would be reused unseen
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
                self._start = _peak()
        return self

    def __exit__(self, *error):
        if self._start is not None:
            self.bytes = max(_peak() - self._start, 0)


def _peak():
    if ON_GPU:
        return torch.cuda.max_memory_allocated()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
