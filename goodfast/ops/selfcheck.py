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

from goodfast.kernels import toolchain
from goodfast.ops.check_problem import FAILED, CheckProblem, Form, Mismatch

CRASHES = ("illegal memory access", "illegal instruction", "misaligned address")

_verdicts: dict["Configuration", str] = {}
_lock = threading.Lock()


class Configuration(NamedTuple):
    check: Callable[..., None]
    device: torch.device
    forms: tuple[Form, ...]
    options: tuple[Hashable, ...]
    backward: bool

    @property
    def name(self) -> str:
        return self.check.__name__.removeprefix("check_")


def fault(configuration: Configuration) -> str:
    """Why this configuration must not run, or "" if it has passed its check."""
    if configuration not in _verdicts:
        # Even one that passed in an earlier process: loading a binary is not safe during a capture.
        if capturing(configuration.device):
            return (
                f"this {configuration.name} kernel is unchecked and a CUDA graph is being captured; "
                "run the same step once before capturing it"
            )
        with _lock:
            if configuration not in _verdicts:
                _verdicts[configuration] = _recall_or_check(configuration)
    return _verdicts[configuration]


def capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _recall_or_check(configuration: Configuration) -> str:
    path = _path(configuration)
    with suppress(OSError, UnicodeError):
        return path.read_text()
    # A new thread has none of the caller's modes: autocast, no_grad, inference, tracing, a side stream.
    with ThreadPoolExecutor(1) as thread:
        verdict, lasting = thread.submit(_check, configuration).result()
    if lasting:
        with suppress(OSError):  # a read-only cache only means checking again next time
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(verdict)
            draft.replace(path)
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
        return f"{kernel} cannot run on {device} ({text.splitlines()[0]})", any(c in text for c in CRASHES)
    return "", True


def _path(configuration: Configuration) -> Path:
    """A file in Triton's cache, named by all that a verdict depends on."""
    _, device, *rest = configuration
    card = getattr(torch.cuda.get_device_properties(device), "uuid", "") if device.type == "cuda" else ""
    identity = repr((configuration.name, rest, str(card), toolchain.fingerprint(device), _source()))
    return _folder() / hashlib.sha256(identity.encode()).hexdigest()


def _folder() -> Path:
    return Path(triton.knobs.cache.dir, "goodfast")


@cache
def _source() -> str:
    folders = Path(toolchain.__file__).parent, Path(__file__).parent
    files = [file for folder in folders for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
