"""Shared by the tests of kernels, operations and the fused model."""

import logging
from dataclasses import replace

import pytest
import torch

from goodfast.reference.spans import Spans

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
# Relative to the size of the exact result. Triton's interpreter truncates to bfloat16; a card rounds.
TOLERANCE = {F32: 2e-5, F16: 2e-3, BF16: 2e-2}

# Pytest gives a handler to each logger that does not propagate. With one, torch's compiler describes every
# tensor that it traces, which triples its time.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture
def nan_buffers(monkeypatch):
    """New tensors start as NaN, so that an entry which no kernel writes shows in the result."""
    new_empty = torch.Tensor.new_empty

    def poisoned(self, *args, **kwargs):
        fresh = new_empty(self, *args, **kwargs)
        return fresh.fill_(torch.nan if fresh.is_floating_point() else 1)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture
def quick_interpreter(monkeypatch):
    """Triton's interpreter patches its language again at every call of a device function, which is most
    of its time. Once a launch, for each way of importing the language, is enough. It also works
    out whether each integer operation overflows, only to drop the answer unless Triton is in debug mode.
    """
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(
        interpreter.GridExecutor, "__call__", lambda *a, **k: patched.clear() or launch(*a, **k)
    )


@pytest.fixture
def bounds_checked(monkeypatch):
    """In the interpreter, every access must fall inside a tensor that the kernel was given."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    launch, storages = interpreter.GridExecutor.__call__, []

    def remember(self, *arguments, **options):
        storages[:] = [a.untyped_storage() for a in arguments if isinstance(a, torch.Tensor)]
        return launch(self, *arguments, **options)

    def guard(name, pointers, mask):
        access = getattr(interpreter.InterpreterBuilder, name)

        def checked(self, *arguments, **options):
            stray = arguments[pointers].data[arguments[mask].data]
            for storage in storages:
                stray = stray[(stray < storage.data_ptr()) | (stray >= storage.data_ptr() + storage.nbytes())]
            assert stray.size == 0, f"{name} is out of bounds"
            return access(self, *arguments, **options)

        monkeypatch.setattr(interpreter.InterpreterBuilder, name, checked)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", remember)
    guard("create_masked_load", 0, 1)
    guard("create_masked_store", 0, 2)
    guard("create_atomic_rmw", 1, 3)


@pytest.fixture
def no_self_check(monkeypatch):
    """For tests that make the comparison with the reference themselves."""
    monkeypatch.setattr("goodfast.ops.selfcheck.fault", lambda configuration: "")


@pytest.fixture
def no_verdicts(monkeypatch, tmp_path):
    """Self-checks start afresh, and leave nothing behind."""
    selfcheck = pytest.importorskip("goodfast.ops.selfcheck")
    monkeypatch.setattr(selfcheck, "_verdicts", {})
    monkeypatch.setattr(selfcheck, "_folder", lambda: tmp_path / "verdicts")
    return selfcheck


def relative_error(got, want):
    return float((got.detach().cpu().double() - want.detach().cpu()).norm() / want.detach().norm())


def strided(x, skip):
    """The same values as a view into wider rows, among NaNs. An odd `skip` also breaks the alignment."""
    if x.ndim == 1 or not skip:
        return x
    size = x.shape[1:].numel()
    wide = x.new_full((len(x), size + 2 * skip), torch.nan)
    wide[:, skip : skip + size] = x.flatten(1)
    return wide[:, skip : skip + size].unflatten(1, x.shape[1:])


def assert_matches_reference(operation, inputs, device, skip=0, tolerance=None):
    """`operation(*inputs, backend=...)`, fused, against float64: the output and every gradient."""
    tolerance = tolerance or max(TOLERANCE[x.dtype] for x in inputs)
    ours = [strided(x.to(device, copy=True), skip).requires_grad_() for x in inputs]
    exact = [x.double().requires_grad_() for x in inputs]
    got, want = operation(*ours, backend="fused"), operation(*exact, backend="reference")
    assert got.shape == want.shape
    assert relative_error(got, want) < tolerance
    upstream = torch.randn(got.shape).to(got.dtype)
    got.backward(strided(upstream.to(device), skip))
    want.backward(upstream.double())
    for place, (a, b) in enumerate(zip(ours, exact, strict=True)):
        assert relative_error(a.grad, b.grad) < tolerance, f"gradient {place}"
    return got


def spans_of(ranges, device="cpu"):
    """From (start, stop, at) triples."""
    start, stop, at = torch.tensor(ranges, dtype=torch.int32, device=device).view(-1, 3).T
    return Spans(start, stop, at, max((b - a for a, b, _ in ranges), default=1))


def awkward_ranges(inclusive):
    """Over 150 rows: a long history's end, short students, a silenced one, padding, then extra queries."""
    ranges = [(0, t + inclusive, t) for t in range(77, 90)]
    for first, length in ((90, 1), (91, 7)):
        ranges += [(first, t + inclusive, t) for t in range(first, first + length)]
    ranges += [(98, 98, t) for t in range(98, 103)]
    ranges += [(140, t + inclusive, t) for t in range(140, 150)]
    ranges += [(t, t, t) for t in range(147, 150)]
    # The last two have their ranges cut short of their position.
    return [*ranges, (0, 3, 3), (0, 3, 3), (0, 20, 20), (0, 9, 31), (91, 94, 98)]


HISTORY = 150
