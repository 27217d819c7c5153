"""Chooses between a kernel and PyTorch for each call. Triton is imported only once a kernel is wanted."""

import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache

import torch
from torch import Tensor

from goodfast.errors import BackendError, require_choice
from goodfast.ops.check_problem import Form
from goodfast.run_config import BACKENDS

KERNEL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
OLDEST_CARD = (8, 0)


@cache
def why_not_fused(device: torch.device) -> str | None:
    """The reason that no kernel can run on this device, or None."""
    if device.type == "cuda":
        if torch.version.hip or not torch.cuda.is_available():
            return "the kernels need an NVIDIA GPU, and torch finds none"
        major, minor = torch.cuda.get_device_capability(device)
        if (major, minor) < OLDEST_CARD:
            return f"the kernels need compute capability 8.0 or newer, and {device} has {major}.{minor}"
    try:
        from goodfast.kernels import toolchain
    except ImportError as error:
        return f"the Triton kernels cannot be imported ({error})"
    if device.type != "cuda" and not (device.type == "cpu" and toolchain.INTERPRETED):
        return f"the kernels need an NVIDIA GPU, or a CPU and TRITON_INTERPRET=1, and the device is {device}"
    try:
        toolchain.start(device)
    except Exception as error:  # whatever Triton's build step raises, PyTorch still works
        return f"Triton cannot start; it needs a C compiler and Python's headers ({error})"
    return None


def wants_kernel(backend: str, x: Tensor) -> bool:
    """Whether `backend` asks for a kernel on x's device. It is cheap, and is all that a CPU call pays for."""
    if backend == "auto":
        return x.is_cuda
    if backend != "reference":
        require_choice("backend", backend, BACKENDS)
    return backend == "fused"


def accepts(
    backend: str,
    check: Callable[..., None],
    tensors: Sequence[Tensor | None],
    *options: Hashable,
    unfit: str | None = None,
) -> bool:
    """Whether the kernel can serve this call.

    Args:
        backend: "auto" or "fused".
        check: compares the kernel with the reference. It runs at the first use of each configuration.
        tensors: the kernel's inputs. Their dtypes and widths, with `options`, make the configuration.
        options: further arguments of `check`.
        unfit: the operation's own reason for declining this call, if it has one.

    Raises:
        BackendError: if the answer is no and `backend` is "fused".
    """
    reason = unfit or why_not_kernel(check, tensors, *options, warn=backend == "auto")
    if reason and backend == "fused":
        raise BackendError(f"backend='fused' cannot be used: {reason}.")
    return not reason


def why_not_kernel(
    check: Callable[..., None], tensors: Sequence[Tensor | None], *options: Hashable, warn: bool
) -> str | None:
    """The reason that the kernel cannot serve the call, or None. The arguments are those of `accepts`.

    With `warn`, a reason that lies in the machine, not in the call, also gives a warning.
    """
    given = [t for t in tensors if t is not None]
    for t in given:
        if t.dtype not in KERNEL_DTYPES:
            return f"the kernels take float32, float16 and bfloat16, not {t.dtype}"
        if t.device != given[0].device:
            return f"the tensors are on both {given[0].device} and {t.device}"
    # operator.index makes torch.compile fix a width that it had taken to be dynamic.
    forms = [
        None if t is None else (t.dtype, tuple([operator.index(n) for n in t.shape[1:]])) for t in tensors
    ]
    backward = torch.is_grad_enabled() and any(t.requires_grad for t in given)
    return _obstacle(check, given[0].device, tuple(forms), options, backward, warn) or None


def _obstacle(
    check: Callable[..., None],
    device: torch.device,
    forms: tuple[Form, ...],
    options: tuple[Hashable, ...],
    backward: bool,
    warn: bool,
) -> str:
    reason = why_not_fused(device)
    if not reason:
        from goodfast.ops import selfcheck

        reason = selfcheck.fault(selfcheck.Configuration(check, device, forms, options, backward))
    if reason and warn:
        warnings.warn(f"Taking a slower path: {reason}.", RuntimeWarning, stacklevel=1)
    return reason


# This is what torch.compiler.assume_constant_result does, without the second that its imports take: the
# compiler calls the function while it traces, and keeps the answer.
_obstacle._dynamo_marked_constant = True  # type: ignore[attr-defined]


def why_not_atomics(*inputs: Tensor) -> str | None:
    """The reason that a kernel may not sum the gradients of `inputs` in an arbitrary order, or None."""
    trains = torch.is_grad_enabled() and any(t.is_cuda and t.requires_grad for t in inputs)
    if trains and torch.are_deterministic_algorithms_enabled():
        return "this backward pass uses atomic additions, and torch is set to deterministic algorithms"
    return None
