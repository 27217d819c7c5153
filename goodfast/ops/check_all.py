"""Runs every operation's self-check at the default model's sizes, for `goodfast doctor`."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from goodfast.errors import BackendError
from goodfast.ops.adaln import adaln
from goodfast.ops.attention import cross_attention, monotonic_attention
from goodfast.ops.backend import why_not_fused
from goodfast.ops.dense import add_norm, relu_dropout
from goodfast.ops.temporal_conv import temporal_conv
from goodfast.reference.spans import Spans

WIDTH, HEADS = 64, 4

Checks = Mapping[str, Callable[[torch.device], object]]  # by name; each raises BackendError if it fails


def describe(device: torch.device, more: Checks | None = None) -> dict[str, object]:
    """The `backend` that "auto" runs on this device and the `reason`. On a GPU, see `check_every_kernel`."""
    if device.type != "cuda":
        reason: str | None = f"the kernels need an NVIDIA GPU, and the device is {device}"
    else:
        reason = why_not_fused(device)
    return {"backend": "reference", "reason": reason} if reason else check_every_kernel(device, more)


def check_every_kernel(device: torch.device, more: Checks | None = None) -> dict[str, object]:
    """Check each operation's kernels, and any `more` from the layers above.

    Returns:
        The `backend`, the `reason` for it, the toolchain, and `checks`, which holds "passed" or the fault
        for each operation. An operation that fails falls back to PyTorch, and the others do not.
    """
    from goodfast.kernels import toolchain

    checks = {}
    with torch.inference_mode(False), torch.random.fork_rng([device] if device.type == "cuda" else []):
        calls = _fused_calls(device) | {name: partial(check, device) for name, check in (more or {}).items()}
        for name, call in calls.items():
            try:
                call()
                checks[name] = "passed"
            except BackendError as error:
                checks[name] = str(error)
    failed = [name for name, verdict in checks.items() if verdict != "passed"]
    reason = f"a slower path replaces {', '.join(failed)}" if failed else "every kernel passed its self-check"
    backend = "reference" if len(failed) == len(checks) else "fused"
    return {"backend": backend, "reason": reason, **toolchain.summary(device), "checks": checks}


def _fused_calls(device: torch.device) -> dict[str, Callable[[], object]]:
    """A tiny call of each operation. Its first use runs the operation's check."""
    ones = partial(torch.ones, device=device, dtype=torch.float32, requires_grad=True)
    x, bias, q = ones(1, WIDTH), ones(WIDTH), ones(1, HEADS, WIDTH // HEADS)
    zero = torch.zeros(1, dtype=torch.int32, device=device)
    spans = Spans(zero, zero + 1, zero, 1)
    calls = {
        "adaln": partial(adaln, x, x, x),
        "temporal_conv": partial(temporal_conv, x, x, ones(WIDTH, 3 * WIDTH), bias, spans),
        "cross_attention": partial(cross_attention, q, q, q, spans),
        "monotonic_attention": partial(monotonic_attention, q, q, q, spans, ones(HEADS)),
        "relu_dropout": partial(relu_dropout, ones(1, 4 * WIDTH), 0.1),
        "add_norm": partial(add_norm, x, x, bias, bias, 0.1),
    }
    return {name: partial(call, backend="fused") for name, call in calls.items()}
