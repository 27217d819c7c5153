"""Compares each kernel configuration with the reference before its first use, and remembers the verdict.

A compiler fault can make a kernel that is exact in the interpreter silently wrong on a card.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import triton

from goodfast.hardware import is_capturing
from goodfast.kernels import toolchain
from goodfast.kernels.launch import is_only_compiling
from goodfast.ops.check_problem import FAILED, CheckProblem, Form, Mismatch

# After one of these, every later call to CUDA in the process fails with the same error.
STICKY_ERRORS = ("illegal memory access", "illegal instruction", "misaligned address")

_verdicts: dict["Configuration", str] = {}
_lock = threading.Lock()


class Configuration(NamedTuple):
    """One operation at given widths, dtypes and options. It compiles to one binary for each kernel."""

    check: Callable[..., None]  # takes a `CheckProblem` and the options, and raises `Mismatch`
    device: torch.device
    forms: tuple[Form, ...]
    options: tuple[Hashable, ...]
    backward: bool  # whether the gradients are checked too

    @property
    def name(self) -> str:
        """The operation's name, for messages."""
        return self.check.__name__.removeprefix("check_")


def fault(configuration: Configuration) -> str:
    """The reason that this configuration must not run, or "" if it has passed its check."""
    if configuration not in _verdicts:
        if is_only_compiling():
            return ""  # the check comes with the first real call, and finds the binary ready
        # This holds even if it passed in an earlier process: loading a binary during a capture is not safe.
        if is_capturing(configuration.device):
            return (
                f"this {configuration.name} kernel is unchecked and a CUDA graph is being captured; "
                "run the same step once before capturing it"
            )
        with _lock:
            if configuration not in _verdicts:
                _verdicts[configuration] = _recall_or_check(configuration)
    return _verdicts[configuration]


def recall(device: torch.device, subject: Hashable) -> str | None:
    """What `remember` saved about `subject` for this card, toolchain and kernel source, or None."""
    with suppress(OSError, UnicodeError):
        return _path(device, subject).read_text()
    return None


def remember(device: torch.device, subject: Hashable, finding: str) -> None:
    """Save a finding in Triton's cache for later processes. `subject` is identified by its `repr`."""
    path = _path(device, subject)
    with suppress(OSError):  # a read-only cache only means finding out again next time
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(finding)
        draft.replace(path)


def _recall_or_check(configuration: Configuration) -> str:
    _, device, *settings = configuration
    subject = configuration.name, *settings
    if (verdict := recall(device, subject)) is not None:
        return verdict
    if device.type == "cuda":
        # If earlier work has crashed the context, this raises, and the kernel is not blamed for it.
        torch.cuda.current_stream(device).synchronize()
    # A new thread has none of the caller's modes: autocast, no_grad, inference, tracing, a side stream.
    with ThreadPoolExecutor(1) as thread:
        verdict, is_lasting = thread.submit(_check, configuration).result()
    if is_lasting:
        remember(device, subject, verdict)
    return verdict


def _check(configuration: Configuration) -> tuple[str, bool]:
    """The verdict, and whether it will hold in the next process too."""
    check, device, forms, options, backward = configuration
    kernel = f"the {configuration.name} kernel"
    try:
        # Autograd's own threads may be the ones that are waiting for this check.
        with torch.autograd.set_multithreading_enabled(False):
            check(CheckProblem(device, forms, backward), *options)
    except Mismatch as mismatch:
        return f"{kernel} {FAILED} on {device} ({mismatch})", True
    except triton.OutOfResources as error:
        return f"{kernel} needs {error.required} of {error.name}, and {device} has {error.limit}", True
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a kernel that cannot be built is as unusable as a wrong one
        text = str(error).strip() or type(error).__name__
        crashed = any(sticky in text for sticky in STICKY_ERRORS)
        return f"{kernel} cannot run on {device} ({text.splitlines()[0]})", crashed
    return "", True


def _path(device: torch.device, subject: Hashable) -> Path:
    """A file in Triton's cache, named by everything that a finding depends on."""
    card = getattr(torch.cuda.get_device_properties(device), "uuid", "") if device.type == "cuda" else ""
    identity = repr((subject, str(card), toolchain.fingerprint(device), _source()))
    return _folder() / hashlib.sha256(identity.encode()).hexdigest()


def _folder() -> Path:
    return Path(triton.knobs.cache.dir, "goodfast")


@cache
def _source() -> str:
    """A hash of the kernels and of the operations that check them."""
    folders = Path(toolchain.__file__).parent, Path(__file__).parent
    files = [file for folder in folders for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
