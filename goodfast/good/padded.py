"""Checks a caller's padded tensors, and moves them to the packed layout and back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from goodfast.batching.history import History
from goodfast.errors import ArgumentError
from goodfast.ops.backend import accepts, wants_kernel
from goodfast.ops.check_problem import CheckProblem, Mismatch
from goodfast.ops.cpu import eager_cpu
from goodfast.reference.spans import Spans


def check_tensor(
    name: str, value: object, shape: tuple[int | str, ...], kind: str, device: torch.device
) -> None:
    """Refuse, by name, an argument with the wrong shape, dtype or device.

    A size in `shape` that is text may have any value. `kind` is "floating-point" or "any".
    """
    if not isinstance(value, Tensor):
        raise ArgumentError(f"{name} must be a tensor, not {type(value).__name__}.")
    sizes = zip(value.shape, shape, strict=False)
    if value.ndim != len(shape) or any(not isinstance(want, str) and got != want for got, want in sizes):
        raise ArgumentError(
            f"{name} must have shape [{', '.join(map(str, shape))}], not {list(value.shape)}."
        )
    fits = {"floating-point": value.is_floating_point(), "any": True}
    if not fits[kind]:
        raise ArgumentError(f"{name} must have a {kind} dtype, not {value.dtype}.")
    if value.device != device:
        raise ArgumentError(f"{name} is on {value.device}, but the module is on {device}.")


def may_read(x: Tensor) -> bool:
    """Whether Python may look at x's values: not while compiling, nor while a CUDA graph is captured."""
    return not torch.compiler.is_compiling() and not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def as_mask(mask: Tensor | None, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A bool mask, from one of bools or of 0 and 1. With no mask, every answer is real."""
    if mask is None:
        return torch.ones(shape, dtype=torch.bool, device=device)
    check_tensor("mask", mask, shape, "any", device)
    if mask.dtype == torch.bool:
        return mask
    # Other values may belong to another convention, such as 0 and −∞, in which 0 marks a real answer.
    if may_read(mask) and not ((mask == 0) | (mask == 1)).all():
        raise ArgumentError("mask must hold only True and False, or 1 and 0. True and 1 mark real answers.")
    return mask == 1


@dataclass(frozen=True)
class Packing:
    """Lays the real answers of a padded batch end to end, and back again.

    Attributes:
        shape: the batch's students and length.
        source: each packed token's place in the flattened batch.
    """

    shape: tuple[int, ...]
    source: Tensor
    history: History

    @staticmethod
    def of(mask: Tensor) -> "Packing":
        """The packing of a bool mask [students, length]."""
        # Counting the answers would stall a GPU, so there the padding is kept, after the real answers.
        return _with_capacity(mask, max(int(mask.sum()), 1) if eager_cpu(mask) else mask.numel())

    def pack(self, x: Tensor) -> Tensor:
        """[students, length, ...] -> [tokens, ...], with zeros on padding."""
        return self._clean(x.flatten(0, 1).index_select(0, self.source))

    def unpack(self, x: Tensor) -> Tensor:
        """[tokens, ...] -> [students, length, ...], with zeros on padding."""
        padded = x.new_zeros(self.shape[0] * self.shape[1], *x.shape[1:])
        return padded.index_copy(0, self.source, self._clean(x)).unflatten(0, self.shape)

    def _clean(self, x: Tensor) -> Tensor:
        """Padding may hold anything, NaN included."""
        return torch.where(self.history.real.view(-1, *[1] * (x.ndim - 1)), x, 0)


def pack_states(
    state: Tensor, mask: Tensor | None, dtype: torch.dtype, backend: str
) -> tuple[Packing, Tensor]:
    """The packing of a bool mask [students, length], and the packed `state` in `dtype`.

    This takes torch about twenty small operations, which a small call on a GPU would mostly wait for. So
    one kernel does it, unless a gradient is needed or the compiler fuses them anyway.
    """
    needs_gradient = state.requires_grad and torch.is_grad_enabled()
    fits = wants_kernel(backend, state) and not needs_gradient and not torch.compiler.is_compiling()
    # The kernel's rows pass through float32, which would round those of a float64 module.
    if (
        fits
        and dtype != torch.float64
        and accepts(backend, check_packing, [state[0]], mask is not None, dtype)
    ):
        return _in_one_launch(state, mask, dtype)
    packing = Packing.of(as_mask(mask, state.shape[:2], state.device))
    return packing, packing.pack(state).to(dtype)


def _with_capacity(mask: Tensor, capacity: int) -> Packing:
    source = (~mask).flatten().to(torch.uint8).argsort(stable=True)[:capacity]
    return Packing(tuple(mask.shape), source, History.of_windows(mask.sum(1), capacity, mask.shape[1]))


def _in_one_launch(state: Tensor, mask: Tensor | None, dtype: torch.dtype) -> tuple[Packing, Tensor]:
    from goodfast.kernels.packing import pack

    packed, source, start, at, past_itself, real, window, first = pack(state, mask, dtype)
    students, length = state.shape[:2]
    history = History(Spans(start, at, at, length, aligned=True), len(real), real, window, first, length)
    history.set_inclusive_stop(past_itself)
    return Packing((students, length), source, history), packed


def check_default_packing(device: torch.device) -> None:
    """Run the packing kernel's self-check at the default width. Raises BackendError if it fails."""
    accepts("fused", check_packing, [torch.empty(1, 64, device=device)], True, torch.float32)


def check_packing(problem: CheckProblem, masked: bool, dtype: torch.dtype) -> None:
    """Compare the packing kernel with torch's operations. Raises Mismatch unless they agree exactly."""

    def tensors(packing: Packing, packed: Tensor) -> list[Tensor]:
        history = packing.history
        spans, _ = history.inclusive(packed, packed)
        described = packing.source, spans.start, spans.stop, spans.at, history.real, history.window
        return [t.cpu() for t in (packed, *described, history.first)]

    state = problem.normal(3, 40, *problem.shape(0), dtype=problem.dtype(0))
    mask = problem.normal(3, 40) > 0 if masked else torch.ones(3, 40, dtype=torch.bool)
    got = _in_one_launch(state.to(problem.device), mask.to(problem.device) if masked else None, dtype)
    want = _with_capacity(mask, mask.numel())
    if not all(map(torch.equal, tensors(*got), tensors(want, want.pack(state).to(dtype)))):
        raise Mismatch("the packed batch differs")
